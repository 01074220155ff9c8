//! Decides which of a DaemonSet's pods to create or delete next, and computes its status.
//!
//! A node is examined only when it or one of its pods changes. It is then counted, and put in the sets of the nodes on
//! which there is something to do.

use std::collections::{BTreeSet, HashMap};

use coracle_objects::workload::UpdateStrategyType;

use super::node_pods::{NodePods, Plan, Progress, Update};
use super::placement::{NodeFit, target_node};
use super::view::{DaemonSet, Status};
use crate::counts::to_length;
use crate::workload::{OwnedPod, OwnedPods, PodSummary, creation_order, revision_of};

/// Every node, with the DaemonSet's pods on it.
pub(super) struct PodsByNode {
    update: Update,
    nodes: HashMap<String, NodePods>,
    /// The controller sets this once it has added every node.
    pub(super) has_all_nodes: bool,
    /// The nodes for which [`NodePods::manage`] plans something.
    to_manage: BTreeSet<String>,
    /// The nodes for which [`NodePods::roll`] plans something.
    to_roll: BTreeSet<String>,
    waiting: BTreeSet<String>,
    updating: i32,
    counts: Status,
    /// How many pods were made from each revision.
    revisions: HashMap<String, usize>,
}

/// A pod that has finished and is being deleted does not hold its node's place.
fn occupied_node(pod: &OwnedPod) -> Option<&str> {
    target_node(pod).filter(|_| !(pod.is_finished() && pod.metadata.is_deleting()))
}

impl PodsByNode {
    pub(super) fn empty(set: &DaemonSet, hash: &str) -> OwnedPods<Self> {
        let strategy = &set.spec.update_strategy;
        let is_rolling = strategy.r#type == UpdateStrategyType::RollingUpdate;
        let surges = is_rolling && strategy.rolling_update.max_surge.scaled_rounding_up(1) > 0;
        let summary = Self {
            update: Update { hash: hash.to_owned(), is_rolling, surges },
            nodes: HashMap::new(),
            has_all_nodes: false,
            to_manage: BTreeSet::new(),
            to_roll: BTreeSet::new(),
            waiting: BTreeSet::new(),
            updating: 0,
            counts: Status::default(),
            revisions: HashMap::new(),
        };
        OwnedPods::new(summary, set.spec.min_ready_seconds)
    }

    /// Records whether a node should have a pod. `None` means that it does not exist.
    pub(super) fn set_node(&mut self, node: &str, fit: Option<NodeFit>) {
        self.edit(node, |node_pods| node_pods.fit = fit);
    }

    fn edit(&mut self, node: &str, change: impl FnOnce(&mut NodePods)) {
        let mut node_pods =
            self.nodes.remove(node).unwrap_or_else(|| NodePods { node: node.to_owned(), ..NodePods::default() });
        self.count(&node_pods, -1);
        change(&mut node_pods);
        self.count(&node_pods, 1);
        if node_pods.fit.is_some() || !node_pods.pods.is_empty() {
            self.nodes.insert(node.to_owned(), node_pods);
        }
    }

    /// Adds a node to the counts and sets if `step` is 1, and takes it out again if `step` is -1.
    fn count(&mut self, node_pods: &NodePods, step: i32) {
        let mut managed = Plan::default();
        node_pods.manage(&self.update, &mut managed);
        let mut rolled = Plan::default();
        let progress = node_pods.roll(&self.update, &mut rolled);
        for (nodes, belongs) in [
            (&mut self.to_manage, !managed.is_empty()),
            (&mut self.to_roll, !rolled.is_empty()),
            (&mut self.waiting, progress == Progress::Waiting),
        ] {
            match (belongs, step > 0) {
                (true, true) => _ = nodes.insert(node_pods.node.clone()),
                (true, false) => _ = nodes.remove(&node_pods.node),
                (false, _) => {}
            }
        }
        let is_wanted = node_pods.is_wanted();
        let daemon = node_pods.pods.first().filter(|_| is_wanted);
        let counts = &mut self.counts;
        for (count, is_counted) in [
            (&mut self.updating, progress == Progress::Updating),
            (&mut counts.desired_number_scheduled, is_wanted),
            (&mut counts.current_number_scheduled, daemon.is_some()),
            (&mut counts.updated_number_scheduled, daemon.is_some_and(|pod| revision_of(pod) == self.update.hash)),
            (&mut counts.number_misscheduled, node_pods.fit.is_some() && !is_wanted && !node_pods.pods.is_empty()),
            (&mut counts.number_ready, daemon.is_some_and(|pod| pod.is_ready())),
            (&mut counts.number_available, daemon.is_some_and(|pod| pod.is_available)),
            (&mut counts.number_unavailable, is_wanted && daemon.is_none_or(|pod| !pod.is_available)),
        ] {
            *count += step * i32::from(is_counted);
        }
    }

    fn named<'a>(&'a self, nodes: &'a BTreeSet<String>) -> impl Iterator<Item = &'a NodePods> {
        nodes.iter().filter_map(|node| self.nodes.get(node))
    }

    pub(super) fn plan(&self, set: &DaemonSet) -> Plan {
        let mut plan = Plan::default();
        self.named(&self.to_manage).for_each(|node_pods| node_pods.manage(&self.update, &mut plan));
        if plan.delete.is_empty() {
            self.named(&self.to_roll).for_each(|node_pods| _ = node_pods.roll(&self.update, &mut plan));
            let limits = &set.spec.update_strategy.rolling_update;
            let limit = if self.update.surges { &limits.max_surge } else { &limits.max_unavailable };
            let allowed = limit.scaled_rounding_up(self.counts.desired_number_scheduled).max(1) - self.updating;
            let next = self.named(&self.waiting).take(to_length(allowed));
            next.for_each(|node_pods| node_pods.begin_update(&self.update, &mut plan));
        }
        plan
    }

    pub(super) fn status(&self, set: &DaemonSet, collision_count: Option<i32>) -> Status {
        Status { observed_generation: set.metadata.generation, collision_count, ..self.counts.clone() }
    }

    /// Visits the hashes of the revisions that some pod was made from.
    pub(super) fn revisions(&self) -> impl Iterator<Item = &str> {
        self.revisions.keys().map(String::as_str)
    }
}

impl PodSummary for PodsByNode {
    /// The hash stands for the template, which decides which nodes fit.
    fn has_same_settings(&self, other: &Self) -> bool {
        self.update == other.update
    }

    fn add(&mut self, pod: &OwnedPod) {
        *self.revisions.entry(revision_of(pod).to_owned()).or_default() += 1;
        if let Some(node) = occupied_node(pod) {
            self.edit(node, |node_pods| {
                node_pods.pods.push(pod.clone());
                node_pods.pods.sort_by_key(|pod| (pod.node().is_none(), creation_order(&pod.metadata)));
            });
        }
    }

    fn remove(&mut self, pod: &OwnedPod) {
        self.revisions.entry(revision_of(pod).to_owned()).and_modify(|count| *count -= 1);
        self.revisions.retain(|_, count| *count > 0);
        if let Some(node) = occupied_node(pod) {
            self.edit(node, |node_pods| node_pods.pods.retain(|each| each.metadata.name != pod.metadata.name));
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use coracle_objects::Pod;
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

    fn by_node(set: &DaemonSet, fits: [Option<NodeFit>; 3], states: [&str; 3]) -> PodsByNode {
        let mut by_node = PodsByNode::empty(set, "new").with(&pods(states), at(1)).summary;
        ["a", "b", "c"].into_iter().zip(fits).for_each(|(node, fit)| by_node.set_node(node, fit));
        by_node
    }

    #[test]
    fn only_the_first_pod_of_a_wanted_node_counts_as_its_daemon() {
        let set = view(json!({}), json!({}));
        let fits = [NodeFit::Wanted, NodeFit::Wanted, NodeFit::Tolerated].map(Some);
        let expected = Status {
            desired_number_scheduled: 2,
            current_number_scheduled: 1,
            number_misscheduled: 1,
            number_ready: 1,
            number_available: 1,
            number_unavailable: 1,
            ..Status::default()
        };
        assert_eq!(by_node(&set, fits, ["On", "", "N"]).status(&set, None), expected);
    }

    #[test]
    fn after_any_changes_the_plan_and_the_status_are_those_of_a_fresh_start() {
        let mut random = fastrand::Rng::with_seed(1);
        for limits in [json!({"maxUnavailable": 2}), json!({"maxSurge": 2})] {
            let set = view(json!({"spec": {"updateStrategy": {"rollingUpdate": limits}}}), json!({}));
            let mut tracked = PodsByNode::empty(&set, "new");
            let mut fits = [None; 3];
            let mut states = [""; 3];
            for _ in 0..1000 {
                let position = random.usize(..3);
                let node = ["a", "b", "c"][position];
                if random.u8(..4) == 0 {
                    let choices = [None, Some(NodeFit::Wanted), Some(NodeFit::Tolerated), Some(NodeFit::Unwanted)];
                    fits[position] = random.choice(choices).unwrap();
                    tracked.summary.set_node(node, fits[position]);
                } else {
                    states[position] = random.choice(["", "N", "n", "O", "o", "t", "On", "ON", "tn"]).unwrap();
                    let pods = pods(states);
                    for name in [format!("{node}1"), format!("{node}0")] {
                        tracked.set(&name, pods.iter().find(|pod| pod.metadata.name == name).cloned(), at(1));
                    }
                }
                let fresh = by_node(&set, fits, states);
                assert_eq!(tracked.summary.plan(&set), fresh.plan(&set));
                assert_eq!(tracked.summary.status(&set, None), fresh.status(&set, None));
                assert_eq!(tracked.summary.revisions, fresh.revisions);
            }
        }
    }

    #[test]
    fn every_node_gets_one_pod_and_updates_keep_their_bounds() {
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
            let plan = by_node(&set, [Some(NodeFit::Wanted); 3], states).plan(&set);
            assert_eq!(
                [plan.create.join(" "), names(&plan.delete).join(" ")],
                [create, delete],
                "{strategy} {states:?}"
            );
        }
    }
}
