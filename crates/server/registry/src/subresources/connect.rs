//! Admission for exec, attach and port-forward, which store nothing.

use coracle_api::{Gate, Result};
use coracle_json::Value;

use super::handler::admit_body;
use crate::admission::{Attributes, Operation};
use crate::attributes::{Target, Verb};
use crate::request::Request;
use crate::verbs::Pipeline;

/// Runs admission on the options as a CONNECT operation, and returns them with any changes that webhooks made.
pub(crate) async fn admit(pipeline: &Pipeline, request: &Request, mut options: Value) -> Result<Value> {
    let body = request.body_type();
    options["kind"] = body.kind.into();
    options["apiVersion"] = body.api_version.into();
    admit_body(pipeline, &Attributes::new(request, Operation::Connect, None), &mut options).await?;
    let subresource = request.subresource_name();
    // A WebSocket begins with a GET, for which the request has been authorized only as `get`.
    if subresource != "proxy" && pipeline.profile.has(Gate::AuthorizePodWebsocketUpgradeCreatePermission) {
        let target = Target::object(request.resource().clone(), request.key.clone()).with_subresource(subresource);
        pipeline.authorizer.authorize(&request.context.user, Verb::Create, &target)?;
    }
    Ok(options)
}
