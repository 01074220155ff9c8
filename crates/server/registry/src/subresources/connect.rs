//! Admission for exec and port-forward, which store nothing.

use coracle_api::Result;
use coracle_json::Value;

use super::handler::admit_body;
use crate::admission::{Operation, Review};
use crate::request::Request;
use crate::verbs::Pipeline;

/// Shows the options to webhooks and policies as a CONNECT, and returns them as those leave them.
pub(crate) async fn admit(pipeline: &Pipeline, request: &Request, mut options: Value) -> Result<Value> {
    let body = request.body_type();
    options["kind"] = body.kind.into();
    options["apiVersion"] = body.api_version.into();
    admit_body(pipeline, &Review::new(request, Operation::Connect, None), &mut options).await?;
    Ok(options)
}
