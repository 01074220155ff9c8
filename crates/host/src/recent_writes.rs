//! Summarises the API server's recent writes, apart from heartbeats. `settle` uses them to tell whether anyone is still
//! writing, and to say who.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::time::Instant;

use coracle_escape::escape_line;
use coracle_server_controls::{Controls, RecentWrite};

/// How many kinds of write a description lists.
const MAX_DESCRIBED: usize = 5;

/// Returns the time of the last write.
pub(crate) fn last(controls: &Controls) -> Option<Instant> {
    controls.recent_writes().last().map(|write| write.at)
}

/// Returns whether anyone but the built-in components has written since this time.
pub(crate) fn has_client(controls: &Controls, since: Instant) -> bool {
    controls.recent_writes().iter().any(|write| write.at >= since && !write.by_component)
}

/// Describes the most frequent writes since this time. Those of clients come first, because components mostly react to
/// them.
pub(crate) fn describe(controls: &Controls, since: Instant) -> Option<String> {
    let mut counts = BTreeMap::<_, (usize, String)>::new();
    for write in controls.recent_writes().into_iter().filter(|write| write.at >= since) {
        let RecentWrite { by_component, user, program, verb, resource, subresource, key, .. } = write;
        let program = if program.is_empty() { program } else { format!(" ({program})") };
        let subresource = if subresource.is_empty() { subresource } else { format!("/{subresource}") };
        let description = format!("{user}{program}: {verb} {}{subresource}", resource.plural);
        let (count, latest) = counts.entry((by_component, description)).or_default();
        *count += 1;
        *latest = key.to_string();
    }
    let mut counts = Vec::from_iter(counts);
    counts.sort_by_key(|((by_component, _), (count, _))| (*by_component, Reverse(*count)));
    let lines = counts.iter().take(MAX_DESCRIBED).map(|((_, description), (count, key))| {
        format!("\n  {count} by {}, last {}", escape_line(description), escape_line(key))
    });
    (!counts.is_empty()).then(|| format!("the latest writes were{}", lines.collect::<String>()))
}
