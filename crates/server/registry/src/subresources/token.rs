//! The `token` subresource, which answers a TokenRequest with a new token for a service account.

use coracle_api::Result;
use coracle_json::Value;
use futures::future::BoxFuture;

use crate::admission::{Attributes, Operation};
use crate::attributes::WriteOptions;
use crate::authn::token_request;
use crate::object::Object;
use crate::request::Request;
use crate::subresources::{Created, Handler};
use crate::verbs::Pipeline;

const DEFAULT_LIFETIME_SECONDS: i64 = 3600;

/// Serves `serviceaccounts/NAME/token`.
pub(super) struct TokenHandler;

impl Handler for TokenHandler {
    fn create<'a>(
        &self,
        pipeline: &'a Pipeline,
        request: &'a Request,
        mut body: Value,
        options: &'a WriteOptions,
    ) -> BoxFuture<'a, Result<Created>> {
        Box::pin(async move {
            let attributes = Attributes::new(request, Operation::Create(options), None);
            if body["spec"]["expirationSeconds"].is_null() {
                body["spec"]["expirationSeconds"] = DEFAULT_LIFETIME_SECONDS.into();
            }
            pipeline.admission.mutate(&attributes, &mut body).await?;
            token_request::prepare(&pipeline.authenticator, pipeline.profile, &request.key, &mut body)?;
            pipeline.admission.validate(&attributes, Some(&body)).await?;
            token_request::issue(&pipeline.authenticator, request, &mut body)?;
            Ok(Created::Object(Object::of(&body)))
        })
    }
}
