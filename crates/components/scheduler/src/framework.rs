//! The types in which scheduling rules are written.
//!
//! A filter is prepared once for each pod, like a PreFilter plugin in Kubernetes, and then asked about each node. A
//! score function ranks the nodes that pass every filter.

use std::borrow::Cow;

use coracle_objects::Pod;
use coracle_placement::{InsufficientResource, Usage};

use crate::cluster::{Cluster, Devices, NodeInfo, PodInfo};

/// A kind of change after which a pod that a filter rejected may fit.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum ClusterEvent {
    /// A pod has left a node or shrunk, or a nomination was cleared.
    RoomFreed,
    /// A pod that affects the rejected one, by affinity, spreading or a shared claim, has come, gone or changed.
    RelatedPodChanged,
    /// A claim, a volume, a storage class or a storage capacity has changed.
    StorageChanged,
    /// A ResourceClaim, a DeviceClass or a ResourceSlice has changed.
    DevicesChanged,
    /// A node has come or gone, or something that a rule reads of it has changed.
    NodeChanged,
    /// A node has left a topology domain, or has brought pods into one. That can make other nodes fit.
    TopologyChanged,
}

/// A set of filters, each by its position in the table of filters.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct FilterSet(u32);

impl FilterSet {
    pub(crate) fn insert(&mut self, position: u8) {
        self.0 |= 1 << position;
    }

    pub(crate) fn positions(self) -> impl Iterator<Item = usize> {
        (0..u32::BITS as usize).filter(move |position| self.0 & (1 << position) != 0)
    }
}

/// Prepares a rule for one pod.
pub(crate) type PreFilter = for<'a> fn(&'a PodInfo, &'a Cluster) -> PreFilterResult<'a>;
/// The prepared filter, `None` if the rule has nothing to check for this pod, or an error if no node could pass.
pub(crate) type PreFilterResult<'a> = Result<Option<NodeFilter<'a>>, String>;
/// Returns why a node is rejected, or `None` if it passes.
pub(crate) type NodeFilter<'a> = Box<dyn Fn(&NodeState) -> Option<FilterFailure> + 'a>;
/// Returns a score from 0 to [`MAX_SCORE`] for each of the nodes, or `None` if the rule prefers none of them.
pub(crate) type Score = fn(&PodInfo, &Cluster, &[&NodeInfo]) -> Option<Vec<i64>>;

pub(crate) const MAX_SCORE: i64 = 100;

/// Says whether preemption could make a rejected node fit.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum FailureCode {
    /// Removing pods from the node might help.
    Unschedulable,
    /// The node would be rejected even if it were empty.
    UnschedulableAndUnresolvable,
    /// The filter could not decide, which ends the attempt even if other nodes fit.
    Error,
}

/// Why a filter rejected a node.
#[derive(Debug)]
pub(crate) struct FilterFailure {
    pub(crate) code: FailureCode,
    pub(crate) reasons: Vec<Cow<'static, str>>,
    /// The change after which the pod is worth another attempt. It is filled in from the table of filters.
    pub(crate) event: Option<ClusterEvent>,
    /// The filter's position in that table.
    pub(crate) filter: u8,
}

impl FilterFailure {
    pub(crate) fn new(code: FailureCode, reasons: Vec<Cow<'static, str>>) -> Self {
        Self { code, reasons, event: None, filter: 0 }
    }

    pub(crate) fn unschedulable(reason: &'static str) -> Self {
        Self::new(FailureCode::Unschedulable, vec![reason.into()])
    }

    pub(crate) fn unresolvable(reason: impl Into<Cow<'static, str>>) -> Self {
        Self::new(FailureCode::UnschedulableAndUnresolvable, vec![reason.into()])
    }
}

/// A node as a filter sees it: with nominated pods added, or with preemption's victims removed.
#[derive(Clone)]
pub(crate) struct NodeState<'a> {
    pub(crate) node_info: &'a NodeInfo,
    pub(crate) usage: Cow<'a, Usage>,
    pub(crate) added_pods: Vec<&'a PodInfo>,
    pub(crate) removed_pods: Vec<&'a PodInfo>,
}

impl<'a> NodeState<'a> {
    pub(crate) fn of(node_info: &'a NodeInfo) -> Self {
        Self { node_info, usage: Cow::Borrowed(&node_info.usage), added_pods: Vec::new(), removed_pods: Vec::new() }
    }

    pub(crate) fn add_pod(&mut self, pod_info: &'a PodInfo) {
        *self.usage.to_mut() += &pod_info.usage;
        self.added_pods.push(pod_info);
    }

    pub(crate) fn remove_pod(&mut self, pod_info: &'a PodInfo) {
        *self.usage.to_mut() -= &pod_info.usage;
        self.removed_pods.push(pod_info);
    }

    /// Undoes [`Self::remove_pod`].
    pub(crate) fn restore_pod(&mut self, pod_info: &'a PodInfo) {
        *self.usage.to_mut() += &pod_info.usage;
        self.removed_pods.retain(|each| !std::ptr::eq(*each, pod_info));
    }

    /// Returns the resources that the node lacks for the pod. One that a DeviceClass provides, and that the node does not
    /// have at all, is left to the rule for devices.
    pub(crate) fn shortages<'b>(
        &'b self,
        pod_info: &'b PodInfo,
        devices: &'b Devices,
    ) -> impl Iterator<Item = InsufficientResource<'b>> {
        let shortages = self.usage.insufficient_resources(&pod_info.usage, &self.node_info.allocatable);
        shortages.filter(|shortage| shortage.allocatable > 0 || devices.class_for(shortage.resource).is_none())
    }

    pub(crate) fn pods(&self) -> impl Iterator<Item = &Pod> {
        let stays = |pod_info: &&PodInfo| !self.removed_pods.iter().any(|departed| std::ptr::eq(*departed, *pod_info));
        let staying = self.node_info.pods_below_priority(i32::MAX).iter().map(|pod_info| &**pod_info).filter(stays);
        staying.chain(self.added_pods.iter().copied()).map(|pod_info| &*pod_info.pod)
    }

    /// Returns by how much the added and removed pods change the number of pods that `counts` accepts.
    pub(crate) fn count_change(&self, counts: impl Fn(&Pod) -> bool) -> i64 {
        let count = |pod_infos: &[&PodInfo]| pod_infos.iter().map(|each| i64::from(counts(&each.pod))).sum::<i64>();
        count(&self.added_pods) - count(&self.removed_pods)
    }
}

/// Wraps a closure as a prepared filter.
pub(crate) fn node_filter<'a>(node_filter: impl Fn(&NodeState) -> Option<FilterFailure> + 'a) -> PreFilterResult<'a> {
    Ok(Some(Box::new(node_filter)))
}

/// Scales scores so that the highest is [`MAX_SCORE`]. Returns `None` if they are all zero.
pub(crate) fn normalize_scores(raw: Vec<i64>) -> Option<Vec<i64>> {
    let highest = raw.iter().copied().max().filter(|highest| *highest > 0)?;
    Some(raw.into_iter().map(|each| MAX_SCORE * each / highest).collect())
}
