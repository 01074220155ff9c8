//! Sets the fields of a pod that the server owns, and limits what each subresource can change.

use coracle_api::{Gate, Quantity};
use coracle_json::{Value, json};

use super::CONTAINER_LISTS;
use crate::row::SPEC_AND_METADATA;
use crate::{ValueExt, Write, WriteTarget};

pub(super) fn prepare(pod: &mut Value, write: Write) {
    match (write.old, write.target) {
        (None, _) => prepare_for_create(pod, write),
        (Some(old), WriteTarget::STATUS) => {
            pod.set_default("status.qosClass", old.at("status.qosClass").clone());
            pod.set_default("status.observedGeneration", old.at("status.observedGeneration").clone());
            keep_condition_generations(pod, old);
        }
        (Some(old), WriteTarget::Subresource("ephemeralcontainers")) => {
            let mut given = revert_to_old(pod, old);
            pod.put("spec.ephemeralContainers", given.remove_field("ephemeralContainers"));
        }
        (Some(old), WriteTarget::Subresource("resize")) => prepare_for_resize(pod, old, write),
        _ => {}
    }
}

/// Gives a condition that has no `observedGeneration` the one that it had, since older clients drop that field.
fn keep_condition_generations(pod: &mut Value, old: &Value) {
    let mut unmatched: Vec<&Value> = old.list("status.conditions").iter().collect();
    for condition in pod.list_mut("status.conditions") {
        if let Some(index) = unmatched.iter().position(|before| before.at("type") == condition.at("type")) {
            condition.set_default("observedGeneration", unmatched.remove(index).at("observedGeneration").clone());
        }
    }
}

/// Reverts the write's changes to the spec and the metadata, and returns the spec that was sent.
fn revert_to_old(pod: &mut Value, old: &Value) -> Value {
    let given = pod.remove_field("spec");
    SPEC_AND_METADATA.iter().for_each(|path| pod.restore(&path.join("."), old));
    given
}

fn prepare_for_resize(pod: &mut Value, old: &Value, write: Write) {
    // Leave a changed number of containers, or a changed name, in place for validation to reject.
    if CONTAINER_LISTS.iter().any(|list| pod["spec"].list(list).len() != old["spec"].list(list).len()) {
        return;
    }
    let given = revert_to_old(pod, old);
    if write.profile.has(Gate::InPlacePodLevelResourcesVerticalScaling) {
        pod["spec"].restore("resources", &given);
    }
    for list in CONTAINER_LISTS {
        if pod["spec"].list(list).iter().zip(given.list(list)).any(|(old, new)| old.differs("name", new)) {
            pod["spec"].restore(list, &given);
        }
        for (container, wanted) in pod["spec"].list_mut(list).iter_mut().zip(given.list(list)) {
            ["resources", "resizePolicy"].iter().for_each(|field| container.restore(field, wanted));
        }
    }
}

fn prepare_for_create(pod: &mut Value, write: Write) {
    let class = pod.at("status.qosClass").as_str().unwrap_or_else(|| qos_class(pod.at("spec")));
    pod.put("status", json!({"phase": "Pending", "qosClass": class}));
    if pod.has("spec.schedulingGates") {
        let message = "Scheduling is blocked due to non-empty scheduling gates";
        let gated = json!({
            "type": "PodScheduled", "status": "False", "reason": "SchedulingGated", "message": message,
            "lastTransitionTime": write.now,
        });
        pod.append("status.conditions", gated);
    }
    super::annotations::adopt_app_armor(pod);
    let labels = pod.at("metadata.labels").clone();
    for side in ["spec.affinity.podAffinity", "spec.affinity.podAntiAffinity"] {
        let Some(side) = pod.at_mut(side) else { continue };
        for term in side.list_mut("requiredDuringSchedulingIgnoredDuringExecution") {
            merge_label_keys(term, &labels);
        }
        let preferred = side.list_mut("preferredDuringSchedulingIgnoredDuringExecution").iter_mut();
        preferred.filter_map(|each| each.at_mut("podAffinityTerm")).for_each(|term| merge_label_keys(term, &labels));
    }
    if write.profile.has(Gate::MatchLabelKeysInPodTopologySpreadSelectorMerge) {
        pod.list_mut("spec.topologySpreadConstraints").iter_mut().for_each(|each| merge_label_keys(each, &labels));
    }
}

/// For each of the term's `matchLabelKeys` and `mismatchLabelKeys`, adds the pod's value of that label to the term's
/// selector.
fn merge_label_keys(term: &mut Value, labels: &Value) {
    if !term.has("labelSelector") {
        return;
    }
    for (keys, operator) in [("matchLabelKeys", "In"), ("mismatchLabelKeys", "NotIn")] {
        let requirement = |key| Some(json!({"key": key, "operator": operator, "values": [labels.get(key)?]}));
        let added: Vec<Value> = term.texts(keys).filter_map(requirement).collect();
        added.into_iter().for_each(|each| term.append("labelSelector.matchExpressions", each));
    }
}

pub(super) fn qos_class(spec: &Value) -> &'static str {
    // Even `resources: {}` on the pod makes the QoS class ignore the containers.
    let holders = if spec.has("resources") {
        [std::slice::from_ref(spec), &[]]
    } else {
        [spec.list("initContainers"), spec.list("containers")]
    };
    let mut all_limited = true;
    let mut requests = [Quantity::ZERO; 2];
    let mut limits = [Quantity::ZERO; 2];
    for resources in holders.into_iter().flatten().map(|holder| holder.at("resources")) {
        for (index, name) in ["cpu", "memory"].into_iter().enumerate() {
            let amount = |list| resources.at(list).quantity(name).max(Quantity::ZERO);
            let limit = amount("limits");
            all_limited &= !limit.is_zero();
            limits[index] += limit;
            requests[index] += amount("requests");
        }
    }
    if requests == [Quantity::ZERO; 2] && limits == requests {
        "BestEffort"
    } else if all_limited && requests == limits {
        "Guaranteed"
    } else {
        "Burstable"
    }
}
