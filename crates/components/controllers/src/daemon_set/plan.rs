//! Decides which of a DaemonSet's pods to create or delete next, and computes its status.

use std::collections::HashMap;
use std::sync::Arc;

use coracle_api::Time;
use coracle_objects::workload::UpdateStrategyType;
use coracle_objects::{Node, Pod};

use super::placement::{DaemonPodTemplate, NodeFit, target_node};
use super::view::{DaemonSet, Status};
use crate::availability::Availability;
use crate::counts::{count, to_length};
use crate::workload::{creation_order, revision_of};

#[derive(Default)]
pub(super) struct Plan {
    /// The nodes that get a pod.
    pub(super) create: Vec<String>,
    pub(super) delete: Vec<Arc<Pod>>,
    /// The pods that have finished, with their nodes. They are deleted so that they can be replaced.
    pub(super) finished: Vec<(String, Arc<Pod>)>,
}

struct NodePods<'a> {
    node: &'a str,
    fit: NodeFit,
    /// The pods on the node or meant for it. Bound pods come first, and then older ones.
    pods: Vec<&'a Arc<Pod>>,
}

/// Every node, with the DaemonSet's pods on it.
pub(super) struct PodsByNode<'a> {
    set: &'a DaemonSet,
    hash: &'a str,
    nodes: Vec<NodePods<'a>>,
    /// Pods that wait for a node which no longer exists.
    on_deleted_nodes: Vec<Arc<Pod>>,
    pub(super) availability: Availability,
}

impl<'a> PodsByNode<'a> {
    pub(super) fn new(
        set: &'a DaemonSet,
        pod_template: &'a DaemonPodTemplate,
        nodes: &'a [Arc<Node>],
        pods: &'a [Arc<Pod>],
        now: Time,
    ) -> Self {
        let mut by_node = HashMap::<&str, Vec<&Arc<Pod>>>::new();
        for pod in pods.iter().filter(|pod| !(pod.is_finished() && pod.metadata.is_deleting())) {
            target_node(pod).into_iter().for_each(|node| by_node.entry(node).or_default().push(pod));
        }
        let mut all_node_pods = Vec::new();
        for node in nodes {
            let mut pods = by_node.remove(&*node.metadata.name).unwrap_or_default();
            pods.sort_by_key(|pod| (pod.node().is_none(), creation_order(&pod.metadata)));
            all_node_pods.push(NodePods { node: &node.metadata.name, fit: pod_template.fit(node), pods });
        }
        let on_deleted_nodes = by_node
            .into_values()
            .flatten()
            .filter(|pod| pod.node().is_none() && !pod.metadata.is_deleting())
            .cloned()
            .collect();
        let availability = Availability { min_ready_seconds: set.spec.min_ready_seconds, now };
        Self { set, hash: &pod_template.hash, nodes: all_node_pods, on_deleted_nodes, availability }
    }

    fn wanted(&self) -> impl Iterator<Item = &NodePods<'a>> {
        self.nodes.iter().filter(|node_pods| node_pods.fit == NodeFit::Wanted)
    }

    fn is_rolling_update(&self) -> bool {
        self.set.spec.update_strategy.r#type == UpdateStrategyType::RollingUpdate
    }

    /// Returns how many nodes may have an old and a new pod at once.
    fn surge(&self) -> usize {
        let surge = &self.set.spec.update_strategy.rolling_update.max_surge;
        if self.is_rolling_update() { to_length(surge.scaled_rounding_up(count(self.wanted()).max(1))) } else { 0 }
    }

    /// Returns the node's first active pod of an old revision, and its first of the new one.
    fn old_and_new(&self, node_pods: &NodePods<'a>) -> [Option<&'a Arc<Pod>>; 2] {
        [false, true].map(|is_new| {
            node_pods.pods.iter().copied().find(|pod| pod.is_active() && (revision_of(pod) == self.hash) == is_new)
        })
    }

    pub(super) fn plan(&self) -> Plan {
        let surge = self.surge();
        let mut plan = Plan { delete: self.on_deleted_nodes.clone(), ..Plan::default() };
        self.nodes.iter().for_each(|node_pods| self.manage_node(node_pods, surge > 0, &mut plan));
        if self.is_rolling_update() && plan.delete.is_empty() {
            if surge > 0 { self.roll_with_surge(surge, &mut plan) } else { self.roll_without_surge(&mut plan) }
        }
        plan
    }

    /// Brings a node to one pod, or to two while a new one starts beside an old one.
    fn manage_node(&self, node_pods: &NodePods<'a>, surges: bool, plan: &mut Plan) {
        let first = node_pods.pods.iter().copied().find(|pod| pod.is_active());
        let kept = match self.old_and_new(node_pods) {
            _ if node_pods.fit == NodeFit::Unwanted => [None, None],
            [Some(old), Some(new)] if surges => {
                [Some(old).filter(|old| old.is_ready() && !self.availability.is_available(new)), Some(new)]
            }
            _ => [first, None],
        };
        for pod in node_pods.pods.iter().copied().filter(|pod| !pod.metadata.is_deleting()) {
            if pod.is_finished() && node_pods.fit != NodeFit::Unwanted {
                plan.finished.push((node_pods.node.to_owned(), pod.clone()));
            } else if !kept.iter().flatten().any(|kept| Arc::ptr_eq(kept, pod)) {
                plan.delete.push(pod.clone());
            }
        }
        // Without a surge, a terminating pod must be gone before its replacement is created.
        if node_pods.fit == NodeFit::Wanted && node_pods.pods.iter().all(|pod| surges && pod.metadata.is_deleting()) {
            plan.create.push(node_pods.node.to_owned());
        }
    }

    fn roll_without_surge(&self, plan: &mut Plan) {
        let allowed =
            self.set.spec.update_strategy.rolling_update.max_unavailable.scaled_rounding_up(count(self.wanted()));
        let mut budget = to_length(allowed).max(1);
        let mut candidates = Vec::new();
        for node_pods in
            self.nodes.iter().filter(|node_pods| node_pods.fit == NodeFit::Wanted || !node_pods.pods.is_empty())
        {
            match self.old_and_new(node_pods) {
                [None, Some(new)] if self.availability.is_available(new) => {}
                [Some(old), None] if self.availability.is_available(old) => candidates.push(old.clone()),
                [old, _] => {
                    plan.delete.extend(old.cloned());
                    budget = budget.saturating_sub(1);
                }
            }
        }
        plan.delete.extend(candidates.into_iter().take(budget));
    }

    fn roll_with_surge(&self, mut budget: usize, plan: &mut Plan) {
        let mut candidates = Vec::new();
        for node_pods in &self.nodes {
            match self.old_and_new(node_pods) {
                [None, _] => {}
                [Some(_), Some(_)] => budget = budget.saturating_sub(1),
                [Some(old), None] if node_pods.fit != NodeFit::Wanted => plan.delete.push(old.clone()),
                // A new pod has failed here, and will be replaced after its back-off.
                [Some(_), None] if node_pods.pods.iter().any(|pod| pod.is_finished()) => {
                    budget = budget.saturating_sub(1)
                }
                [Some(old), None] if self.availability.is_available(old) => candidates.push(node_pods.node.to_owned()),
                [Some(_), None] => plan.create.push(node_pods.node.to_owned()),
            }
        }
        plan.create.extend(candidates.into_iter().take(budget));
    }

    pub(super) fn status(&self) -> Status {
        let daemons = || self.wanted().filter_map(|node_pods| node_pods.pods.first());
        let desired = count(self.wanted());
        let available = count(daemons().filter(|pod| self.availability.is_available(pod)));
        Status {
            observed_generation: self.set.metadata.generation,
            desired_number_scheduled: desired,
            current_number_scheduled: count(daemons()),
            updated_number_scheduled: count(daemons().filter(|pod| revision_of(pod) == self.hash)),
            number_misscheduled: count(
                self.nodes.iter().filter(|node_pods| node_pods.fit != NodeFit::Wanted && !node_pods.pods.is_empty()),
            ),
            number_ready: count(daemons().filter(|pod| pod.is_ready())),
            number_available: available,
            number_unavailable: desired - available,
            collision_count: self.set.status.collision_count,
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::fixtures::{at, names, pod, view};
    use crate::workload::REVISION_LABEL;

    /// For nodes `a`, `b` and `c`, a letter for each pod: new or old and ready (`N`, `O`) or not (`n`, `o`), or terminating.
    fn pods(states: [&str; 3]) -> Vec<Arc<Pod>> {
        let on_node = |(node, states): (&'static str, &str)| {
            let make = |(position, state): (usize, char)| {
                let pod = pod(&format!("{node}{position}"))
                    .on(node)
                    .label(REVISION_LABEL, if "Nn".contains(state) { "new" } else { "old" });
                let pod = if state.is_uppercase() { pod.ready(0) } else { pod };
                if state == 't' { pod.deleting().build() } else { pod.build() }
            };
            states.chars().enumerate().map(make).collect::<Vec<_>>()
        };
        ["a", "b", "c"].into_iter().zip(states).flat_map(on_node).collect()
    }

    #[test]
    fn every_node_gets_one_pod_and_updates_keep_their_bounds() {
        let nodes = ["a", "b", "c"].map(|name| Arc::new(view(json!({"metadata": {"name": name}}), json!({}))));
        let one = json!({"rollingUpdate": {"maxUnavailable": 1}});
        let surge = json!({"rollingUpdate": {"maxSurge": 1}});
        for (strategy, states, create, delete) in [
            (&one, ["", "N", ""], "a c", ""),
            (&one, ["Nn", "N", "N"], "", "a1"),
            (&one, ["O", "O", "O"], "", "a0"),
            (&one, ["t", "O", "O"], "", ""),
            (&one, ["n", "O", "O"], "", ""),
            (&one, ["O", "o", "o"], "", "b0 c0"),
            (&json!({"rollingUpdate": {"maxUnavailable": "50%"}}), ["O", "O", "O"], "", "a0 b0"),
            (&json!({"type": "OnDelete"}), ["O", "O", ""], "c", ""),
            (&surge, ["O", "O", "O"], "a", ""),
            (&surge, ["On", "O", "O"], "", ""),
            (&surge, ["ON", "O", "O"], "", "a0"),
            (&surge, ["On", "o", "t"], "c b", ""),
        ] {
            let set = view(json!({"spec": {"updateStrategy": strategy}}), json!({}));
            let plan =
                PodsByNode::new(&set, &DaemonPodTemplate::new(&set, "new").unwrap(), &nodes, &pods(states), at(1))
                    .plan();
            assert_eq!(
                [plan.create.join(" "), names(&plan.delete).join(" ")],
                [create, delete],
                "{strategy} {states:?}"
            );
        }
    }
}
