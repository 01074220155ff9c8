//! The hooks for CustomResourceDefinitions and for custom resources.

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
    /// Waits while the controller has installed a definition's kinds but has not yet stored its status.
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
    /// Rejects a new object if its definition has become terminating since the request began.
    fn before_insert(&self, request: &Request, name: &str) -> Result<()> {
        if self.catalog.snapshot().find(request.resource()).ok_or_else(no_such_route)?.terminating {
            let why = "create not allowed while custom resource definition is terminating";
            return Err(Status::forbidden(request.resource(), name, why));
        }
        Ok(())
    }
}
