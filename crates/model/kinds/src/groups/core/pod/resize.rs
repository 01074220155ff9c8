//! Validates a write to a pod's `resize` subresource.

use coracle_api::{Gate, Version};
use coracle_json::Value;

use super::prepare::qos_class;
use super::{CONTAINER_LISTS, is_sidecar};
use crate::ValueExt;
use crate::validation::Cursor;

const AMOUNTS: [&str; 2] = ["resources.requests", "resources.limits"];
const ONLY_CPU_AND_MEMORY: &str = "only cpu and memory resources are mutable";

pub(super) fn has_pod_level_resources(pod: &Value) -> bool {
    pod.has("spec.resources.requests") || pod.has("spec.resources.limits")
}

pub(super) fn validate(pod: Cursor, old_pod: &Value) {
    let spec = pod.field("spec");
    let old = old_pod.at("spec");
    let class = pod.field_as("status.qosClass", "spec");
    class.invalid_if(class.text() != qos_class(spec.value), "Pod QOS Class may not change as a result of resizing");
    let running = old_pod.list("status.containerStatuses").iter().find(|status| status.has("state.running"));
    spec.forbidden_if(running.is_some_and(|status| !status.has("resources")), "its node does not support resizing");

    let is_pod_level = has_pod_level_resources(pod.value) || has_pod_level_resources(old_pod);
    if is_pod_level && !pod.profile().has(Gate::InPlacePodLevelResourcesVerticalScaling) {
        return pod.key("").forbidden("resize of pods with pod-level resources is forbidden");
    }
    let is_valid = spec.passes(|_| {
        if is_pod_level {
            validate_pod_level(spec, old);
        }
        if spec.passes(|spec| validate_same_containers(spec, old)) {
            validate_containers(spec, old);
        }
    });
    // Adding or removing `resources: {}` resizes nothing, but it changes how the QoS class is computed.
    let can_differ = pod.profile().has(Gate::InPlacePodLevelResourcesVerticalScaling) && !is_pod_level;
    spec.forbidden_if(is_valid && can_differ && spec.value.differs("resources", old), ONLY_CPU_AND_MEMORY);
}

fn validate_pod_level(spec: Cursor, old: &Value) {
    if !spec.has("resources") {
        return spec.field("resources").forbidden("pod-level resources cannot be removed");
    }
    validate_none_removed(spec, old);
    let others_changed = AMOUNTS.iter().any(|list| has_changed_others(spec.value, old, list));
    spec.forbidden_if(others_changed || spec.value.differs("resources.claims", old), ONLY_CPU_AND_MEMORY);
}

fn validate_same_containers(spec: Cursor, old: &Value) {
    for list in CONTAINER_LISTS {
        if spec.value.list(list).len() != old.list(list).len() {
            spec.field(list).forbidden("containers may not be added or removed on resize");
            continue;
        }
        for (container, old) in spec.items_at(list).zip(old.list(list)) {
            container.field("name").forbidden_if(container.value.differs("name", old), "may not change on resize");
        }
    }
}

fn validate_containers(spec: Cursor, old: &Value) {
    let profile = spec.profile();
    for (container, old) in spec.items_at("containers").zip(old.list("containers")) {
        validate_container(container, old, spec);
    }
    for (container, old) in spec.items_at("initContainers").zip(old.list("initContainers")) {
        let is_changed = container.value != old;
        if !is_sidecar(old) && !profile.has(Gate::InPlacePodVerticalScalingInitContainers) {
            spec.forbidden_if(is_changed, "resources for non-sidecar init containers are immutable");
            continue;
        }
        validate_container(container, old, if profile.is_at_least(Version::V1_36) { container } else { spec });
        for policy in container.value.list("resizePolicy").iter().filter(|_| is_changed && !is_sidecar(old)) {
            let restarts = policy.text("restartPolicy") == "RestartContainer";
            container.forbidden_if(restarts, "cannot be resized, because its resize policy is RestartContainer");
        }
    }
}

/// Validates the resize of one container. A change to anything but CPU and memory is reported at `place`.
fn validate_container(container: Cursor, old: &Value, place: Cursor) {
    validate_none_removed(container, old);
    // Kubernetes 1.34 does not notice additions to a resource list that was absent.
    let mut compared = AMOUNTS.iter().filter(|list| old.has(list) || container.profile().is_at_least(Version::V1_35));
    // Kubernetes leaves the claims out when it compares, so a container that has any cannot be resized.
    let others_changed = old.has("resources.claims")
        || container.value.differs("resizePolicy", old)
        || compared.any(|list| has_changed_others(container.value, old, list));
    place.forbidden_if(others_changed, ONLY_CPU_AND_MEMORY);
}

fn validate_none_removed(holder: Cursor, old: &Value) {
    for list in AMOUNTS {
        let new = holder.field(list);
        new.forbidden_if(old.map(list).any(|(name, _)| new.value.get(name).is_none()), "cannot be removed");
    }
}

/// Returns whether a resource other than CPU and memory has changed in a resource list.
fn has_changed_others(holder: &Value, old: &Value, list: &str) -> bool {
    let is_fixed = |(name, _): &(&str, &Value)| !matches!(*name, "cpu" | "memory");
    !holder.map(list).filter(is_fixed).eq(old.map(list).filter(is_fixed))
}
