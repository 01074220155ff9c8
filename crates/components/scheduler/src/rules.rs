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
use std::ops::Range;

use coracle_objects::Pod;

use crate::cluster::{
    Cluster, IndexKey, NodeInfo, PodInfo, keys_of_affinity_terms, keys_of_pod, keys_of_selector, stable_hash,
};
use crate::framework::{ClusterEvent, FilterFailure, FilterSet, NodeFilter, NodeState, PreFilter, Score};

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

/// This many filters at the start of [`FILTERS`] read only the node and the fields of the queue's `GroupKey`.
const BASIC_FILTERS: usize = 5;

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
    /// Each with its position in [`FILTERS`].
    node_filters: Vec<(NodeFilter<'a>, u8)>,
}

impl<'a> Filters<'a> {
    /// Prepares every filter for a pod. Fails if one of them finds that no node could pass.
    pub(crate) fn prepare(pod_info: &'a PodInfo, cluster: &'a Cluster) -> Result<Self, FilterFailure> {
        Self::prepare_some(0..FILTERS.len(), pod_info, cluster)
    }

    /// Prepares the filters that give the same answers for all the pods of a group in the queue.
    pub(crate) fn prepare_basic(pod_info: &'a PodInfo, cluster: &'a Cluster) -> Result<Self, FilterFailure> {
        Self::prepare_some(0..BASIC_FILTERS, pod_info, cluster)
    }

    fn prepare_some(
        positions: Range<usize>,
        pod_info: &'a PodInfo,
        cluster: &'a Cluster,
    ) -> Result<Self, FilterFailure> {
        let mut node_filters = Vec::new();
        for position in positions {
            let (_, prepare, event) = FILTERS[position];
            let filter = position as u8;
            let node_filter = prepare(pod_info, cluster).map_err(|reason| FilterFailure {
                event,
                filter,
                ..FilterFailure::unresolvable(reason)
            })?;
            node_filters.extend(node_filter.map(|node_filter| (node_filter, filter)));
        }
        Ok(Self { pod_info, node_filters })
    }

    /// Returns why the node is rejected, if it is. The pod must pass with the node's nominated pods of equal or higher
    /// priority, whose room it may not take, and also without them, since they may never arrive.
    pub(crate) fn failure(&self, state: &NodeState) -> Option<FilterFailure> {
        if state.node_info.nominated_pods.is_empty() {
            return self.first_failure(state);
        }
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
        self.node_filters.iter().find_map(|&(ref node_filter, filter)| {
            let failure = node_filter(state)?;
            Some(FilterFailure { event: FILTERS[usize::from(filter)].2, filter, ..failure })
        })
    }
}

/// Returns whether Kubernetes would try a pod again because this node has changed. It does if one of the filters that
/// rejected the pod may accept the node, or if no filter was asked.
pub(crate) fn any_may_accept(rejected_by: FilterSet, pod_info: &PodInfo, cluster: &Cluster, node: &NodeInfo) -> bool {
    let may_accept = |position: usize| {
        position >= BASIC_FILTERS
            || Filters::prepare_some(position..position + 1, pod_info, cluster)
                .is_ok_and(|filter| filter.failure(&NodeState::of(node)).is_none())
    };
    rejected_by == FilterSet::default() || rejected_by.positions().any(may_accept)
}

/// Runs every filter on every node. Returns for each node the reasons of each rule that rejects it, by the rule's name.
pub(crate) fn all_failures(
    pod_info: &PodInfo,
    cluster: &Cluster,
    node_infos: &[&NodeInfo],
) -> Vec<BTreeMap<String, String>> {
    let mut all = vec![BTreeMap::new(); node_infos.len()];
    for (position, (name, ..)) in FILTERS.into_iter().enumerate() {
        let single_filter = Filters::prepare_some(position..position + 1, pod_info, cluster);
        for (node_info, failures) in node_infos.iter().zip(&mut all) {
            let reasons = match &single_filter {
                Ok(rule) => rule.failure(&NodeState::of(node_info)).map(|failure| failure.reasons.join(", ")),
                Err(failure) => Some(failure.reasons.concat()),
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

/// The roles in which a pod can be the subject of [`ClusterEvent::RelatedPodChanged`].
#[derive(Hash)]
enum Relation {
    /// The other pod has this key, and a term of the waiting pod selects it.
    Selected(IndexKey),
    /// The waiting pod has this key, and a term of the other pod selects it.
    Selecting(IndexKey),
    BothHaveClaims,
}

/// Returns what an event must be about to help this pod: the hashes of its claims' keys, or some of the
/// [`subjects_of_pod`] of every pod that it [`is_affected_by`].
pub(crate) fn awaited_subjects(pod: &Pod, event: ClusterEvent) -> Vec<IndexKey> {
    match event {
        ClusterEvent::StorageChanged => pod.claims().map(|(claim, _)| stable_hash(claim)).collect(),
        ClusterEvent::DevicesChanged => {
            let claims = pod.resource_claims().filter_map(|(_, claim)| claim);
            claims.chain(pod.extended_resource_claim()).map(stable_hash).collect()
        }
        ClusterEvent::RelatedPodChanged => {
            let spread = pod.spec.topology_spread_constraints.iter().flat_map(|each| &each.label_selector);
            let selected = spread.flat_map(keys_of_selector).chain(keys_of_affinity_terms(pod));
            relations(pod, selected, keys_of_pod(pod))
        }
        ClusterEvent::RoomFreed | ClusterEvent::NodeChanged | ClusterEvent::TopologyChanged => Vec::new(),
    }
}

/// Returns what [`ClusterEvent::RelatedPodChanged`] is about when this pod comes or goes.
pub(crate) fn subjects_of_pod(other: &Pod) -> Vec<IndexKey> {
    relations(other, keys_of_pod(other).into_iter(), keys_of_affinity_terms(other))
}

fn relations(pod: &Pod, selected: impl Iterator<Item = IndexKey>, selecting: Vec<IndexKey>) -> Vec<IndexKey> {
    let claims = pod.claims().next().map(|_| Relation::BothHaveClaims);
    let labels = selected.map(Relation::Selected).chain(selecting.into_iter().map(Relation::Selecting));
    labels.chain(claims).map(stable_hash).collect()
}

/// Returns the change of one node that can make another fit a pod which waits for a related pod.
pub(crate) fn topology_event(pod: &Pod) -> ClusterEvent {
    if topology_spread::counts_every_node(pod) { ClusterEvent::NodeChanged } else { ClusterEvent::TopologyChanged }
}
