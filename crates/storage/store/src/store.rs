//! The handle through which the API server reads, writes and watches objects.

use std::sync::Arc;
use std::time::Duration;
use std::{io, iter};

use coracle_api::{ObjectKey, Revision};
use parking_lot::{RwLock, RwLockUpgradableReadGuard};
use prometheus_client::metrics::histogram::Histogram;

use crate::backend::{Backend, Snapshot};
use crate::collection::{Changes, Collection, Listing, Page};
use crate::config::Config;
use crate::delivery::DeliveryTracker;
use crate::dump::Dump;
use crate::error::{CommitError, ReadError};
use crate::filter::Filter;
use crate::index::Index;
use crate::local_writer::LocalWriter;
use crate::record::Record;
use crate::request::WriteRequest;
use crate::watch::Watch;
use crate::watcher::Watcher;
use crate::write::{Parent, Write};
use crate::write_queue::{WriteQueue, WriteReceiver};
use crate::writer::Writer;

/// A cluster's objects, grouped into one collection for each resource. Clones share the same store, and dropping the
/// last clone closes it.
#[derive(Clone)]
pub struct Store {
    index: Arc<RwLock<Index>>,
    write_queue: Arc<WriteQueue>,
    delivery_tracker: Arc<DeliveryTracker>,
}

impl Store {
    /// Returns an empty store that keeps nothing on disk and starts no thread.
    pub fn memory(config: Config) -> Self {
        let (index, writer) = index_and_writer(Snapshot::EMPTY, config);
        Self::new(index, WriteQueue::inline(LocalWriter::new(writer, None)))
    }

    /// Returns a store that starts from `snapshot` and commits to `backend`. Fails if its thread cannot be started.
    pub fn with_backend(backend: Box<dyn Backend>, snapshot: Snapshot, config: Config) -> io::Result<Self> {
        let (index, writer) = index_and_writer(snapshot, config);
        Ok(Self::new(index, WriteQueue::spawn_thread(LocalWriter::new(writer, Some(backend)))?))
    }

    /// Returns a store that starts from `snapshot` and is written by the task that `run` returns. This is for shared
    /// storage, which commits asynchronously and also applies other servers' commits. The task must end once the
    /// [`WriteReceiver`] is finished.
    pub fn with_writer_task<F>(snapshot: Snapshot, config: Config, run: impl FnOnce(Writer, WriteReceiver) -> F) -> Self
    where
        F: Future<Output = ()> + Send + 'static,
    {
        let (index, writer) = index_and_writer(snapshot, config);
        Self::new(index, WriteQueue::spawn_task(|receiver| run(writer, receiver)))
    }

    fn new(index: Arc<RwLock<Index>>, write_queue: WriteQueue) -> Self {
        Self { index, write_queue: Arc::new(write_queue), delivery_tracker: Arc::default() }
    }

    /// Returns the newest durable revision, which is never 0.
    pub fn revision(&self) -> Revision {
        self.index.read().revision
    }

    /// Returns the revision of the collection's last change, or 0 if it has never changed.
    pub fn changed_at(&self, collection: &str) -> Revision {
        self.index.read().collection(collection).map(|found| found.history.last_revision()).unwrap_or_default()
    }

    /// Returns the changes to a collection since `seen`, which is the `changed_at` of the caller's previous call.
    pub fn changes(&self, collection: &str, seen: Option<Revision>) -> Changes {
        self.index.read().collection(collection).unwrap_or(&Collection::default()).changes(seen)
    }

    /// Returns the current version of an object.
    pub fn get(&self, collection: &str, key: &ObjectKey) -> Option<Arc<Record>> {
        self.index.read().get(collection, key)
    }

    /// Returns the current objects in `namespace`, or in all namespaces, ordered by `namespace/name`.
    pub fn all(&self, collection: &str, namespace: Option<&str>) -> Vec<Arc<Record>> {
        self.index.read().collection(collection).map(|found| found.records.all(namespace)).unwrap_or_default()
    }

    /// Returns one page of the objects that match `filter`.
    pub fn list(&self, collection: &str, filter: &Filter, page: Page) -> Result<Listing, ReadError> {
        let index = self.index.read();
        let revision = page.at.unwrap_or(index.revision);
        if revision > index.revision {
            return Err(ReadError::Future { current: index.revision });
        }
        index.check_not_before_restore(revision)?;
        index.collection(collection).unwrap_or(&Collection::default()).list(filter, &page, revision)
    }

    /// Returns every object of every collection, all at the same revision.
    pub fn dump(&self) -> Dump {
        let index = self.index.read();
        let revision = index.revision;
        let mut objects = index.objects();
        drop(index);
        objects.sort_unstable_by_key(|(_, record)| record.revision);
        Dump { revision, objects }
    }

    /// Commits a write. It is submitted before this returns, so dropping the future does not cancel it. When the future
    /// completes, readers already see the write or, if it was refused, the write that caused the refusal.
    pub fn commit(&self, write: Write) -> impl Future<Output = Result<Arc<Record>, CommitError>> + Send + use<> {
        self.commit_with_parents(write, Vec::new())
    }

    /// Like [`Self::commit`], but refuses the write if any of `parents` is deleted or terminating at the commit.
    pub fn commit_with_parents(
        &self,
        write: Write,
        parents: Vec<Parent>,
    ) -> impl Future<Output = Result<Arc<Record>, CommitError>> + Send + use<> {
        let (request, receiver) = WriteRequest::new(write, parents);
        self.write_queue.submit(vec![request]);
        async { receiver.await.unwrap_or(Err(CommitError::Closed)) }
    }

    /// Commits the writes in one batch, so that readers see all of the accepted writes at once. Each write is accepted
    /// or refused on its own, and the results are in the order of the writes.
    pub async fn commit_batch(&self, writes: Vec<Write>) -> Vec<Result<Arc<Record>, CommitError>> {
        self.commit_batch_with_parents(writes.into_iter().map(|write| (write, Vec::new())).collect()).await
    }

    /// Like [`Self::commit_batch`], but checks each write's parents as [`Self::commit_with_parents`] does.
    pub async fn commit_batch_with_parents(
        &self,
        writes: Vec<(Write, Vec<Parent>)>,
    ) -> Vec<Result<Arc<Record>, CommitError>> {
        let (requests, receivers): (Vec<_>, Vec<_>) =
            writes.into_iter().map(|(write, parents)| WriteRequest::new(write, parents)).unzip();
        self.write_queue.submit(requests);
        let mut results = Vec::new();
        for receiver in receivers {
            results.push(receiver.await.unwrap_or(Err(CommitError::Closed)));
        }
        results
    }

    /// Watches the changes after the revision `after`, which the store need not have reached yet.
    pub fn watch(&self, collection: &str, filter: Filter, after: Revision) -> Result<Watch, ReadError> {
        let index = self.index.upgradable_read();
        index.check_not_before_restore(after)?;
        let replay = index.collection(collection).map(|found| found.history.since(after)).transpose()?;
        let watcher = Watcher::new(filter, after, replay.into_iter().flatten(), index.config.backlog_bytes);
        Ok(self.subscribe(index, collection, watcher))
    }

    /// Returns the current objects that match `filter`, and a watch of exactly the changes that follow them.
    pub fn list_and_watch(&self, collection: &str, filter: Filter) -> (Listing, Watch) {
        let index = self.index.upgradable_read();
        let listing =
            index.collection(collection).unwrap_or(&Collection::default()).list_current(&filter, index.revision);
        let watcher = Watcher::new(filter, index.revision, iter::empty(), index.config.backlog_bytes);
        (listing, self.subscribe(index, collection, watcher))
    }

    /// Returns a channel that holds the back end's error once it has failed and takes no more writes.
    pub fn failure(&self) -> tokio::sync::watch::Receiver<Option<CommitError>> {
        self.index.read().failure.subscribe()
    }

    /// Adds `watch` to those that [`Self::wait_for_delivery`] waits for.
    pub fn track_delivery(&self, watch: &Watch) {
        watch.watcher.track_delivery(self.delivery_tracker.clone());
    }

    /// Waits until the tracked watches have been read up to the current revision, or until `timeout` has passed. A
    /// watch that has caused a timeout is not waited for again until it has caught up.
    pub async fn wait_for_delivery(&self, timeout: Duration) {
        self.delivery_tracker.wait(timeout).await;
    }

    /// Returns the histogram of the number of changes in each commit.
    pub fn batch_sizes(&self) -> Histogram {
        self.index.read().batch_sizes.clone()
    }

    /// Ends the collection's watches. Each still returns the events that it has queued.
    pub fn end_watches(&self, collection: &str) {
        self.index.write().end_watches(collection);
    }

    /// Frees the collection's history. A list or a watch from before its last change has expired afterwards.
    pub fn compact(&self, collection: &str) {
        self.index.write().compact(collection);
    }

    /// Finishes the queued commits, ends all watches and closes the back end. Reads still work afterwards.
    pub async fn close(&self) {
        self.write_queue.close().await;
    }

    /// Registers the watcher by upgrading the lock under which it was created, so that no commit can come in between.
    fn subscribe(&self, index: RwLockUpgradableReadGuard<'_, Index>, collection: &str, watcher: Arc<Watcher>) -> Watch {
        RwLockUpgradableReadGuard::upgrade(index).subscribe(collection, &watcher);
        Watch { watcher, collection: collection.into(), index: Arc::downgrade(&self.index) }
    }
}

fn index_and_writer(snapshot: Snapshot, config: Config) -> (Arc<RwLock<Index>>, Writer) {
    let index = Arc::new(RwLock::new(Index::new(snapshot, config)));
    (index.clone(), Writer::new(index))
}
