//! What a subresource implements.

use coracle_api::{Result, Revision};
use coracle_json::Value;
use futures::future::BoxFuture;

use crate::admission::Review;
use crate::attributes::WriteOptions;
use crate::errors::method_not_allowed;
use crate::object::Object;
use crate::request::Request;
use crate::verbs::{Edit, Pipeline};

/// The outcome of a create.
pub enum Created {
    Object(Object),
    /// The post made no object, and left the one that it was about at this revision.
    Done(Revision),
}

/// Answers a route whose body is not the stored object. The catalog says which verbs each route has, so a handler
/// implements only those.
pub(crate) trait Handler: Sync {
    /// Answers a post. `body` has been decoded, and has not been admitted.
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
        _edit: &'a Edit,
        _options: &'a WriteOptions,
    ) -> BoxFuture<'a, Result<Object>> {
        Box::pin(async { Err(method_not_allowed()) })
    }
}

/// Runs both phases of admission on a body that is acted on and not stored.
pub(super) async fn admit_body(pipeline: &Pipeline, review: &Review<'_>, body: &mut Value) -> Result<()> {
    pipeline.admission.mutate(review, body).await?;
    pipeline.admission.validate(review, Some(body)).await
}
