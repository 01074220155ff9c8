//! Summarizes why nodes were rejected, in the words that `kubectl describe pod` shows.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use crate::cluster::Cluster;
use crate::framework::{ClusterEvent, FilterFailure, FilterSet};

/// Counts the nodes that were rejected for each reason, and collects the events that could change that.
#[derive(Default)]
pub(crate) struct Diagnosis {
    counts: BTreeMap<String, usize>,
    pub(crate) events: BTreeSet<ClusterEvent>,
    pub(crate) filters: FilterSet,
}

impl Diagnosis {
    pub(crate) fn add(&mut self, failure: &FilterFailure) {
        failure.reasons.iter().for_each(|reason| self.count(reason, 1));
        self.events.extend(failure.event);
        self.filters.insert(failure.filter);
    }

    pub(crate) fn count(&mut self, reason: &str, nodes: usize) {
        match self.counts.get_mut(reason) {
            Some(count) => *count += nodes,
            None if nodes > 0 => _ = self.counts.insert(reason.to_owned(), nodes),
            None => {}
        }
    }
}

impl fmt::Display for Diagnosis {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut parts: Vec<_> = self.counts.iter().map(|(reason, count)| format!("{count} {reason}")).collect();
        parts.sort();
        f.write_str(&parts.join(", "))
    }
}

/// Formats the message of a failed scheduling attempt.
pub(crate) fn none_available(cluster: &Cluster, why: impl fmt::Display) -> String {
    format!("0/{} nodes are available: {why}.", cluster.node_count())
}
