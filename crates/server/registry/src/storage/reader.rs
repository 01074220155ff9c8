//! The read-only view of the store.

use std::sync::Arc;

use coracle_api::selector::{FieldSelector, FieldTerm};
use coracle_api::{ObjectKey, Result, Revision};
use coracle_json::Value;
use coracle_store::{Changes, CommitError, Dump, Filter, Listing, Page, ReadError, Record, Store, Watch};
use prometheus_client::metrics::histogram::Histogram;
use tokio::sync::watch;

use crate::attributes::NODE_NAME;
use crate::object::Object;

/// Reads objects as they are stored, without conversion or authorization. It cannot write.
#[derive(Clone)]
pub struct Reader {
    store: Store,
}

impl Reader {
    pub(crate) fn new(store: Store) -> Self {
        Self { store }
    }

    /// The revision of the newest commit.
    pub fn revision(&self) -> Revision {
        self.store.revision()
    }

    /// The revision of the newest commit that changed this collection.
    pub fn changed_at(&self, collection: &str) -> Revision {
        self.store.changed_at(collection)
    }

    pub(super) fn changes(&self, collection: &str, seen: Option<Revision>) -> Changes {
        self.store.changes(collection, seen)
    }

    /// One record, unparsed.
    pub fn get(&self, collection: &str, key: &ObjectKey) -> Option<Arc<Record>> {
        self.store.get(collection, key)
    }

    /// Every record of a collection, or of one namespace in it, unparsed.
    pub fn all(&self, collection: &str, namespace: Option<&str>) -> Vec<Arc<Record>> {
        self.store.all(collection, namespace)
    }

    /// The pods that are bound to a node, in one namespace or in all, unparsed. It reads only those, through the store's
    /// index.
    pub fn pods_on(&self, node: &str, namespace: Option<&str>) -> Vec<Arc<Record>> {
        let on_node = FieldTerm { field: NODE_NAME.to_owned(), value: node.to_owned(), equal: true };
        let filter = Filter {
            namespace: namespace.map(str::to_owned),
            fields: FieldSelector(vec![on_node]),
            ..Filter::default()
        };
        self.list("pods", &filter, Page::default()).map(|listing| listing.items).unwrap_or_default()
    }

    /// Like [`Self::get`], but parsed.
    pub fn get_value(&self, collection: &str, key: &ObjectKey) -> Result<Option<Value>> {
        self.get(collection, key).map(|record| Object(record).value()).transpose()
    }

    /// Like [`Self::all`], but parsed.
    pub fn all_values(&self, collection: &str, namespace: Option<&str>) -> Result<Vec<Value>> {
        self.all(collection, namespace).into_iter().map(|record| Object(record).value()).collect()
    }

    /// One page of the records that match `filter`.
    pub fn list(&self, collection: &str, filter: &Filter, page: Page) -> Result<Listing, ReadError> {
        self.store.list(collection, filter, page)
    }

    /// The changes after a revision.
    pub fn watch(&self, collection: &str, filter: Filter, after: Revision) -> Result<Watch, ReadError> {
        self.store.watch(collection, filter, after)
    }

    /// The records that exist, and every change after them.
    pub fn list_and_watch(&self, collection: &str, filter: Filter) -> (Listing, Watch) {
        self.store.list_and_watch(collection, filter)
    }

    /// Every record of every collection, at one revision.
    pub fn dump(&self) -> Dump {
        self.store.dump()
    }

    /// Holds the back end's error while the store takes no writes.
    pub fn failure(&self) -> watch::Receiver<Option<CommitError>> {
        self.store.failure()
    }

    /// The histogram of how many changes each commit stored.
    pub fn batch_sizes(&self) -> Histogram {
        self.store.batch_sizes()
    }
}
