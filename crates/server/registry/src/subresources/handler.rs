//! The trait that subresource handlers implement.

use coracle_api::{Result, Revision};
use coracle_json::Value;
use futures::future::BoxFuture;

use crate::admission::Attributes;
use crate::attributes::WriteOptions;
use crate::errors::method_not_allowed;
use crate::object::Object;
use crate::request::Request;
use crate::verbs::{Pipeline, UpdateInput};

/// The outcome of a create.
pub enum Created {
    /// The object that was created, or the response of a create-only kind.
    Object(Object),
    /// The request created no object, as for a binding or an eviction. This is the resulting revision of the object
    /// that it acted on.
    Done(Revision),
}

/// Answers a route whose body is not the stored object. The catalog says which verbs each route has, so a handler
/// implements only those.
pub(crate) trait Handler: Sync {
    /// Handles a create. `body` has been decoded, but has not been through admission.
    fn create<'a>(
        &self,
        _pipeline: &'a Pipeline,
        _request: &'a Request,
        _body: Value,
        _options: &'a WriteOptions,
    ) -> BoxFuture<'a, Result<Created>> {
        Box::pin(async { Err(method_not_allowed()) })
    }

    /// Turns the stored object into the answer to a get.
    fn view(&self, _request: &Request, stored: Object) -> Result<Object> {
        Ok(stored)
    }

    /// Answers an update or a patch.
    fn update<'a>(
        &self,
        _pipeline: &'a Pipeline,
        _request: &'a Request,
        _edit: &'a UpdateInput,
        _options: &'a WriteOptions,
    ) -> BoxFuture<'a, Result<Object>> {
        Box::pin(async { Err(method_not_allowed()) })
    }
}

/// Runs both phases of admission on a body that is acted on and not stored.
pub(super) async fn admit_body(pipeline: &Pipeline, attributes: &Attributes<'_>, body: &mut Value) -> Result<()> {
    pipeline.admission.mutate(attributes, body).await?;
    pipeline.admission.validate(attributes, Some(body)).await
}
