//! Events go by themselves, a fixed time after their last write, or sooner if there are too many.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use coracle_api::{Clock, ObjectKey, Revision, Time};
use coracle_store::{EventKind, Filter, Record, WatchEnd};
use futures::future::join_all;
use serde::Deserialize;

use crate::dispatch::Registry;
use crate::storage::Storage;

const EVENTS: &str = "events";
/// The most expired ones that are removed in one commit, so that other writes are not kept waiting.
const BATCH: usize = 256;
/// A pod's start takes five, so without a cap they would outweigh everything else in a large cluster.
const MAX_EVENTS: usize = 50_000;

#[derive(Default, Deserialize)]
struct Event {
    metadata: Metadata,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Metadata {
    creation_timestamp: Time,
    managed_fields: Vec<Manager>,
}

#[derive(Deserialize)]
struct Manager {
    time: Option<Time>,
}

/// The object itself says when it was last written, so a restart does not lengthen its life.
fn last_write(record: &Record) -> Time {
    let Event { metadata } = serde_json::from_slice(&record.body).unwrap_or_default();
    metadata.managed_fields.iter().filter_map(|entry| entry.time).fold(metadata.creation_timestamp, Time::max)
}

/// Runs until the store closes.
pub async fn run(registry: Arc<Registry>) {
    while follow(registry.storage(), registry.clock(), registry.config().event_ttl).await == WatchEnd::Lagged {}
}

/// The stored events, in the order in which they go.
#[derive(Default)]
struct Line {
    due: BTreeMap<(Time, Revision), Arc<ObjectKey>>,
    places: HashMap<Arc<ObjectKey>, (Time, Revision)>,
}

impl Line {
    /// `place` is `None` for an event that is gone.
    fn set(&mut self, key: &ObjectKey, place: Option<(Time, Revision)>) {
        if let Some(before) = self.places.remove(key) {
            self.due.remove(&before);
        }
        if let Some(place) = place {
            let key = Arc::new(key.clone());
            self.places.insert(key.clone(), place);
            self.due.insert(place, key);
        }
    }

    /// The first event, if its time has come or there are more than `most`.
    fn pop(&mut self, now: Time, most: usize) -> Option<(ObjectKey, Revision)> {
        let is_crowded = self.due.len() > most;
        let first = self.due.first_entry().filter(|first| is_crowded || first.key().0 <= now)?;
        let ((_, revision), key) = first.remove_entry();
        self.places.remove(&key);
        Some((Arc::unwrap_or_clone(key), revision))
    }
}

async fn follow(storage: &Storage, clock: &Clock, lifetime: Duration) -> WatchEnd {
    let (existing, mut changes) = storage.reader().list_and_watch(EVENTS, Filter::default());
    let place = |record: &Record| (last_write(record) + lifetime, record.revision);
    let mut line = Line::default();
    existing.items.into_iter().for_each(|record| line.set(&record.key, Some(place(&record))));
    loop {
        let (now, batch) = (clock.now(), BATCH.max(line.due.len().saturating_sub(MAX_EVENTS)));
        // The removal of an event that has been written again is refused, and the watch brings its new place.
        let remove = |(key, revision)| storage.delete_record(EVENTS.into(), key, revision);
        let removals: Vec<_> = std::iter::from_fn(|| line.pop(now, MAX_EVENTS)).take(batch).map(remove).collect();
        let next = if removals.is_empty() { line.due.keys().next().map(|(time, _)| *time) } else { Some(now) };
        join_all(removals).await;
        let first = tokio::select! {
            biased;
            change = changes.next() => match change {
                Ok(change) => Some(change),
                Err(end) => return end,
            },
            () = clock.sleep_until_coalesced(next.unwrap_or_default()), if next.is_some() => None,
        };
        for change in first.into_iter().chain(std::iter::from_fn(|| changes.try_next())) {
            line.set(&change.record.key, (change.kind != EventKind::Deleted).then(|| place(&change.record)));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn beyond_the_cap_the_longest_unwritten_go_first() {
        let (mut line, now) = (Line::default(), Time::default());
        for (revision, name) in (1..).zip(["again", "old", "deleted", "newer", "again", "newest"]) {
            line.set(&ObjectKey::cluster(name), Some((now.plus_seconds(60), Revision(revision))));
        }
        line.set(&ObjectKey::cluster("deleted"), None);
        let mut gone = |now| Vec::from_iter(std::iter::from_fn(|| line.pop(now, 2)).map(|(key, _)| key.name));
        assert_eq!(gone(now), ["old", "newer"]);
        assert_eq!(gone(now.plus_seconds(60)), ["again", "newest"]);
    }
}
