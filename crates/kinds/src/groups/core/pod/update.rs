//! What may change in a pod's spec, on each route.

use std::collections::HashSet;

use coracle_json::Value;

use super::prepare::qos_class;
use super::{REQUIRED_DURING_EXECUTION, annotations, is_sidecar};
use crate::toolkit::{At, Json};

const LISTS: [&str; 2] = ["containers", "initContainers"];
const REQUIRED_AT_SCHEDULING: &str = "affinity.nodeAffinity.requiredDuringSchedulingIgnoredDuringExecution";

pub(super) fn main(pod: At, old: &Value) {
    annotations::validate_update(pod, old);
    let (spec, old) = (pod.field("spec"), old.at("spec"));
    if spec.value == old {
        return;
    }
    if let Some(list) = LISTS.into_iter().find(|list| spec.value.list(list).len() != old.list(list).len()) {
        return spec.field(list).forbidden("pod updates may not add or remove containers");
    }
    for image in LISTS.into_iter().flat_map(|list| spec.each(list)).filter_map(|each| each.field("image").required()) {
        image.invalid_if(image.text() != image.text().trim(), "must not have leading or trailing whitespace");
    }
    let (deadline, before) = (spec.field("activeDeadlineSeconds"), old.at("activeDeadlineSeconds").as_i64());
    if !(0..=i32::MAX.into()).contains(&deadline.int()) || before.is_some_and(|before| deadline.int() > before) {
        return deadline.invalid("must be less than or equal to previous value, and not negative");
    }
    deadline.invalid_if(before.is_some() && !deadline.is_set(), "must not update from a positive integer to nil value");
    only_added_tolerations(spec.field("tolerations"), old);
    let gates: HashSet<&Value> = old.list("schedulingGates").iter().collect();
    for gate in spec.each("schedulingGates").filter(|gate| !gates.contains(gate.value)) {
        gate.field("name").forbidden("only deletion is allowed, but found a new scheduling gate");
    }

    let mut rest = spec.value.clone();
    for list in LISTS {
        rest.list_mut(list).iter_mut().zip(old.list(list)).for_each(|(container, old)| container.restore("image", old));
    }
    ["activeDeadlineSeconds", "schedulingGates", "tolerations"].iter().for_each(|field| rest.restore(field, old));
    if old.has("schedulingGates") {
        only_narrowed(spec, old);
        rest.restore("nodeSelector", old);
        rest.restore("affinity.nodeAffinity", old);
        if !old.has("affinity") && rest.map("affinity").next().is_none() {
            rest.cut("affinity");
        }
    }
    let detail = "pod updates may not change fields other than `spec.containers[*].image`, \
        `spec.initContainers[*].image`, `spec.activeDeadlineSeconds` and `spec.tolerations` (by adding to them)";
    spec.forbidden_if(rest != *old, detail);
}

fn only_added_tolerations(tolerations: At, old: &Value) {
    fn identity(toleration: &Value) -> [&str; 4] {
        ["key", "operator", "value", "effect"].map(|field| toleration.text(field))
    }
    let kept: HashSet<_> = tolerations.value.list("").iter().map(identity).collect();
    if old.list("tolerations").iter().all(|each| kept.contains(&identity(each))) {
        super::spec::tolerations(tolerations);
    } else {
        tolerations.forbidden("existing toleration can not be modified except its tolerationSeconds");
    }
}

/// While a pod is gated, the nodes that it may run on can be made fewer.
fn only_narrowed(spec: At, old: &Value) {
    let selector = spec.field("nodeSelector");
    let lost = old.map("nodeSelector").any(|(key, value)| selector.value[key] != *value);
    selector.invalid_if(lost, "only additions to spec.nodeSelector are allowed");
    for required in [REQUIRED_AT_SCHEDULING, REQUIRED_DURING_EXECUTION] {
        let (terms, before) =
            (spec.field(required).field("nodeSelectorTerms"), old.at(required).list("nodeSelectorTerms"));
        if !before.is_empty() && terms.len() != before.len() {
            terms.invalid("no additions/deletions to non-empty NodeSelectorTerms list are allowed");
            continue;
        }
        for (term, before) in terms.items().zip(before) {
            let extends = |list: &&str| term.value.list(list).starts_with(before.list(list));
            term.invalid_if(!["matchExpressions", "matchFields"].iter().all(extends), "only additions are allowed");
        }
    }
}

pub(super) fn ephemeral_containers(pod: At, old: &Value) {
    let list = pod.field("spec.ephemeralContainers");
    let current: HashSet<&Value> = list.value.list("").iter().collect();
    for lost in old.list("spec.ephemeralContainers").iter().filter(|each| !current.contains(each)) {
        list.forbidden(&format!("existing ephemeral container {} may not be changed or removed", lost.at("name")));
    }
}

pub(super) fn resize(pod: At, old_pod: &Value) {
    let (spec, old) = (pod.field("spec"), old_pod.at("spec"));
    if old_pod.at("metadata.annotations").get("kubernetes.io/config.mirror").is_some() {
        return pod.forbidden("static pods cannot be resized");
    } else if old.text("os.name") == "windows" {
        return pod.forbidden("windows pods cannot be resized");
    } else if old.has("resources") {
        return spec.forbidden("pods with pod-level resources cannot be resized");
    }
    let class = pod.field_as("status.qosClass", "spec");
    class.invalid_if(class.text() != qos_class(spec.value), "Pod QOS Class may not change as a result of resizing");
    let running = old_pod.list("status.containerStatuses").iter().find(|status| status.has("state.running"));
    spec.forbidden_if(running.is_some_and(|status| !status.has("resources")), "its node does not support resizing");

    let (mut others_changed, mut init_changed) = (false, false);
    for list in LISTS {
        others_changed |= spec.value.list(list).len() != old.list(list).len();
        for (container, old) in spec.each(list).zip(old.list(list)) {
            if list == "initContainers" && !is_sidecar(old) {
                init_changed |= container.value != old;
                continue;
            }
            others_changed |= container.value.differs("name", old);
            for amounts in ["resources.requests", "resources.limits"] {
                let new = container.field(amounts);
                new.forbidden_if(old.map(amounts).any(|(name, _)| new.value.get(name).is_none()), "cannot be removed");
                let fixed = |(name, _): &(&str, &Value)| !matches!(*name, "cpu" | "memory");
                // Kubernetes overlooks what is added to a list that was absent.
                others_changed |=
                    old.has(amounts) && !container.value.map(amounts).filter(fixed).eq(old.map(amounts).filter(fixed));
            }
        }
    }
    spec.forbidden_if(init_changed, "resources for non-sidecar init containers are immutable");
    spec.forbidden_if(others_changed, "only cpu and memory resources are mutable");
}
