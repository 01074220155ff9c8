//! The `binding` subresource, which is the only way to assign an existing pod to a node.

use std::sync::Arc;

use coracle_api::{Gate, Reason, ResourceId, Result, Revision, Status};
use coracle_json::{Value, json};
use coracle_kinds::{Subresource, ValueExt};
use coracle_store::Record;
use futures::future::BoxFuture;

use super::handler::admit_body;
use super::pod_condition::set_condition;
use crate::admission::{Attributes, Operation};
use crate::attributes::WriteOptions;
use crate::errors::method_not_allowed;
use crate::object::Metadata;
use crate::request::Request;
use crate::resources::PODS;
use crate::storage::{CommitOptions, CurrentObject, WriteError};
use crate::subresources::{Created, Handler};
use crate::verbs::Pipeline;

const BINDING: ResourceId = ResourceId::of("", "v1", "pods/binding");

/// Serves `pods/NAME/binding`.
pub(super) struct BindingHandler;

impl Handler for BindingHandler {
    fn create<'a>(
        &self,
        pipeline: &'a Pipeline,
        request: &'a Request,
        mut body: Value,
        options: &'a WriteOptions,
    ) -> BoxFuture<'a, Result<Created>> {
        Box::pin(async move {
            admit_body(pipeline, &Attributes::new(request, Operation::Create(options), None), &mut body).await?;
            if let Some(cause) = coracle_kinds::validate_binding(&body).first() {
                return Err(Status::new(Reason::Unknown, cause));
            }
            let attempt = |record| try_bind(pipeline, request, record, &body, options.dry_run);
            pipeline
                .storage
                .guaranteed_update(&request.served.collection, &request.key, attempt)
                .await
                .map(Created::Done)
        })
    }
}

/// Serves the older `bindings` resource, which has the same effect as the subresource.
pub(super) struct LegacyBindingHandler;

impl Handler for LegacyBindingHandler {
    fn create<'a>(
        &self,
        pipeline: &'a Pipeline,
        request: &'a Request,
        body: Value,
        options: &'a WriteOptions,
    ) -> BoxFuture<'a, Result<Created>> {
        Box::pin(async move {
            let pods = pipeline.catalog.snapshot().find(&PODS).cloned().ok_or_else(method_not_allowed)?;
            let request = Request::new(request.context.clone(), pods, body.key(), Some(Subresource::Binding));
            BindingHandler.create(pipeline, &request, body, options).await
        })
    }
}

async fn try_bind(
    pipeline: &Pipeline,
    request: &Request,
    record: Option<Arc<Record>>,
    binding: &Value,
    dry_run: bool,
) -> Result<Revision, WriteError> {
    let CurrentObject { revision, value: mut pod } = pipeline.storage.load(request, &request.key, record).await?;
    let differs = |field: &&str| !binding.meta_text(field).is_empty() && binding.meta(field) != pod.meta(field);
    if let Some(field) = ["uid", "resourceVersion"].into_iter().find(differs) {
        let why = format!("Precondition failed: the pod does not have the binding's {field}");
        return Err(Status::conflict(request.resource(), pod.name(), why).into());
    }
    if let Some(why) = unbindable_reason(&pod) {
        return Err(Status::conflict(&BINDING, pod.name(), why).into());
    }
    pod["spec"]["nodeName"] = binding["target"]["name"].clone();
    for (key, value) in binding.meta("annotations").fields() {
        pod["metadata"]["annotations"][key] = value.clone();
    }
    if pipeline.profile.has(Gate::PodTopologyLabelsAdmission) {
        for (key, value) in binding.meta("labels").fields() {
            pod["metadata"]["labels"][key] = value.clone();
        }
    }
    if pipeline.profile.has(Gate::ClearingNominatedNodeNameAfterBinding) {
        pod.remove_field("status.nominatedNodeName");
    }
    set_condition(&mut pod, json!({"type": "PodScheduled", "status": "True"}), pipeline.clock.now());
    Ok(pipeline.storage.update(request, revision, pod, CommitOptions::without_guards(dry_run)).await?.revision())
}

fn unbindable_reason(pod: &Value) -> Option<String> {
    let name = pod.name();
    if pod.deletion_time().is_some() {
        Some(format!("pod {name} is being deleted, cannot be assigned to a host"))
    } else if let Some(node) = pod["spec"]["nodeName"].as_str() {
        Some(format!("pod {name} is already assigned to node {node:?}"))
    } else {
        (!pod["spec"]["schedulingGates"].items().is_empty())
            .then(|| format!("pod {name} has non-empty .spec.schedulingGates"))
    }
}
