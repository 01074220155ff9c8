//! The rules that filter nodes and score the rest. To add one, write a file and add a row to one or both tables.

mod balanced_allocation;
mod cordon;
mod declared_features;
pub(crate) mod device_claims;
mod exclusive_claims;
mod host_ports;
mod least_allocated;
pub(crate) mod node_affinity;
mod pod_affinity;
mod resources;
mod storage_capacity;
mod taints;
mod topology_spread;
pub(crate) mod volume_binding;
mod volume_limits;
mod volume_zone;

use std::borrow::Cow;
use std::collections::BTreeMap;

use coracle_objects::Pod;

use crate::cluster::{Cluster, NodeInfo, PodInfo};
use crate::framework::{ClusterEvent, FilterFailure, NodeFilter, NodeState, PreFilter, Score};

/// Each filter's name, its function, and the event after which a pod that it rejected is tried again. They run in this
/// order, and a node is reported under the first that rejects it.
const FILTERS: [(&str, PreFilter, Option<ClusterEvent>); 14] = [
    ("cordon", cordon::filter, None),
    ("taints", taints::filter, None),
    ("node-affinity", node_affinity::filter, None),
    ("host-ports", host_ports::filter, Some(ClusterEvent::RoomFreed)),
    ("resources", resources::filter, Some(ClusterEvent::RoomFreed)),
    ("exclusive-claims", exclusive_claims::filter, Some(ClusterEvent::RelatedPodChanged)),
    ("volume-limits", volume_limits::filter, Some(ClusterEvent::RelatedPodChanged)),
    ("volume-binding", volume_binding::filter, Some(ClusterEvent::StorageChanged)),
    ("storage-capacity", storage_capacity::filter, Some(ClusterEvent::StorageChanged)),
    ("volume-zone", volume_zone::filter, Some(ClusterEvent::StorageChanged)),
    ("topology-spread", topology_spread::filter, Some(ClusterEvent::RelatedPodChanged)),
    ("pod-affinity", pod_affinity::filter, Some(ClusterEvent::RelatedPodChanged)),
    ("device-claims", device_claims::filter, Some(ClusterEvent::DevicesChanged)),
    ("declared-features", declared_features::filter, None),
];

/// Each score's name, its function, and its weight.
const SCORES: [(&str, Score, i64); 7] = [
    ("taints", taints::score, 3),
    ("node-affinity", node_affinity::score, 2),
    ("topology-spread", topology_spread::score, 2),
    ("pod-affinity", pod_affinity::score, 2),
    ("device-claims", device_claims::score, 2),
    ("least-allocated", least_allocated::score, 1),
    ("balanced-allocation", balanced_allocation::score, 1),
];

/// The filters, prepared for one pod.
pub(crate) struct Filters<'a> {
    pub(crate) pod_info: &'a PodInfo,
    node_filters: Vec<(NodeFilter<'a>, Option<ClusterEvent>)>,
}

impl<'a> Filters<'a> {
    /// Prepares every filter for a pod. Fails if one of them finds that no node could pass.
    pub(crate) fn prepare(pod_info: &'a PodInfo, cluster: &'a Cluster) -> Result<Self, FilterFailure> {
        let mut node_filters = Vec::new();
        for (_, prepare, event) in FILTERS {
            let node_filter = prepare(pod_info, cluster)
                .map_err(|reason| FilterFailure { event, ..FilterFailure::unresolvable(reason) })?;
            node_filters.extend(node_filter.map(|node_filter| (node_filter, event)));
        }
        Ok(Self { pod_info, node_filters })
    }

    /// Returns why the node is rejected, if it is. The pod must pass with the node's nominated pods of equal or higher
    /// priority, whose room it may not take, and also without them, since they may never arrive.
    pub(crate) fn failure(&self, state: &NodeState) -> Option<FilterFailure> {
        let mut with_nominated = Cow::Borrowed(state);
        for nominated in &state.node_info.nominated_pods {
            if nominated.priority() >= self.pod_info.priority()
                && nominated.pod.metadata.uid != self.pod_info.pod.metadata.uid
            {
                with_nominated.to_mut().add_pod(nominated);
            }
        }
        match with_nominated {
            Cow::Owned(with_nominated) => self.first_failure(&with_nominated).or_else(|| self.first_failure(state)),
            Cow::Borrowed(_) => self.first_failure(state),
        }
    }

    fn first_failure(&self, state: &NodeState) -> Option<FilterFailure> {
        self.node_filters
            .iter()
            .find_map(|(node_filter, event)| Some(FilterFailure { event: *event, ..node_filter(state)? }))
    }
}

/// Runs every filter on every node. Returns for each node the reasons of each rule that rejects it, by the rule's name.
pub(crate) fn all_failures(
    pod_info: &PodInfo,
    cluster: &Cluster,
    node_infos: &[&NodeInfo],
) -> Vec<BTreeMap<String, String>> {
    let mut all = vec![BTreeMap::new(); node_infos.len()];
    for (name, prepare, event) in FILTERS {
        let single_filter = prepare(pod_info, cluster)
            .map(|node_filter| Filters { pod_info, node_filters: Vec::from_iter(node_filter.zip(Some(event))) });
        for (node_info, failures) in node_infos.iter().zip(&mut all) {
            let reasons = match &single_filter {
                Ok(rule) => rule.failure(&NodeState::of(node_info)).map(|failure| failure.reasons.join(", ")),
                Err(reason) => Some(reason.clone()),
            };
            failures.extend(reasons.map(|reasons| (name.to_owned(), reasons)));
        }
    }
    all
}

/// Returns the name of each rule that has a preference, with its weighted score for each of the nodes.
pub(crate) fn weighted_scores(
    pod_info: &PodInfo,
    cluster: &Cluster,
    node_infos: &[&NodeInfo],
) -> impl Iterator<Item = (&'static str, impl Iterator<Item = i64>)> {
    SCORES.into_iter().filter(|_| !node_infos.is_empty()).filter_map(move |(name, score, weight)| {
        Some((name, score(pod_info, cluster, node_infos)?.into_iter().map(move |score| weight * score)))
    })
}

/// Returns the sum of the weighted scores for each of the nodes.
pub(crate) fn total_scores(pod_info: &PodInfo, cluster: &Cluster, node_infos: &[&NodeInfo]) -> Vec<i64> {
    let mut totals = vec![0; node_infos.len()];
    for (_, scores) in weighted_scores(pod_info, cluster, node_infos) {
        totals.iter_mut().zip(scores).for_each(|(total, score)| *total += score);
    }
    totals
}

/// Returns whether the presence of `other` can decide where `pod` may go, apart from the room that it takes.
pub(crate) fn is_affected_by(pod: &Pod, other: &Pod, cluster: &Cluster) -> bool {
    pod_affinity::is_affected_by(pod, other, cluster)
        || topology_spread::is_affected_by(pod, other)
        || volume_limits::is_affected_by(pod, other, &cluster.storage)
        || pod.claims().any(|(claim, _)| exclusive_claims::uses(other, &claim))
}
