//! The in-memory state that readers and watchers see. It holds only changes that are already durable.

use std::sync::Arc;

use coracle_api::{ObjectKey, Revision};
use foldhash::HashMap;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use tokio::sync::watch;

use crate::backend::{Mutation, Snapshot};
use crate::collection::Collection;
use crate::config::Config;
use crate::dump::RESTORE_MARKER_COLLECTION;
use crate::error::{CommitError, ReadError};
use crate::record::Record;
use crate::watcher::Watcher;

/// Every collection at one revision.
pub(crate) struct Index {
    pub(crate) revision: Revision,
    pub(crate) config: Config,
    /// The number of changes in each commit.
    pub(crate) batch_sizes: Histogram,
    /// The error with which the back end failed, if it has.
    pub(crate) failure: watch::Sender<Option<CommitError>>,
    collections: HashMap<Arc<str>, Collection>,
    is_closed: bool,
}

impl Index {
    pub(crate) fn new(snapshot: Snapshot, config: Config) -> Self {
        let collections = snapshot
            .collections
            .into_iter()
            .map(|stored| (stored.name.clone(), Collection::load(stored, config.history_bytes)));
        Self {
            revision: snapshot.revision,
            config,
            batch_sizes: Histogram::new(exponential_buckets(1.0, 2.0, 13)),
            failure: Default::default(),
            collections: collections.collect(),
            is_closed: false,
        }
    }

    pub(crate) fn collection(&self, name: &str) -> Option<&Collection> {
        self.collections.get(name)
    }

    pub(crate) fn get(&self, collection: &str, key: &ObjectKey) -> Option<Arc<Record>> {
        self.collection(collection)?.records.get(key).cloned()
    }

    /// Returns every object with the name of its collection, in no particular order.
    pub(crate) fn objects(&self) -> Vec<(Arc<str>, Arc<Record>)> {
        let all = self.collections.iter().map(|(name, collection)| (name, collection.records.all(None)));
        all.flat_map(|(name, records)| records.into_iter().map(|record| (name.clone(), record))).collect()
    }

    /// Refuses a revision from before the last restore. A client with such a revision may have seen changes that the
    /// backup did not contain, so it has to list again.
    pub(crate) fn check_not_before_restore(&self, revision: Revision) -> Result<(), ReadError> {
        self.collection(RESTORE_MARKER_COLLECTION).map_or(Ok(()), |marker| marker.history.since(revision).map(drop))
    }

    /// Shows a durable batch to readers and watchers.
    pub(crate) fn apply(&mut self, batch: Vec<Mutation>) {
        self.batch_sizes.observe(batch.len() as f64);
        for Mutation { collection, transition } in batch {
            self.revision = transition.record.revision;
            self.collections.entry(collection).or_default().apply(transition, self.config.history_bytes);
        }
    }

    /// Ends every watch, and then exchanges the revision and the collections with those of `other`.
    pub(crate) fn swap_contents(&mut self, other: &mut Self) {
        self.end_all_watches();
        std::mem::swap(&mut self.revision, &mut other.revision);
        std::mem::swap(&mut self.collections, &mut other.collections);
    }

    pub(crate) fn subscribe(&mut self, collection: &str, watcher: &Arc<Watcher>) {
        if self.is_closed {
            watcher.close(self.revision);
        } else {
            self.collections.entry(collection.into()).or_default().watchers.add(watcher);
        }
    }

    pub(crate) fn unsubscribe(&mut self, collection: &str, watcher: &Arc<Watcher>) {
        if let Some(collection) = self.collections.get_mut(collection) {
            collection.watchers.remove(watcher);
        }
    }

    pub(crate) fn end_watches(&mut self, collection: &str) {
        if let Some(collection) = self.collections.get_mut(collection) {
            collection.watchers.close(self.revision);
        }
    }

    pub(crate) fn compact(&mut self, collection: &str) {
        if let Some(collection) = self.collections.get_mut(collection) {
            collection.history.compact();
        }
    }

    /// Ends every watch, including those that start later.
    pub(crate) fn close(&mut self) {
        self.is_closed = true;
        self.end_all_watches();
    }

    fn end_all_watches(&mut self) {
        self.collections.values_mut().for_each(|collection| collection.watchers.close(self.revision));
    }
}
