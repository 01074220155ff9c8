//! The scheduling algorithm: finds the best node for one pod, or the reasons why none fits.

use std::collections::BTreeSet;

use coracle_objects::View;

use crate::cluster::{ClaimWrite, Cluster, NodeInfo, PodInfo};
use crate::diagnosis::{Diagnosis, none_available};
use crate::framework::{ClusterEvent, FailureCode, FilterFailure, FilterSet, NodeState};
use crate::preemption::{self, Preemption};
use crate::rules::{self, Filters, device_claims, node_affinity};

/// A cluster with up to this many nodes is always searched whole.
const MIN_FEASIBLE_NODES: usize = 100;

/// Why no node fits a pod, and what preemption can do about it.
pub(crate) struct FitError {
    pub(crate) message: String,
    /// The events after which the pod should be tried again.
    pub(crate) events: BTreeSet<ClusterEvent>,
    pub(crate) rejected_by: FilterSet,
    pub(crate) preemption: Preemption,
    /// The reason in the pod's condition.
    pub(crate) reason: &'static str,
    /// A write that frees one of the pod's claims to be allocated elsewhere.
    pub(crate) deallocation: Option<ClaimWrite>,
}

impl FitError {
    fn unresolvable(message: String, event: Option<ClusterEvent>) -> Box<Self> {
        let events = BTreeSet::from_iter(event);
        Box::new(Self {
            message,
            events,
            rejected_by: FilterSet::default(),
            preemption: Preemption::NotHelpful,
            reason: "Unschedulable",
            deallocation: None,
        })
    }
}

/// Returns how many feasible nodes end the search: from half of a small cluster down to a twentieth of a large one.
/// This is the default of `percentageOfNodesToScore` in Kubernetes.
fn feasible_nodes_to_find(nodes: usize) -> usize {
    let percent = 50_usize.saturating_sub(nodes / 125).max(5);
    (nodes * percent / 100).max(MIN_FEASIBLE_NODES)
}

/// Chooses a node for a pod. The search starts at `cursor` and moves it on, so that every node is considered in turn.
pub(crate) fn select_node<'a>(
    pod_info: &'a PodInfo,
    cluster: &'a Cluster,
    cursor: &mut usize,
) -> Result<&'a NodeInfo, Box<FitError>> {
    let nodes = cluster.node_count();
    if nodes == 0 {
        return Err(FitError::unresolvable("no nodes available to schedule pods".to_owned(), None));
    }
    let filters = Filters::prepare(pod_info, cluster)
        .map_err(|failure| FitError::unresolvable(none_available(cluster, failure.reasons.concat()), failure.event))?;
    let nominated = cluster.nomination(&pod_info.pod.key()).filter(|node_info| node_info.exists);
    if let Some(node_info) = nominated.filter(|node_info| filters.failure(&NodeState::of(node_info)).is_none()) {
        return Ok(node_info);
    }

    let node_infos: Box<dyn Iterator<Item = &NodeInfo>> = match node_affinity::named_nodes(&pod_info.pod) {
        Some(names) => Box::new(names.into_iter().filter_map(|name| cluster.named(name))),
        None => Box::new(cluster.nodes_from(*cursor)),
    };
    let limit = feasible_nodes_to_find(nodes);
    let mut feasible = Vec::with_capacity(limit.min(nodes));
    let mut rejected = Vec::new();
    for node_info in node_infos {
        match filters.failure(&NodeState::of(node_info)) {
            Some(failure) if failure.code == FailureCode::Error => {
                let error = FitError::unresolvable(failure.reasons.concat(), failure.event);
                return Err(Box::new(FitError { reason: "SchedulerError", ..*error }));
            }
            Some(failure) => rejected.push((node_info, failure)),
            None => feasible.push(node_info),
        }
        if feasible.len() == limit {
            break;
        }
    }
    *cursor = (*cursor + feasible.len() + rejected.len()) % nodes;
    best_node(pod_info, cluster, &feasible).ok_or_else(|| {
        let mut diagnosis = Diagnosis::default();
        rejected.iter().for_each(|(_, failure)| diagnosis.add(failure));
        diagnosis.count(node_affinity::MISMATCH, nodes - rejected.len());
        let mut message = none_available(cluster, &diagnosis);
        let (preemption, why_not) = preemption::plan_preemption(&filters, cluster, &rejected, &mut diagnosis.events);
        message.extend(why_not.map(|why| format!(" preemption: {why}")));
        let deallocation = device_claims::deallocation(&pod_info.pod, &rejected, &cluster.devices);
        let Diagnosis { events, filters: rejected_by, .. } = diagnosis;
        Box::new(FitError { message, events, rejected_by, preemption, reason: "Unschedulable", deallocation })
    })
}

/// Checks whether a node that has changed after generation `since` could take the pod, if need be by preemption. If none
/// could, it returns the events after which one might.
pub(crate) fn check_changed_nodes(
    filters: Result<Filters, FilterFailure>,
    cluster: &Cluster,
    since: u64,
) -> Result<(), BTreeSet<ClusterEvent>> {
    let filters = filters.map_err(|failure| BTreeSet::from_iter(failure.event))?;
    let mut events = BTreeSet::new();
    for node_info in cluster.nodes_changed_after(since) {
        let mut state = NodeState::of(node_info);
        let Some(failure) = filters.failure(&state).filter(|it| it.code != FailureCode::Error) else { return Ok(()) };
        events.extend(failure.event);
        let lower = node_info.pods_below_priority(filters.pod_info.priority());
        if failure.code == FailureCode::Unschedulable && !lower.is_empty() {
            lower.iter().for_each(|pod_info| state.remove_pod(pod_info));
            let Some(failure) = filters.failure(&state) else { return Ok(()) };
            events.extend(failure.event);
        }
    }
    Err(events)
}

/// Returns the node with the highest score. A tie goes to the node with the fewest pods, and then to the first by name.
fn best_node<'a>(pod_info: &PodInfo, cluster: &Cluster, node_infos: &[&'a NodeInfo]) -> Option<&'a NodeInfo> {
    if node_infos.len() < 2 {
        return node_infos.first().copied();
    }
    let scores = rules::total_scores(pod_info, cluster, node_infos);
    let highest = scores.iter().copied().max()?;
    let best = node_infos.iter().zip(scores).filter(|(_, score)| *score == highest).map(|(node_info, _)| *node_info);
    best.min_by_key(|node_info| (node_info.usage.amounts.pods, node_info.name()))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::{TestCluster, node, pod};

    #[test]
    fn the_search_stops_sooner_in_a_larger_cluster() {
        assert_eq!([3, 200, 1000, 5000, 20_000].map(feasible_nodes_to_find), [100, 100, 420, 500, 1000]);
    }

    #[test]
    fn pods_spread_over_equal_nodes_even_past_the_cut_off() {
        let TestCluster(mut cluster) = TestCluster::of((0..300).map(|n| node(&n.to_string())), []);
        let mut cursor = 0;
        for n in 0..300 {
            let pod_info = pod(&n.to_string()).cpu("1m").pod_info();
            let chosen = select_node(&pod_info, &cluster, &mut cursor).ok().unwrap().name().to_owned();
            cluster.place(pod_info, &chosen);
        }
        assert!(cluster.nodes_from(0).all(|node_info| node_info.usage.amounts.pods <= 2));
    }

    #[test]
    fn the_message_counts_each_node_under_the_first_filter_that_rejects_it() {
        let nodes = [node("a").taint("x", "NoSchedule"), node("b"), node("c")];
        let TestCluster(cluster) =
            TestCluster::of(nodes, [pod("1").requests("4", "8Gi").on("b"), pod("2").cpu("4").on("c")]);
        assert_eq!(
            select_node(&pod("p").requests("1", "1Gi").pod_info(), &cluster, &mut 0).err().unwrap().message,
            "0/3 nodes are available: 1 Insufficient memory, 1 node(s) had untolerated taint(s), 2 Insufficient cpu. \
             preemption: 0/3 nodes are available: 1 Preemption is not helpful for scheduling, \
             2 No preemption victims found for incoming pod."
        );
    }
}
