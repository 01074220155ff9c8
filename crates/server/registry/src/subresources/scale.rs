//! The `scale` subresource: a small view of a workload that can be read and written.

use std::sync::Arc;

use coracle_api::selector::LabelSelector;
use coracle_api::{Reason, Result, Status};
use coracle_json::{Value, json};
use coracle_kinds::{Scale, Subresource};
use coracle_store::Record;
use futures::future::BoxFuture;
use serde::Deserialize;

use crate::admission::{Attributes, Operation};
use crate::attributes::{PatchType, WriteOptions};
use crate::catalog::ResourceInfo;
use crate::errors::no_such_route;
use crate::object::{Metadata, Object};
use crate::request::Request;
use crate::storage::{CommitOptions, WriteError};
use crate::subresources::Handler;
use crate::verbs::update::{before_update, updated_object};
use crate::verbs::{Pipeline, UpdateInput};

/// The placeholder for a replica count that a custom object lacks. An update that leaves it in the Scale is rejected.
const UNSET_REPLICAS: i64 = i32::MIN as i64;

/// Serves the `scale` of any kind that has one.
pub(crate) struct ScaleHandler;

impl Handler for ScaleHandler {
    fn view(&self, request: &Request, stored: Object) -> Result<Object> {
        let paths = scale_paths(request)?;
        let parent = stored.value()?;
        if request.kind().custom && parent.pointer(&paths.spec_replicas).is_none() {
            let field = paths.spec_replicas.replace('/', ".");
            return Err(Status::internal(format_args!("the spec replicas field {field:?} does not exist")));
        }
        Ok(Object::of(&to_scale(&parent, paths)))
    }

    fn update<'a>(
        &self,
        pipeline: &'a Pipeline,
        request: &'a Request,
        edit: &'a UpdateInput,
        options: &'a WriteOptions,
    ) -> BoxFuture<'a, Result<Object>> {
        let attempt = |record| try_update(pipeline, request, record, edit, options);
        Box::pin(pipeline.storage.guaranteed_update(&request.served.collection, &request.key, attempt))
    }
}

/// Returns the paths of the replica counts and the selector in the request's version of the kind.
fn scale_paths(request: &Request) -> Result<&Scale> {
    match &request.subresource {
        Some(Subresource::Scale(paths)) => Ok(paths),
        _ => Err(no_such_route()),
    }
}

/// Returns the path of the desired replica count in each version of the kind.
fn replica_paths(served: &ResourceInfo) -> Vec<(String, Option<&str>)> {
    let kinds =
        served.definition.as_ref().map_or(std::slice::from_ref(&served.kind), |definition| definition.all_kinds());
    let paths = kinds.iter().map(|kind| match kind.subresource("scale") {
        Some(Subresource::Scale(paths)) => (kind.resource.api_version(), Some(&*paths.spec_replicas)),
        _ => (kind.resource.api_version(), None),
    });
    paths.collect()
}

fn to_scale(parent: &Value, paths: &Scale) -> Value {
    let count = |pointer: &str| parent.pointer(pointer).and_then(Value::as_i64).unwrap_or(0);
    let mut scale = json!({
        "kind": "Scale",
        "apiVersion": "autoscaling/v1",
        "spec": {},
        "status": {"replicas": count(&paths.status_replicas)},
    });
    for field in ["name", "namespace", "uid", "resourceVersion", "creationTimestamp"] {
        scale.set_meta(field, parent.meta(field).clone());
    }
    if let replicas @ 1.. = count(&paths.spec_replicas) {
        scale["spec"]["replicas"] = replicas.into();
    }
    let selector = paths.selector.as_ref().and_then(|pointer| selector_to_string(parent.pointer(pointer)?));
    if let Some(selector) = selector.filter(|text| !text.is_empty()) {
        scale["status"]["selector"] = selector.into();
    }
    scale
}

fn selector_to_string(selector: &Value) -> Option<String> {
    if let Some(text) = selector.as_str() {
        return Some(text.to_owned());
    }
    let labels = coracle_api::Labels::deserialize(selector).map(LabelSelector::from);
    labels.or_else(|_| LabelSelector::deserialize(selector)).ok().map(|selector| selector.to_string())
}

/// Sets the value at a JSON pointer, and creates any missing parent objects.
fn set_at_pointer(root: &mut Value, pointer: &str, value: Value) {
    let place = pointer.split('/').skip(1).fold(root, |parent, step| {
        if !parent.is_object() {
            *parent = json!({});
        }
        &mut parent[step]
    });
    *place = value;
}

/// The error for a server-side apply to the Scale of a custom object. Kubernetes fails such an apply, unless the
/// replica count has a field manager and does not change.
fn unsupported_apply_error() -> Status {
    let why = "request to convert CR to an invalid group/version: autoscaling/v1. Kubernetes 1.34 cannot apply a \
        change to the scale of a custom object: use an update or a merge patch";
    Status::new(Reason::Unknown, why)
}

async fn try_update(
    pipeline: &Pipeline,
    request: &Request,
    record: Option<Arc<Record>>,
    edit: &UpdateInput,
    options: &WriteOptions,
) -> Result<Object, WriteError> {
    let paths = scale_paths(request)?;
    let current = &pipeline.storage.load(request, &request.key, record).await?;
    let replica_paths = replica_paths(&request.served);
    let is_custom = request.kind().custom;
    let before = to_scale(&current.value, paths);
    let mut old = before.clone();
    old.set_meta("managedFields", coracle_merge::scale_managed_fields(&current.value, &replica_paths));
    if is_custom && current.value.pointer(&paths.spec_replicas).is_none() {
        old["spec"]["replicas"] = UNSET_REPLICAS.into();
    }
    let is_custom_apply = is_custom && matches!(edit, UpdateInput::Patch(PatchType::Apply, _));
    if is_custom_apply && old.meta("managedFields").is_null() {
        return Err(unsupported_apply_error().into());
    }
    let mut scale = updated_object(pipeline, request, Some(&old), edit, options).await?;
    if is_custom_apply && scale["spec"] != old["spec"] {
        return Err(unsupported_apply_error().into());
    }
    pipeline.admission.mutate(&Attributes::new(request, Operation::Update(options), Some(&old)), &mut scale).await?;
    if is_custom && scale["spec"]["replicas"].as_i64() == Some(UNSET_REPLICAS) {
        let field = paths.spec_replicas.replace('/', ".");
        return Err(Status::bad_request(format_args!("the spec replicas field {field:?} cannot be empty")).into());
    }
    // For a custom kind, the replica count is validated later as a field of the parent object.
    let causes = if is_custom { Vec::new() } else { coracle_kinds::validate_scale(&scale) };
    if !causes.is_empty() {
        return Err(Status::invalid("autoscaling", "Scale", scale.name(), causes).into());
    }

    let mut parent = current.value.clone();
    set_at_pointer(&mut parent, &paths.spec_replicas, scale["spec"]["replicas"].as_i64().unwrap_or(0).into());
    if !scale.meta_text("resourceVersion").is_empty() {
        parent.set_meta("resourceVersion", scale.meta("resourceVersion").clone());
    }
    coracle_merge::merge_scale_managed_fields(&mut parent, &scale, &replica_paths);
    before_update(pipeline, request, current, &mut parent)?;
    let attributes = Attributes::new(request, Operation::Update(options), Some(&before));
    pipeline.admission.validate(&attributes, Some(&to_scale(&parent, paths))).await?;
    let commit = CommitOptions::without_guards(options.dry_run);
    let stored = pipeline.storage.update(request, current.revision, parent, commit).await?;
    Ok(Object::of(&to_scale(&stored.value()?, paths)))
}
