//! Everything that readers and watchers see: the durable state at one revision.

use std::sync::Arc;

use coracle_api::{ObjectKey, Revision};
use foldhash::HashMap;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};

use crate::backend::{Committed, Snapshot};
use crate::collection::Collection;
use crate::history::History;
use crate::watch::Mailbox;
use crate::{Config, ReadError, Record};

/// A restore is stored as a deletion in this collection: it changed all the others, even those that are empty.
pub(crate) const EVERY_COLLECTION: &str = "*";

pub(crate) struct Index {
    pub(crate) revision: Revision,
    pub(crate) config: Config,
    pub(crate) batch_sizes: Histogram,
    pub(crate) failure: tokio::sync::watch::Sender<Option<crate::CommitError>>,
    collections: HashMap<Arc<str>, Collection>,
    closed: bool,
}

impl Index {
    pub(crate) fn new(snapshot: Snapshot, config: Config) -> Self {
        let collections = snapshot.collections.into_iter().map(|stored| {
            let mut collection = Collection { history: History::starting_at(stored.changed_at), ..Default::default() };
            stored.records.iter().for_each(|record| collection.records.replace(None, Some(record)));
            (stored.name, collection)
        });
        let batch_sizes = Histogram::new(exponential_buckets(1.0, 2.0, 13));
        Self {
            revision: snapshot.revision,
            config,
            batch_sizes,
            failure: Default::default(),
            collections: collections.collect(),
            closed: false,
        }
    }

    pub(crate) fn collection(&self, name: &str) -> Option<&Collection> {
        self.collections.get(name)
    }

    pub(crate) fn get(&self, collection: &str, key: &ObjectKey) -> Option<Arc<Record>> {
        self.collection(collection)?.records.get(key).cloned()
    }

    pub(crate) fn objects(&self) -> Vec<(Arc<str>, Arc<Record>)> {
        let all = self.collections.iter().map(|(name, collection)| (name, collection.records.all(None)));
        all.flat_map(|(name, records)| records.into_iter().map(|record| (name.clone(), record))).collect()
    }

    /// Whoever saw an earlier revision saw another cluster's history.
    pub(crate) fn require_since_restore(&self, revision: Revision) -> Result<(), ReadError> {
        self.collection(EVERY_COLLECTION).map_or(Ok(()), |every| every.history.since(revision).map(drop))
    }

    pub(crate) fn publish(&mut self, batch: Vec<Committed>) {
        self.batch_sizes.observe(batch.len() as f64);
        for Committed { collection, transition } in batch {
            self.revision = transition.record.revision;
            self.collections.entry(collection).or_default().apply(transition, self.config.history_bytes);
        }
    }

    pub(crate) fn subscribe(&mut self, collection: &str, mailbox: &Arc<Mailbox>) {
        if self.closed {
            mailbox.close(self.revision);
        } else {
            self.collections.entry(collection.into()).or_default().watchers.add(mailbox);
        }
    }

    pub(crate) fn unsubscribe(&mut self, collection: &str, mailbox: &Arc<Mailbox>) {
        if let Some(collection) = self.collections.get_mut(collection) {
            collection.watchers.remove(mailbox);
        }
    }

    pub(crate) fn end_watches(&mut self, collection: &str) {
        if let Some(collection) = self.collections.get_mut(collection) {
            collection.watchers.close(self.revision);
        }
    }

    pub(crate) fn close(&mut self) {
        self.closed = true;
        self.collections.values_mut().for_each(|collection| collection.watchers.close(self.revision));
    }
}
