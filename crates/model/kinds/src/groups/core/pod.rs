//! Pod, and the pod spec that templates share.

pub(crate) mod affinity;
mod annotations;
mod columns;
mod container;
mod defaults;
mod environment;
mod prepare;
mod probe;
mod requirements;
mod security;
pub(crate) mod spec;
mod status;
pub(crate) mod storage;
mod update;
pub(crate) mod volume;
pub(crate) mod warnings;

use coracle_json::Value;

pub(crate) use self::container::PROTOCOLS;
use crate::Subresource::{Binding, Eviction, Exec, Fields, Log, PortForward};
use crate::Write;
use crate::toolkit::{At, Rechecks, Row, STATUS, ValueExt};

/// Coracle's own field of a pod spec.
const REQUIRED_DURING_EXECUTION: &str = "affinity.nodeAffinity.requiredDuringSchedulingRequiredDuringExecution";

/// The lists of containers that a pod is created with.
const CONTAINER_LISTS: [&str; 2] = ["containers", "initContainers"];

pub(super) const ROW: Row = Row {
    name: "Pod",
    plural: "pods",
    short_names: &["po"],
    categories: &["all"],
    subresources: &[Binding, Fields("ephemeralcontainers"), Eviction, Exec, Log, PortForward, Fields("resize"), STATUS],
    returns_deleted: true,
    defaults: defaults::BY_TYPE,
    // Of a status that a create brings, only the QoS class is kept.
    creates_status: true,
    status_keeps: &[&["spec"], &["metadata", "deletionTimestamp"], &["metadata", "ownerReferences"]],
    generation: &["spec"],
    prepare: prepare::prepare,
    keep_extensions: |pod, old| keep_extensions(pod, old, "spec"),
    part_rechecks: |part| if part == "status" { Rechecks::TRANSITION } else { Rechecks::BOTH },
    validate,
    validate_part,
    warn_before_create: warnings::before_create,
    warn: |pod, write| {
        if write.old.is_none() {
            warnings::name(pod);
            warnings::pod(pod);
        }
    },
    warn_status: warnings::status,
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

fn validate(pod: At, write: Write) {
    whole(pod);
    match write.old {
        Some(old) => update::main(pod, old),
        None => {
            let spec = pod.field("spec");
            annotations::match_fields(pod);
            spec.field("ephemeralContainers")
                .absent("cannot be set on create; use the ephemeralcontainers subresource");
            let early = spec.has("nodeName") && spec.has("schedulingGates");
            spec.field("nodeName").forbidden_if(early, "cannot be set until all schedulingGates have been cleared");
        }
    }
}

fn validate_part(pod: At, old: &Value, part: &str) {
    if part == "status" {
        return status::validate(pod, old);
    }
    // Kubernetes gives no other cause for a pod that cannot take such a write at all.
    if let Some(obstacle) = update::obstacle(pod.value, old, part) {
        return pod.key("").forbidden(obstacle);
    }
    whole(pod);
    if part == "resize" { update::resize(pod, old) } else { update::ephemeral_containers(pod, old) }
}

/// The rules for a pod spec, and those that a template is spared until it makes a pod.
fn whole(pod: At) {
    let spec = pod.field("spec");
    annotations::validate(pod.field("metadata.annotations"), spec);
    spec::validate(spec, Some(pod.value));
    spec.each("containers").chain(spec.each("initContainers")).for_each(container::trimmed_image);
    for source in spec.each("volumes").flat_map(|volume| volume.each("projected.sources")) {
        if !spec.has("serviceAccountName") {
            source.field("serviceAccountToken").absent("must not be specified when serviceAccountName is not set");
        }
    }
}

/// Restores Coracle's own field in the pod spec at `path`.
pub(crate) fn keep_extensions(object: &mut Value, old: &Value, path: &str) {
    let kept = old.at(path).at(REQUIRED_DURING_EXECUTION);
    if let Some(spec) = object.at_mut(path).filter(|_| !kept.is_null()) {
        spec.set_default(REQUIRED_DURING_EXECUTION, kept.clone());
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

pub(crate) fn is_sidecar(container: &Value) -> bool {
    container.text("restartPolicy") == "Always"
}

/// Every container of a pod spec.
fn containers(spec: At) -> impl Iterator<Item = At> {
    ["initContainers", "containers", "ephemeralContainers"].into_iter().flat_map(move |list| spec.each(list))
}

/// The init containers and the ordinary ones.
fn lasting_containers(spec: &Value) -> impl Iterator<Item = &Value> {
    spec.list("initContainers").iter().chain(spec.list("containers"))
}
