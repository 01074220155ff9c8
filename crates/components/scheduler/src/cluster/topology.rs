//! Counts pods by topology domain. A domain is the set of nodes that share a value of a label, such as a zone.

use std::sync::Arc;

use compact_str::CompactString;
use foldhash::HashMap;

use super::{NodeId, NodeInfo};

/// Gives each value of one node label a number, and records each node's.
#[derive(Clone)]
pub(super) struct Topology {
    domain_of: Vec<Option<usize>>,
    numbers: HashMap<CompactString, usize>,
}

impl Topology {
    pub(super) fn of(key: &str, node_infos: &[NodeInfo]) -> Self {
        let mut topology = Self { domain_of: Vec::new(), numbers: HashMap::default() };
        node_infos.iter().for_each(|node_info| topology.set_node(key, node_info));
        topology
    }

    /// Records a node's domain. A value keeps its number when its last node has left.
    pub(super) fn set_node(&mut self, key: &str, node_info: &NodeInfo) {
        let value = node_info.node.metadata.labels.get(key).filter(|_| node_info.exists);
        let next = self.numbers.len();
        self.domain_of.resize(self.domain_of.len().max(node_info.id + 1), None);
        self.domain_of[node_info.id] = value.map(|value| *self.numbers.entry(value[..].into()).or_insert(next));
    }

    /// Returns whether most of the numbers belong to values that no node has any more.
    pub(super) fn is_wasteful(&self) -> bool {
        self.numbers.len() > 2 * self.domain_of.len()
    }

    /// Returns the number of the domain with this label value, or `None` if no node has had it.
    pub(super) fn number(&self, value: &str) -> Option<usize> {
        self.numbers.get(value).copied()
    }

    pub(super) fn domain(&self, node_id: NodeId) -> Option<usize> {
        self.domain_of.get(node_id).copied().flatten()
    }
}

/// A count for each domain of one label.
pub(crate) struct DomainCounts {
    topology: Arc<Topology>,
    counts: Vec<i64>,
    total: i64,
}

impl DomainCounts {
    pub(super) fn new(topology: Arc<Topology>) -> Self {
        Self { counts: vec![0; topology.numbers.len()], total: 0, topology }
    }

    /// Returns the number of the node's domain, or `None` if the node lacks the label.
    pub(crate) fn domain(&self, node_id: NodeId) -> Option<usize> {
        self.topology.domain(node_id)
    }

    /// Returns the count of the node's domain.
    pub(crate) fn at(&self, node_id: NodeId) -> Option<i64> {
        self.domain(node_id).map(|domain| self.counts[domain])
    }

    pub(crate) fn total(&self) -> i64 {
        self.total
    }

    pub(crate) fn add(&mut self, node_id: NodeId, amount: i64) {
        if let Some(domain) = self.domain(node_id) {
            self.counts[domain] += amount;
            self.total += amount;
        }
    }

    /// Returns each domain that one of the nodes is in, once, with its count.
    pub(crate) fn over(&self, node_ids: impl Iterator<Item = NodeId>) -> impl Iterator<Item = (usize, i64)> {
        let mut seen = vec![false; self.counts.len()];
        (node_ids.filter_map(|node_id| self.domain(node_id)))
            .filter(move |domain| !std::mem::replace(&mut seen[*domain], true))
            .map(|domain| (domain, self.counts[domain]))
    }
}
