//! Which nodes suit a DaemonSet, and the pod that it makes for one.

use coracle_api::{Result, Status};
use coracle_objects::node::{Effect, NOT_READY_TAINT, UNREACHABLE_TAINT, UNSCHEDULABLE_TAINT};
use coracle_objects::pod::PodSpec;
use coracle_objects::{Node, Pod};
use coracle_placement::{matches_node, untolerated_taint};
use serde::Deserialize;
use serde_json::{Value, json};

use super::DaemonSet;
use crate::family::REVISION_LABEL;
use crate::template;

const NODE_NAME: &str = "metadata.name";
/// A daemon stays on a node that is ailing or cordoned.
const TOLERATED: [(&str, Effect); 6] = [
    (NOT_READY_TAINT, Effect::NoExecute),
    (UNREACHABLE_TAINT, Effect::NoExecute),
    ("node.kubernetes.io/disk-pressure", Effect::NoSchedule),
    ("node.kubernetes.io/memory-pressure", Effect::NoSchedule),
    ("node.kubernetes.io/pid-pressure", Effect::NoSchedule),
    (UNSCHEDULABLE_TAINT, Effect::NoSchedule),
];
const TOLERATED_ON_HOST_NETWORK: (&str, Effect) = ("node.kubernetes.io/network-unavailable", Effect::NoSchedule);

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Fit {
    Wanted,
    /// A pod that is there may stay, but none is added.
    Tolerated,
    Unwanted,
}

pub(super) struct Blueprint {
    pub(super) hash: String,
    pod: Value,
    spec: PodSpec,
}

impl Blueprint {
    pub(super) fn new(set: &DaemonSet, hash: &str) -> Result<Self> {
        let mut pod = template::pod(set, &set.spec.template);
        template::set_label(&mut pod, REVISION_LABEL, hash);
        if let Some(generation) = set.metadata.annotations.get("deprecated.daemonset.template.generation") {
            template::set_label(&mut pod, "pod-template-generation", generation);
        }
        let on_host_network = (pod["spec"]["hostNetwork"] == true).then_some(TOLERATED_ON_HOST_NETWORK);
        template::edit_list(&mut pod, &["spec", "tolerations"], |tolerations| {
            for (key, effect) in TOLERATED.into_iter().chain(on_host_network) {
                let ours = json!({"key": key, "operator": "Exists", "effect": effect});
                match tolerations
                    .iter_mut()
                    .find(|each| ["key", "operator", "effect"].iter().all(|name| each[name] == ours[name]))
                {
                    Some(same) => *same = ours,
                    None => tolerations.push(ours),
                }
            }
        });
        let spec = PodSpec::deserialize(&pod["spec"]).map_err(Status::internal)?;
        Ok(Self { hash: hash.to_owned(), pod, spec })
    }

    pub(super) fn fit(&self, node: &Node) -> Fit {
        let is_repelled = |effect| untolerated_taint(&self.spec.tolerations, &node.spec.taints, &[effect]).is_some();
        let is_elsewhere = !self.spec.node_name.is_empty() && self.spec.node_name != node.metadata.name;
        if is_elsewhere || !matches_node(&self.spec, node) || is_repelled(Effect::NoExecute) {
            Fit::Unwanted
        } else if is_repelled(Effect::NoSchedule) {
            Fit::Tolerated
        } else {
            Fit::Wanted
        }
    }

    /// The scheduler still binds it, but has only this node to choose from.
    pub(super) fn pod_for(&self, node: &str) -> Value {
        let mut pod = self.pod.clone();
        *template::field(
            &mut pod,
            &["spec", "affinity", "nodeAffinity", "requiredDuringSchedulingIgnoredDuringExecution"],
        ) = json!({"nodeSelectorTerms": [{"matchFields": [{"key": NODE_NAME, "operator": "In", "values": [node]}]}]});
        pod
    }
}

/// The node that a daemon is on, or is meant for.
pub(super) fn target(pod: &Pod) -> Option<&str> {
    pod.node().or_else(|| {
        let terms = &pod.spec.affinity.as_ref()?.node_affinity.required.as_ref()?.node_selector_terms;
        terms
            .iter()
            .flat_map(|term| &term.match_fields)
            .find(|field| field.key == NODE_NAME)?
            .values
            .first()
            .map(String::as_str)
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixture::view;

    #[test]
    fn labels_and_taints_decide_where_a_daemon_belongs() {
        let set = view(json!({"spec": {"template": {"spec": {"nodeSelector": {"disk": "ssd"}}}}}), json!({}));
        let blueprint = Blueprint::new(&set, "hash").unwrap();
        let tainted = |key: &str, effect: &str| json!({"spec": {"taints": [{"key": key, "effect": effect}]}});
        for (changes, fit) in [
            (json!({}), Fit::Wanted),
            (json!({"metadata": {"labels": null}}), Fit::Unwanted),
            (tainted(UNSCHEDULABLE_TAINT, "NoSchedule"), Fit::Wanted),
            (tainted(UNREACHABLE_TAINT, "NoExecute"), Fit::Wanted),
            (tainted("x", "PreferNoSchedule"), Fit::Wanted),
            (tainted("x", "NoSchedule"), Fit::Tolerated),
            (tainted("x", "NoExecute"), Fit::Unwanted),
        ] {
            assert_eq!(blueprint.fit(&view(json!({"metadata": {"labels": {"disk": "ssd"}}}), changes)), fit);
        }
    }
}
