//! The kind Pod. The submodules also default and validate the pod templates of other kinds.

pub(crate) mod affinity;
mod annotations;
pub(crate) mod certificates;
mod columns;
mod container;
mod defaults;
mod environment;
pub(crate) mod gates;
mod prepare;
mod probe;
mod requirements;
mod resize;
mod restart;
mod security;
pub(crate) mod spec;
mod status;
pub(crate) mod storage;
mod update;
pub(crate) mod volume;
pub(crate) mod warnings;

use coracle_api::{Gate, Profile};
use coracle_json::Value;

pub(crate) use self::container::PROTOCOLS;
use crate::Subresource::{Attach, Binding, Eviction, Exec, Fields, Log, PortForward, Proxy};
use crate::row::{MetadataChecks, Row, STATUS};
use crate::validation::Cursor;
use crate::{ValueExt, Write};

/// The path, within a pod spec, of the node affinity field that is a Coracle extension.
const REQUIRED_DURING_EXECUTION: &str = "affinity.nodeAffinity.requiredDuringSchedulingRequiredDuringExecution";

/// The lists of containers that a pod is created with.
const CONTAINER_LISTS: [&str; 2] = ["containers", "initContainers"];

pub(super) const ROW: Row = Row {
    name: "Pod",
    plural: "pods",
    short_names: &["po"],
    categories: &["all"],
    subresources: &[
        Attach,
        Binding,
        Fields("ephemeralcontainers"),
        Eviction,
        Exec,
        Log,
        PortForward,
        Proxy,
        Fields("resize"),
        STATUS,
    ],
    adjust,
    returns_deleted: true,
    defaults: defaults::BY_TYPE,
    profile_defaults: &[("Pod", defaults::default_pod_level), ("ImageVolumeSource", defaults::default_image_volume)],
    // `prepare` resets the status of a new pod itself, because it keeps the QoS class.
    creates_status: true,
    kept_on_status_update: &[&["spec"], &["metadata", "deletionTimestamp"], &["metadata", "ownerReferences"]],
    generation: &["spec"],
    prepare: prepare::prepare,
    keep_extensions: |pod, old| keep_extensions(pod, old, "spec"),
    subresource_metadata_checks: |subresource| {
        if subresource == "status" { MetadataChecks::UPDATE } else { MetadataChecks::BOTH }
    },
    validate,
    validate_subresource,
    warn_before_create: warnings::before_create,
    warn: |pod, write| {
        if write.old.is_none() {
            warnings::warn_about_name(pod);
            warnings::warn_about_pod(pod);
        }
    },
    warn_status: warnings::warn_about_status,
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

fn adjust(row: &mut Row, profile: Profile) {
    if !profile.has(Gate::InPlacePodVerticalScaling) {
        row.subresources =
            &[Attach, Binding, Fields("ephemeralcontainers"), Eviction, Exec, Log, PortForward, Proxy, STATUS];
    }
}

fn validate(pod: Cursor, write: Write) {
    validate_pod(pod);
    match write.old {
        Some(old) => update::validate(pod, old),
        None => {
            let spec = pod.field("spec");
            annotations::validate_match_fields(pod);
            spec.field("ephemeralContainers")
                .forbid_if_set("cannot be set on create; use the ephemeralcontainers subresource");
            let early = spec.has("nodeName") && spec.has("schedulingGates");
            spec.field("nodeName").forbidden_if(early, "cannot be set until all schedulingGates have been cleared");
        }
    }
}

fn validate_subresource(pod: Cursor, old: &Value, subresource: &str) {
    if subresource == "status" {
        return status::validate(pod, old);
    }
    // If the pod does not support this subresource at all, Kubernetes reports no other error.
    if let Some(reason) = update::unsupported_reason(pod, old, subresource) {
        return pod.key("").forbidden(reason);
    }
    validate_pod(pod);
    if subresource == "resize" { resize::validate(pod, old) } else { update::validate_ephemeral_containers(pod, old) }
}

/// Validates a pod: the rules for a pod spec, and the further rules that do not apply to a template.
fn validate_pod(pod: Cursor) {
    let spec = pod.field("spec");
    annotations::validate(pod.field("metadata.annotations"), spec);
    spec::validate(spec, Some(pod.value));
    spec.items_at("containers").chain(spec.items_at("initContainers")).for_each(container::validate_trimmed_image);
    for source in spec.items_at("volumes").flat_map(|volume| volume.items_at("projected.sources")) {
        if !spec.has("serviceAccountName") {
            source
                .field("serviceAccountToken")
                .forbid_if_set("must not be specified when serviceAccountName is not set");
        }
    }
}

/// Restores Coracle's extension field in the pod spec at `path`, because typed clients drop it.
pub(crate) fn keep_extensions(object: &mut Value, old: &Value, path: &str) {
    let kept = old.at(path).at(REQUIRED_DURING_EXECUTION);
    if let Some(spec) = object.at_mut(path).filter(|_| !kept.is_null()) {
        spec.set_default(REQUIRED_DURING_EXECUTION, kept.clone());
    }
}

/// Returns the stored pod, or the pod template of the stored workload. It is null on a create. What it uses stays valid
/// under another version or other gates, because the object could otherwise never be updated again.
fn stored_template(place: Cursor<'_>) -> &Value {
    template_of(place.stored())
}

fn stored_spec(place: Cursor<'_>) -> &Value {
    stored_template(place).at("spec")
}

/// Returns a pod itself, or the pod template of any other object.
fn template_of(object: &Value) -> &Value {
    if object.is_null() || object["kind"] == "Pod" {
        return object;
    }
    let pointers = ["/spec/template", "/spec/jobTemplate/spec/template", "/template"];
    pointers.iter().find_map(|pointer| object.pointer(pointer)).unwrap_or(&Value::Null)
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

/// Iterates over the init, regular and ephemeral containers of a pod spec.
fn containers(spec: Cursor) -> impl Iterator<Item = Cursor> {
    ["initContainers", "containers", "ephemeralContainers"].into_iter().flat_map(move |list| spec.items_at(list))
}

/// Iterates over the init and regular containers of a pod spec.
fn non_ephemeral_containers(spec: &Value) -> impl Iterator<Item = &Value> {
    spec.list("initContainers").iter().chain(spec.list("containers"))
}
