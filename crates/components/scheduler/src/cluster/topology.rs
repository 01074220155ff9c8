//! Counts by zone, by host name, or by any other node label.

use std::sync::Arc;

use compact_str::CompactString;
use foldhash::HashMap;

use super::{Host, HostId};

/// The values of one node label, numbered.
pub(super) struct Topology {
    domain_of: Vec<Option<usize>>,
    numbers: HashMap<CompactString, usize>,
}

impl Topology {
    pub(super) fn of(key: &str, hosts: &[Host]) -> Self {
        let mut numbers = HashMap::default();
        let domain_of = hosts.iter().map(|host| {
            let (value, next) = (host.node.metadata.labels.get(key).filter(|_| host.exists)?, numbers.len());
            Some(*numbers.entry(value.into()).or_insert(next))
        });
        Self { domain_of: domain_of.collect(), numbers }
    }

    /// `None` if no node has this value.
    pub(super) fn number(&self, value: &str) -> Option<usize> {
        self.numbers.get(value).copied()
    }

    pub(super) fn domain(&self, host: HostId) -> Option<usize> {
        self.domain_of.get(host).copied().flatten()
    }
}

/// A number for each domain: the nodes that share a value of the label.
pub(crate) struct Tally {
    topology: Arc<Topology>,
    counts: Vec<i64>,
    total: i64,
}

impl Tally {
    pub(super) fn new(topology: Arc<Topology>) -> Self {
        Self { counts: vec![0; topology.numbers.len()], total: 0, topology }
    }

    /// `None` for a node without the label.
    pub(crate) fn domain(&self, host: HostId) -> Option<usize> {
        self.topology.domain(host)
    }

    /// The number for the host's domain.
    pub(crate) fn at(&self, host: HostId) -> Option<i64> {
        self.domain(host).map(|domain| self.counts[domain])
    }

    pub(crate) fn total(&self) -> i64 {
        self.total
    }

    pub(crate) fn add(&mut self, host: HostId, amount: i64) {
        if let Some(domain) = self.domain(host) {
            self.counts[domain] += amount;
            self.total += amount;
        }
    }

    /// Each domain that one of the hosts is in, once, with its number.
    pub(crate) fn over(&self, hosts: impl Iterator<Item = HostId>) -> impl Iterator<Item = (usize, i64)> {
        let mut seen = vec![false; self.counts.len()];
        (hosts.filter_map(|host| self.domain(host)))
            .filter(move |domain| !std::mem::replace(&mut seen[*domain], true))
            .map(|domain| (domain, self.counts[domain]))
    }
}
