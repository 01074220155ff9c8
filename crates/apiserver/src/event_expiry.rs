//! Events go by themselves, a fixed time after their last write.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use coracle_api::{Clock, ObjectKey, Revision, Time};
use coracle_store::{Change, EventKind, Filter, Record, Store, WatchEnd, Write};
use futures::future::join_all;
use serde::Deserialize;

const EVENTS: &str = "events";
/// The most that are removed in one commit, so that other writes are not kept waiting.
const BATCH: usize = 256;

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
pub(crate) async fn run(store: Store, clock: Clock, lifetime: Duration) {
    while follow(&store, &clock, lifetime).await == WatchEnd::Lagged {}
}

async fn follow(store: &Store, clock: &Clock, lifetime: Duration) -> WatchEnd {
    let (existing, mut changes) = store.list_and_watch(EVENTS, Filter::default());
    let entry = |record: Arc<Record>| ((last_write(&record) + lifetime, record.revision), record.key.clone());
    // An entry for a revision that has since been replaced is harmless: its removal is refused.
    let mut due: BTreeMap<(Time, Revision), ObjectKey> = existing.items.into_iter().map(entry).collect();
    loop {
        let next = due.keys().next().map(|(time, _)| *time);
        tokio::select! {
            change = changes.next() => match change {
                Ok(change) => due.extend((change.kind != EventKind::Deleted).then(|| entry(change.record))),
                Err(end) => return end,
            },
            () = clock.doze_until(next.unwrap_or_default()), if next.is_some() => {
                let now = clock.now();
                let expired = std::iter::from_fn(|| Some(due.first_entry().filter(|first| first.key().0 <= now)?.remove_entry()));
                let remove = |((_, revision), key)| store.commit(Write { collection: EVENTS.into(), key, expect: Some(revision), change: Change::Delete });
                join_all(expired.take(BATCH).map(remove)).await;
            }
        }
    }
}
