//! Admission for exec, attach and port-forward, which store nothing.

use coracle_api::Result;
use coracle_json::Value;

use super::handler::admit_body;
use crate::admission::{Attributes, Operation};
use crate::request::Request;
use crate::verbs::Pipeline;

/// Runs admission on the options as a CONNECT operation, and returns them with any changes that webhooks made.
pub(crate) async fn admit(pipeline: &Pipeline, request: &Request, mut options: Value) -> Result<Value> {
    let body = request.body_type();
    options["kind"] = body.kind.into();
    options["apiVersion"] = body.api_version.into();
    admit_body(pipeline, &Attributes::new(request, Operation::Connect, None), &mut options).await?;
    Ok(options)
}
