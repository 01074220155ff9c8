//! A pod and a node, each with the values that the rules read computed in advance.

use std::sync::{Arc, LazyLock};

use compact_str::CompactString;
use coracle_api::Quantity;
use coracle_objects::node::Taint;
use coracle_objects::{Node, Pod, ResourceList};
use coracle_placement::{ResourceAmounts, Usage, counted_spec, requests_with_defaults};

pub(crate) type NodeId = usize;

/// The requests that scoring assumes for a container that states none, so that such pods do not all go to one node.
static DEFAULT_REQUESTS: LazyLock<ResourceList> = LazyLock::new(|| {
    [("cpu".to_owned(), Quantity::from_millis(100)), ("memory".to_owned(), Quantity::from_bytes(200 << 20))].into()
});

/// A pod with its total requests.
pub(crate) struct PodInfo {
    pub(crate) pod: Arc<Pod>,
    pub(crate) usage: Usage,
    /// The CPU and memory that count in scores, with [`DEFAULT_REQUESTS`] for those that are not stated.
    pub(crate) scoring_requests: [i128; 2],
    priority: i32,
}

impl PodInfo {
    pub(crate) fn new(pod: Arc<Pod>) -> Arc<Self> {
        let spec = counted_spec(&pod);
        let scoring_requests = ResourceAmounts::from(&requests_with_defaults(&spec, &DEFAULT_REQUESTS));
        let usage = Usage::of(&spec);
        drop(spec);
        Arc::new(Self {
            usage,
            scoring_requests: [scoring_requests.cpu, scoring_requests.memory],
            priority: pod.spec.priority,
            pod,
        })
    }

    pub(crate) fn priority(&self) -> i32 {
        self.priority
    }
}

/// A node with its pods. A decision looks at hundreds of nodes, so the fields that it reads of each are copied out of
/// the `Node` to be close together in memory.
#[derive(Default)]
pub(crate) struct NodeInfo {
    pub(crate) id: NodeId,
    pub(crate) node: Arc<Node>,
    name: CompactString,
    pub(crate) exists: bool,
    pub(crate) is_cordoned: bool,
    is_tainted: bool,
    pub(crate) allocatable: ResourceAmounts,
    pub(crate) usage: Usage,
    pub(crate) scoring_requests: [i128; 2],
    /// The pending pods for which room is reserved here.
    pub(crate) nominated_pods: Vec<Arc<PodInfo>>,
    /// The pods on the node, with the lowest priority first.
    pod_infos: Vec<Arc<PodInfo>>,
    pub(super) changed_at: u64,
}

impl NodeInfo {
    /// Creates the entry for a node that has not been seen yet, though a pod may name it.
    pub(super) fn placeholder(id: NodeId, name: &str) -> Self {
        let mut node = Node::default();
        node.metadata.name = name.to_owned();
        Self { id, node: Arc::new(node), name: name.into(), ..Self::default() }
    }

    /// Stores a new version of the node, and returns the previous one.
    pub(super) fn set_node(&mut self, node: Arc<Node>) -> Arc<Node> {
        self.is_cordoned = node.spec.unschedulable;
        self.is_tainted = !node.spec.taints.is_empty();
        self.allocatable = ResourceAmounts::from(&node.status.allocatable);
        std::mem::replace(&mut self.node, node)
    }

    /// Returns whether the node exists, and is cordoned or has a taint.
    pub(super) fn is_restricted(&self) -> bool {
        self.exists && (self.is_cordoned || self.is_tainted)
    }

    pub(crate) fn taints(&self) -> &[Taint] {
        if self.is_tainted { &self.node.spec.taints } else { &[] }
    }

    pub(crate) fn name(&self) -> &str {
        &self.name
    }

    pub(crate) fn pods_below_priority(&self, priority: i32) -> &[Arc<PodInfo>] {
        &self.pod_infos[..self.pod_infos.partition_point(|each| each.priority() < priority)]
    }

    pub(super) fn add(&mut self, pod_info: Arc<PodInfo>) {
        self.usage += &pod_info.usage;
        self.scoring_requests = [0, 1].map(|at| self.scoring_requests[at] + pod_info.scoring_requests[at]);
        self.pod_infos.insert(self.pods_below_priority(pod_info.priority()).len(), pod_info);
    }

    pub(super) fn remove(&mut self, pod_info: &Arc<PodInfo>) {
        self.usage -= &pod_info.usage;
        self.scoring_requests = [0, 1].map(|at| self.scoring_requests[at] - pod_info.scoring_requests[at]);
        self.pod_infos.retain(|each| !Arc::ptr_eq(each, pod_info));
    }
}
