//! Deletes each Event a fixed time after its last write, or sooner if there are too many Events.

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
/// The maximum number of expired Events that one commit removes, so that other writes do not wait for long.
const MAX_BATCH_SIZE: usize = 256;
/// The maximum number of stored Events. Starting a pod creates five, so without a limit they would take more space than
/// all other objects in a large cluster.
const MAX_EVENTS: usize = 50_000;

#[derive(Default, Deserialize)]
struct Event {
    metadata: Metadata,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Metadata {
    creation_timestamp: Time,
    managed_fields: Vec<ManagedFieldsEntry>,
}

#[derive(Deserialize)]
struct ManagedFieldsEntry {
    time: Option<Time>,
}

/// Returns the time of an Event's last write. It is read from the object, so that a restart does not extend the Event's
/// life.
fn last_write(record: &Record) -> Time {
    let Event { metadata } = serde_json::from_slice(&record.body.bytes()).unwrap_or_default();
    metadata.managed_fields.iter().filter_map(|entry| entry.time).fold(metadata.creation_timestamp, Time::max)
}

/// Runs until the store closes.
pub async fn run(registry: Arc<Registry>) {
    while expire_events(registry.storage(), registry.clock(), registry.config().event_ttl).await == WatchEnd::Lagged {}
}

/// The stored Events, ordered by their expiry time.
#[derive(Default)]
struct ExpiryQueue {
    by_expiry: BTreeMap<(Time, Revision), Arc<ObjectKey>>,
    positions: HashMap<Arc<ObjectKey>, (Time, Revision)>,
}

impl ExpiryQueue {
    /// Inserts or moves an Event, or removes it if `position` is `None`.
    fn set(&mut self, key: &ObjectKey, position: Option<(Time, Revision)>) {
        if let Some(before) = self.positions.remove(key) {
            self.by_expiry.remove(&before);
        }
        if let Some(position) = position {
            let key = Arc::new(key.clone());
            self.positions.insert(key.clone(), position);
            self.by_expiry.insert(position, key);
        }
    }

    /// Removes and returns the first Event if it has expired, or if the queue has more than `max_events` entries.
    fn pop(&mut self, now: Time, max_events: usize) -> Option<(ObjectKey, Revision)> {
        let is_over_limit = self.by_expiry.len() > max_events;
        let first = self.by_expiry.first_entry().filter(|first| is_over_limit || first.key().0 <= now)?;
        let ((_, revision), key) = first.remove_entry();
        self.positions.remove(&key);
        Some((Arc::unwrap_or_clone(key), revision))
    }
}

async fn expire_events(storage: &Storage, clock: &Clock, lifetime: Duration) -> WatchEnd {
    let (existing, mut changes) = storage.reader().list_and_watch(EVENTS, Filter::default());
    let position = |record: &Record| (last_write(record) + lifetime, record.revision);
    let mut queue = ExpiryQueue::default();
    existing.items.into_iter().for_each(|record| queue.set(&record.key, Some(position(&record))));
    loop {
        let now = clock.now();
        let batch = MAX_BATCH_SIZE.max(queue.by_expiry.len().saturating_sub(MAX_EVENTS));
        // Deleting an Event that has been updated fails with a conflict. The watch then puts it back in the queue.
        let remove = |(key, revision)| storage.delete_record(EVENTS.into(), key, revision);
        let removals: Vec<_> = std::iter::from_fn(|| queue.pop(now, MAX_EVENTS)).take(batch).map(remove).collect();
        let next = if removals.is_empty() { queue.by_expiry.keys().next().map(|(time, _)| *time) } else { Some(now) };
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
            queue.set(&change.record.key, (change.kind != EventKind::Deleted).then(|| position(&change.record)));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_least_recently_written_events_are_removed_first_over_the_limit() {
        let mut queue = ExpiryQueue::default();
        let now = Time::default();
        for (revision, name) in (1..).zip(["again", "old", "deleted", "newer", "again", "newest"]) {
            queue.set(&ObjectKey::cluster(name), Some((now.plus_seconds(60), Revision(revision))));
        }
        queue.set(&ObjectKey::cluster("deleted"), None);
        let mut pop_names = |now| Vec::from_iter(std::iter::from_fn(|| queue.pop(now, 2)).map(|(key, _)| key.name));
        assert_eq!(pop_names(now), ["old", "newer"]);
        assert_eq!(pop_names(now.plus_seconds(60)), ["again", "newest"]);
    }
}
