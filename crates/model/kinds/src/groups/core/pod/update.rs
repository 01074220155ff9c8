//! Validates what an update of a pod, or of its ephemeral containers, changes in the spec.

use std::collections::{HashMap, HashSet};

use coracle_api::Version;
use coracle_json::Value;

use super::resize::has_pod_level_resources;
use super::{CONTAINER_LISTS, REQUIRED_DURING_EXECUTION, annotations, container};
use crate::ValueExt;
use crate::validation::Cursor;

const REQUIRED_AT_SCHEDULING: &str = "affinity.nodeAffinity.requiredDuringSchedulingIgnoredDuringExecution";

pub(super) fn validate(pod: Cursor, old: &Value) {
    annotations::validate_update(pod, old);
    let spec = pod.field("spec");
    let old = old.at("spec");
    if spec.value == old {
        return;
    }
    for list in CONTAINER_LISTS {
        if spec.value.list(list).len() != old.list(list).len() {
            return spec.field(list).forbidden("pod updates may not add or remove containers");
        }
        for container in spec.items_at(list) {
            container.field("image").required();
            container::validate_trimmed_image(container);
        }
    }
    let deadline = spec.field("activeDeadlineSeconds");
    let before = old.at("activeDeadlineSeconds").as_i64();
    if !(0..=i32::MAX.into()).contains(&deadline.int()) || before.is_some_and(|before| deadline.int() > before) {
        return deadline.invalid("must be less than or equal to previous value, and not negative");
    }
    deadline.invalid_if(before.is_some() && !deadline.is_set(), "must not update from a positive integer to nil value");
    validate_only_added_tolerations(spec.field("tolerations"), old);
    let mut known: HashSet<&Value> = old.list("schedulingGates").iter().collect();
    let gates = spec.field("schedulingGates");
    for gate in (0..gates.len()).rev().map(|index| gates.index(index)).filter(|gate| known.insert(gate.value)) {
        gate.field("name").forbidden("only deletion is allowed, but found a new scheduling gate");
    }

    let mut rest = spec.value.clone();
    for list in CONTAINER_LISTS {
        rest.list_mut(list).iter_mut().zip(old.list(list)).for_each(|(container, old)| container.restore("image", old));
    }
    ["activeDeadlineSeconds", "schedulingGates", "tolerations"].iter().for_each(|field| rest.restore(field, old));
    if old.has("schedulingGates") {
        validate_only_narrowed(spec, old);
        rest.restore("nodeSelector", old);
        rest.restore("affinity.nodeAffinity", old);
        if !old.has("affinity") && rest.map("affinity").next().is_none() {
            rest.remove_field("affinity");
        }
    }
    let detail = "pod updates may not change fields other than `spec.containers[*].image`, \
        `spec.initContainers[*].image`, `spec.activeDeadlineSeconds` and `spec.tolerations` (by adding to them)";
    spec.forbidden_if(rest != *old, detail);
}

fn validate_only_added_tolerations(tolerations: Cursor, old: &Value) {
    fn identity(toleration: &Value) -> [&str; 4] {
        ["key", "operator", "value", "effect"].map(|field| toleration.text(field))
    }
    let kept: HashSet<_> = tolerations.value.list("").iter().map(identity).collect();
    if old.list("tolerations").iter().all(|each| kept.contains(&identity(each))) {
        super::spec::validate_tolerations(tolerations);
    } else {
        tolerations.forbidden("existing toleration can not be modified except its tolerationSeconds");
    }
}

/// Validates changes to the node selector and node affinity of a gated pod, which may only narrow the set of nodes.
fn validate_only_narrowed(spec: Cursor, old: &Value) {
    let selector = spec.field("nodeSelector");
    let lost = old.map("nodeSelector").any(|(key, value)| selector.value[key] != *value);
    selector.invalid_if(lost, "only additions to spec.nodeSelector are allowed");
    for required in [REQUIRED_AT_SCHEDULING, REQUIRED_DURING_EXECUTION] {
        let terms = spec.field(required).field("nodeSelectorTerms");
        let before = old.at(required).list("nodeSelectorTerms");
        if !before.is_empty() && terms.len() != before.len() {
            terms.invalid("no additions/deletions to non-empty NodeSelectorTerms list are allowed");
            continue;
        }
        for (term, before) in terms.items().zip(before) {
            let extends = |list: &&str| term.value.list(list).starts_with(before.list(list));
            // An empty term matches no node, so adding to it would widen the set of nodes.
            let narrows = ["matchExpressions", "matchFields"].iter().all(extends)
                && (term.is_empty() || before.map("").next().is_some());
            term.invalid_if(!narrows, "only additions are allowed");
        }
    }
}

/// Returns why the pod cannot be resized or given an ephemeral container at all, if that is so.
pub(super) fn unsupported_reason(pod: Cursor, old: &Value, subresource: &str) -> Option<&'static str> {
    let has_own_resources = has_pod_level_resources(pod.value) || has_pod_level_resources(old);
    match subresource {
        _ if annotations::is_mirror(old) => Some("static pods cannot be resized or given ephemeral containers"),
        "resize" if has_own_resources && !pod.profile().is_at_least(Version::V1_35) => {
            Some("pods with pod-level resources cannot be resized")
        }
        "resize" if old.text("spec.os.name") == "windows" => Some("windows pods cannot be resized"),
        _ => None,
    }
}

pub(super) fn validate_ephemeral_containers(pod: Cursor, old: &Value) {
    annotations::validate_update(pod, old);
    let list = pod.field("spec.ephemeralContainers");
    let current: HashMap<&str, &Value> = list.value.list("").iter().map(|each| (each.text("name"), each)).collect();
    for lost in old.list("spec.ephemeralContainers").iter().filter(|each| current.get(each.text("name")) != Some(each))
    {
        list.forbidden(&format!("existing ephemeral container {} may not be changed or removed", lost.at("name")));
    }
}
