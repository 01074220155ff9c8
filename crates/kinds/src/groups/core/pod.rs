//! Pod, and the pod spec that templates share.

mod columns;
mod defaults;
mod prepare;

use serde_json::Value;

use crate::Subresource::{Binding, Eviction, Part};
use crate::toolkit::{Json, Row, STATUS};

/// Coracle's own field of a pod spec.
const REQUIRED_DURING_EXECUTION: &str = "affinity.nodeAffinity.requiredDuringSchedulingRequiredDuringExecution";

pub(super) const ROW: Row = Row {
    name: "Pod",
    plural: "pods",
    short_names: &["po"],
    categories: &["all"],
    subresources: &[Binding, Part("ephemeralcontainers"), Eviction, Part("resize"), STATUS],
    returns_deleted: true,
    defaults: defaults::BY_TYPE,
    status_keeps: &[&["spec"], &["metadata", "deletionTimestamp"], &["metadata", "ownerReferences"]],
    generation: &["spec"],
    prepare: prepare::prepare,
    keep_extensions: |pod, old| keep_extensions(pod, old, "spec"),
    grace_period,
    fields: &[
        ("spec.nodeName", |pod| pod.text("spec.nodeName").into()),
        ("spec.restartPolicy", |pod| pod.text("spec.restartPolicy").into()),
        ("spec.schedulerName", |pod| pod.text("spec.schedulerName").into()),
        ("spec.serviceAccountName", |pod| pod.text("spec.serviceAccountName").into()),
        ("spec.hostNetwork", |pod| pod.flag("spec.hostNetwork").to_string()),
        ("status.phase", |pod| pod.text("status.phase").into()),
        ("status.podIP", |pod| pod.text("status.podIP").into()),
        ("status.nominatedNodeName", |pod| pod.text("status.nominatedNodeName").into()),
    ],
    field_aliases: &[("spec.host", "spec.nodeName"), ("status.podIPs", "status.podIPs")],
    columns: columns::ALL,
    ..Row::NAMESPACED
};

/// Restores Coracle's own field in the pod spec at `path`.
pub(crate) fn keep_extensions(object: &mut Value, old: &Value, path: &str) {
    let kept = old.at(path).at(REQUIRED_DURING_EXECUTION);
    if let Some(spec) = object.at_mut(path).filter(|_| !kept.is_null()) {
        spec.fill(REQUIRED_DURING_EXECUTION, kept.clone());
    }
}

fn grace_period(pod: &Value, requested: Option<i64>) -> Option<i64> {
    if !pod.has("spec.nodeName") || has_ended(pod) {
        return Some(0);
    }
    let seconds = requested.unwrap_or(pod.int("spec.terminationGracePeriodSeconds"));
    Some(if seconds < 0 { 1 } else { seconds })
}

fn has_ended(pod: &Value) -> bool {
    matches!(pod.text("status.phase"), "Succeeded" | "Failed")
}

fn is_sidecar(container: &Value) -> bool {
    container.text("restartPolicy") == "Always"
}

/// The init containers and the ordinary ones.
fn lasting_containers(spec: &Value) -> impl Iterator<Item = &Value> {
    spec.list("initContainers").iter().chain(spec.list("containers"))
}
