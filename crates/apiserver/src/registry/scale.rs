//! The `scale` subresource: a small view of a workload that can be read and written.

use coracle_api::selector::LabelSelector;
use coracle_api::{Result, Status};
use coracle_json::{Value, json};
use coracle_kinds::Scale;
use serde::Deserialize;

use super::stored::{Commit, Current};
use super::update::Edit;
use super::{Registry, Request, WriteOptions};
use crate::admission::{Operation, Review};
use crate::metadata::Metadata;
use crate::object::Object;

pub(super) fn view(parent: &Value, paths: &Scale) -> Value {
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
    let selector = paths.selector.as_ref().and_then(|pointer| query_form(parent.pointer(pointer)?));
    if let Some(selector) = selector.filter(|text| !text.is_empty()) {
        scale["status"]["selector"] = selector.into();
    }
    scale
}

fn query_form(selector: &Value) -> Option<String> {
    if let Some(text) = selector.as_str() {
        return Some(text.to_owned());
    }
    let labels = coracle_api::Labels::deserialize(selector).map(LabelSelector::from);
    labels.or_else(|_| LabelSelector::deserialize(selector)).ok().map(|selector| selector.to_string())
}

/// Sets the value at a pointer, making the objects on the way.
fn set(root: &mut Value, pointer: &str, value: Value) {
    let place = pointer.split('/').skip(1).fold(root, |parent, step| {
        if !parent.is_object() {
            *parent = json!({});
        }
        &mut parent[step]
    });
    *place = value;
}

impl Registry {
    pub(super) async fn edit_scale(
        &self,
        request: &Request,
        paths: &Scale,
        current: &Current,
        edit: &Edit,
        options: &WriteOptions,
    ) -> Result<Option<Object>> {
        let mut old = view(&current.value, paths);
        old.set_meta("managedFields", coracle_merge::scale_managed_fields(&current.value, &paths.spec_replicas));
        let review = Review::new(request, Operation::Update(options), Some(&old));
        let mut scale = self.propose(request, Some(&old), edit, options)?;
        self.admission.mutate(self, &review, &mut scale).await?;
        let causes = coracle_kinds::validate_scale(&scale);
        if !causes.is_empty() {
            return Err(Status::invalid("autoscaling", "Scale", scale.name(), causes));
        }

        let mut parent = current.value.clone();
        set(&mut parent, &paths.spec_replicas, scale["spec"]["replicas"].as_i64().unwrap_or(0).into());
        if !scale.meta_text("resourceVersion").is_empty() {
            parent.set_meta("resourceVersion", scale.meta("resourceVersion").clone());
        }
        coracle_merge::merge_scale_managed_fields(&mut parent, &scale, &paths.spec_replicas);
        self.succeed(request, current, &mut parent)?;
        self.admission.validate(self, &review, Some(&view(&parent, paths))).await?;
        let stored = self.put(&request.served, Commit::over(current, &parent, options.dry_run)).await?;
        stored.map(|parent| Ok(Object::of(&view(&parent.value()?, paths)))).transpose()
    }
}
