//! Decides on which nodes a DaemonSet should run, and builds its pod for one of them.

use coracle_api::{Result, Status};
use coracle_objects::node::{Effect, NOT_READY_TAINT, UNREACHABLE_TAINT, UNSCHEDULABLE_TAINT};
use coracle_objects::pod::PodSpec;
use coracle_objects::{Node, Pod};
use coracle_placement::{matches_node, untolerated_taint};
use serde::Deserialize;
use serde_json::{Value, json};

use super::view::DaemonSet;
use crate::template;
use crate::workload::REVISION_LABEL;

const NODE_NAME: &str = "metadata.name";
/// Every daemon pod tolerates these taints, so that it runs on a node that is unhealthy or cordoned.
const TOLERATED: [(&str, Effect); 6] = [
    (NOT_READY_TAINT, Effect::NoExecute),
    (UNREACHABLE_TAINT, Effect::NoExecute),
    ("node.kubernetes.io/disk-pressure", Effect::NoSchedule),
    ("node.kubernetes.io/memory-pressure", Effect::NoSchedule),
    ("node.kubernetes.io/pid-pressure", Effect::NoSchedule),
    (UNSCHEDULABLE_TAINT, Effect::NoSchedule),
];
const TOLERATED_ON_HOST_NETWORK: (&str, Effect) = ("node.kubernetes.io/network-unavailable", Effect::NoSchedule);

/// Whether a node should have one of the DaemonSet's pods.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum NodeFit {
    Wanted,
    /// A pod that is there may stay, but none is added.
    Tolerated,
    Unwanted,
}

/// A DaemonSet's pod with its labels and tolerations, not yet tied to a node.
pub(super) struct DaemonPodTemplate {
    pod: Value,
    spec: PodSpec,
}

impl DaemonPodTemplate {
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
        Ok(Self { pod, spec })
    }

    pub(super) fn fit(&self, node: &Node) -> NodeFit {
        let has_untolerated =
            |effect| untolerated_taint(&self.spec.tolerations, &node.spec.taints, &[effect]).is_some();
        let is_elsewhere = !self.spec.node_name.is_empty() && self.spec.node_name != node.metadata.name;
        if is_elsewhere || !matches_node(&self.spec, node) || has_untolerated(Effect::NoExecute) {
            NodeFit::Unwanted
        } else if has_untolerated(Effect::NoSchedule) {
            NodeFit::Tolerated
        } else {
            NodeFit::Wanted
        }
    }

    /// Returns the pod for one node. The scheduler still binds it, but its node affinity leaves only this node.
    pub(super) fn pod_for(&self, node: &str) -> Value {
        let mut pod = self.pod.clone();
        *template::field(
            &mut pod,
            &["spec", "affinity", "nodeAffinity", "requiredDuringSchedulingIgnoredDuringExecution"],
        ) = json!({"nodeSelectorTerms": [{"matchFields": [{"key": NODE_NAME, "operator": "In", "values": [node]}]}]});
        pod
    }
}

/// Returns the node that a daemon pod is bound to, or is meant for.
pub(super) fn target_node(pod: &Pod) -> Option<&str> {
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
    use crate::fixtures::view;

    #[test]
    fn labels_and_taints_decide_where_a_daemon_belongs() {
        let set = view(json!({"spec": {"template": {"spec": {"nodeSelector": {"disk": "ssd"}}}}}), json!({}));
        let pod_template = DaemonPodTemplate::new(&set, "hash").unwrap();
        let tainted = |key: &str, effect: &str| json!({"spec": {"taints": [{"key": key, "effect": effect}]}});
        for (changes, fit) in [
            (json!({}), NodeFit::Wanted),
            (json!({"metadata": {"labels": null}}), NodeFit::Unwanted),
            (tainted(UNSCHEDULABLE_TAINT, "NoSchedule"), NodeFit::Wanted),
            (tainted(UNREACHABLE_TAINT, "NoExecute"), NodeFit::Wanted),
            (tainted("x", "PreferNoSchedule"), NodeFit::Wanted),
            (tainted("x", "NoSchedule"), NodeFit::Tolerated),
            (tainted("x", "NoExecute"), NodeFit::Unwanted),
        ] {
            assert_eq!(pod_template.fit(&view(json!({"metadata": {"labels": {"disk": "ssd"}}}), changes)), fit);
        }
    }
}
