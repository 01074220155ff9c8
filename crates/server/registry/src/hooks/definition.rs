//! CustomResourceDefinitions, and the objects of the kinds that they make.

use std::sync::Arc;

use coracle_api::{Result, Status, Time};
use coracle_json::Value;
use futures::future::BoxFuture;

use crate::catalog::Catalog;
use crate::errors::no_such_route;
use crate::hooks::KindHooks;
use crate::request::Request;

pub(super) struct DefinitionHooks {
    pub(super) catalog: Arc<Catalog>,
}

impl KindHooks for DefinitionHooks {
    /// Waits while a definition's kinds are served and its status does not say so yet.
    fn before_read(&self) -> Option<BoxFuture<'_, ()>> {
        Some(Box::pin(async { drop(self.catalog.establishing.read().await) }))
    }

    fn begin_deletion(&self, definition: &mut Value, now: Time) -> bool {
        coracle_custom::begin_deletion(definition, now);
        true
    }

    fn imports_strictly(&self) -> bool {
        true
    }
}

pub(super) struct CustomResourceHooks {
    pub(super) catalog: Arc<Catalog>,
}

impl KindHooks for CustomResourceHooks {
    /// Refuses an object that would outlive its definition, which may have changed since the request began.
    fn before_insert(&self, request: &Request, name: &str) -> Result<()> {
        if self.catalog.snapshot().find(request.resource()).ok_or_else(no_such_route)?.terminating {
            let why = "create not allowed while custom resource definition is terminating";
            return Err(Status::forbidden(request.resource(), name, why));
        }
        Ok(())
    }
}
