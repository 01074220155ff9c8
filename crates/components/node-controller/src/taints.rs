//! Computes the taints that follow from a node's conditions and its cordon, and the beta labels that copy stable ones.

use coracle_api::{Labels, Time};
use coracle_objects::ConditionStatus::{False, True, Unknown};
use coracle_objects::node::{Effect, NOT_READY_TAINT, Taint, UNREACHABLE_TAINT, UNSCHEDULABLE_TAINT};
use coracle_objects::{Condition, ConditionStatus, Node};

/// A condition's type, the status at which the node is tainted, and the taint's key.
const CONDITION_TAINTS: [(&str, ConditionStatus, &str); 6] = [
    ("Ready", False, NOT_READY_TAINT),
    ("Ready", Unknown, UNREACHABLE_TAINT),
    ("MemoryPressure", True, "node.kubernetes.io/memory-pressure"),
    ("DiskPressure", True, "node.kubernetes.io/disk-pressure"),
    ("NetworkUnavailable", True, "node.kubernetes.io/network-unavailable"),
    ("PIDPressure", True, "node.kubernetes.io/pid-pressure"),
];

/// Adds or removes the taints with `effect`. Each entry of `keys` is a taint's key and whether it should be present.
/// Returns the whole new list, or `None` if nothing changes.
pub(crate) fn updated_taints(node: &Node, effect: Effect, keys: &[(&str, bool)], now: Time) -> Option<Vec<Taint>> {
    let mut taints = node.spec.taints.clone();
    for &(key, wanted) in keys {
        let matches = |taint: &Taint| taint.key == key && taint.effect == effect;
        if !wanted {
            taints.retain(|taint| !matches(taint));
        } else if !taints.iter().any(matches) {
            taints.push(Taint { key: key.to_owned(), value: String::new(), effect, time_added: Some(now) });
        }
    }
    (taints != node.spec.taints).then_some(taints)
}

/// Returns the node's taints with the NoSchedule ones brought up to date, or `None` if they are right.
pub(crate) fn no_schedule_taints(node: &Node, now: Time) -> Option<Vec<Taint>> {
    let status = |r#type| Condition::find(&node.status.conditions, r#type).map(|condition| condition.status);
    let mut keys =
        CONDITION_TAINTS.map(|(r#type, tainted_status, key)| (key, status(r#type) == Some(tainted_status))).to_vec();
    keys.push((UNSCHEDULABLE_TAINT, node.spec.unschedulable));
    updated_taints(node, Effect::NoSchedule, &keys, now)
}

/// Returns the beta labels that must be set to match their stable counterparts.
pub(crate) fn outdated_beta_labels(node: &Node) -> Labels {
    let labels = &node.metadata.labels;
    [("kubernetes.io/os", "beta.kubernetes.io/os"), ("kubernetes.io/arch", "beta.kubernetes.io/arch")]
        .into_iter()
        .filter(|(current, beta)| labels.get(*current) != labels.get(*beta))
        .filter_map(|(current, beta)| Some((beta.to_owned(), labels.get(current)?.clone())))
        .collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::fixtures::parse;

    #[test]
    fn taints_follow_conditions_and_leave_all_others_alone() {
        let taint = |key: &str, effect| json!({"key": format!("node.kubernetes.io/{key}"), "effect": effect});
        let not_ready = taint("not-ready", "NoSchedule");
        for (spec, (r#type, status), expected) in [
            (json!({"taints": [not_ready]}), ("Ready", "True"), Some(vec![])),
            (json!({"taints": [not_ready]}), ("Ready", "False"), None),
            (json!({"taints": [not_ready]}), ("Ready", "Unknown"), Some(vec!["unreachable"])),
            (json!({"unschedulable": true}), ("PIDPressure", "True"), Some(vec!["pid-pressure", "unschedulable"])),
            (json!({}), ("DiskPressure", "Unknown"), None),
            (json!({"taints": [taint("not-ready", "NoExecute"), taint("own", "NoSchedule")]}), ("Ready", "True"), None),
        ] {
            let node = parse(json!({"spec": spec, "status": {"conditions": [{"type": r#type, "status": status}]}}));
            let taints = no_schedule_taints(&node, Time::default());
            let keys = taints.as_ref().map(|all| all.iter().filter_map(|it| it.key.split('/').nth(1)).collect());
            assert_eq!(keys, expected, "{node:?}");
        }
    }

    #[test]
    fn beta_labels_follow_the_current_ones() {
        let node =
            parse(json!({"metadata": {"labels": {"kubernetes.io/os": "linux", "beta.kubernetes.io/arch": "arm"}}}));
        assert_eq!(json!(outdated_beta_labels(&node)), json!({"beta.kubernetes.io/os": "linux"}));
    }
}
