//! Who has been writing what, heartbeats aside.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::time::Instant;

use coracle_escape::escape_line;
use coracle_server_controls::{Controls, RecentWrite};

/// How many kinds of write a description names.
const NAMED: usize = 5;

fn is_heartbeat(write: &RecentWrite) -> bool {
    let is_report = write.resource.plural == "nodes" && write.subresource == "status" && write.by_component;
    is_report || write.resource.plural == "leases" && write.resource.group == "coordination.k8s.io"
}

fn writes(controls: &Controls) -> impl DoubleEndedIterator<Item = RecentWrite> {
    controls.recent_writes().into_iter().filter(|write| !is_heartbeat(write))
}

pub(super) fn last(controls: &Controls) -> Option<Instant> {
    writes(controls).next_back().map(|write| write.at)
}

/// Whether anyone but the built-in components has written.
pub(super) fn has_client(controls: &Controls, since: Instant) -> bool {
    writes(controls).any(|write| write.at >= since && !write.by_component)
}

/// The most frequent writes, those of clients first, since components mostly answer them.
pub(super) fn describe(controls: &Controls, since: Instant) -> Option<String> {
    let mut counts = BTreeMap::<_, (usize, String)>::new();
    for write in writes(controls).filter(|write| write.at >= since) {
        let RecentWrite { by_component, user, program, verb, resource, subresource, key, .. } = write;
        let program = if program.is_empty() { program } else { format!(" ({program})") };
        let subresource = if subresource.is_empty() { subresource } else { format!("/{subresource}") };
        let what = format!("{user}{program}: {verb} {}{subresource}", resource.plural);
        let (count, latest) = counts.entry((by_component, what)).or_default();
        (*count, *latest) = (*count + 1, key.to_string());
    }
    let mut counts = Vec::from_iter(counts);
    counts.sort_by_key(|((by_component, _), (count, _))| (*by_component, Reverse(*count)));
    let lines = counts
        .iter()
        .take(NAMED)
        .map(|((_, what), (count, key))| format!("\n  {count} by {}, last {}", escape_line(what), escape_line(key)));
    (!counts.is_empty()).then(|| format!("the latest writes were{}", lines.collect::<String>()))
}
