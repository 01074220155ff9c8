//! The `binding` subresource: the one way in which an existing pod gets a node.

use coracle_api::{Reason, ResourceId, Result, Revision, Status, Time};
use coracle_json::{Value, json};

use super::stored::{Commit, Current};
use super::{Registry, Request};
use crate::metadata::{Metadata, push};

const BINDING: ResourceId = ResourceId::of("", "v1", "pods/binding");

impl Registry {
    pub(super) async fn bind(&self, request: &Request, binding: &Value, dry_run: bool) -> Result<Revision> {
        if let Some(cause) = coracle_kinds::validate_binding(binding).first() {
            return Err(Status::new(Reason::Unknown, cause));
        }
        loop {
            let Current { revision, value: mut pod } = self.load_existing(request, &request.key).await?;
            let differs = |field: &&str| !binding.meta_text(field).is_empty() && binding.meta(field) != pod.meta(field);
            if let Some(field) = ["uid", "resourceVersion"].into_iter().find(differs) {
                let why = format!("Precondition failed: the pod does not have the binding's {field}");
                return Err(Status::conflict(request.resource(), pod.name(), why));
            }
            if let Some(why) = obstacle(&pod) {
                return Err(Status::conflict(&BINDING, pod.name(), why));
            }
            pod["spec"]["nodeName"] = binding["target"]["name"].clone();
            for (key, value) in binding.meta("annotations").fields() {
                pod["metadata"]["annotations"][key] = value.clone();
            }
            set_condition(&mut pod, json!({"type": "PodScheduled", "status": "True"}), self.clock.now());
            let commit =
                Commit { expect: Some(revision), object: &pod, dry_run, reservation: None, parents: Vec::new() };
            let submitted = self.submit(&request.served, commit).await?;
            drop(pod);
            if let Some(bound) = self.settle(&request.served, submitted).await? {
                return Ok(bound.revision());
            }
        }
    }
}

fn obstacle(pod: &Value) -> Option<String> {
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

/// Puts a condition in place of the pod's own of that type, keeping its transition time if the status is the same.
pub(super) fn set_condition(pod: &mut Value, mut condition: Value, now: Time) {
    condition["lastProbeTime"] = Value::Null;
    condition["lastTransitionTime"] = now.to_string().into();
    let conditions = &mut pod["status"]["conditions"];
    match conditions.items().iter().position(|each| each["type"] == condition["type"]) {
        None => push(conditions, condition),
        Some(index) => {
            if conditions[index]["status"] == condition["status"] {
                condition["lastTransitionTime"] = conditions[index]["lastTransitionTime"].take();
            }
            conditions[index] = condition;
        }
    }
}
