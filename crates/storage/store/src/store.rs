//! The handle through which everything is read and written.

mod intake;
mod transfer;

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use coracle_api::{ObjectKey, Revision};
use parking_lot::{RwLock, RwLockUpgradableReadGuard as Upgradable};
use tokio::sync::oneshot;

use self::intake::Intake;
pub(crate) use self::intake::gather;
pub use self::transfer::Contents;
use crate::backend::{Memory, Sled, Snapshot, Summarise};
use crate::collection::Collection;
use crate::delivery::Deliveries;
use crate::etcd::{Etcd, EtcdError, Member, Membership, Replica};
use crate::index::Index;
use crate::watch::Mailbox;
use crate::writer::{Request, Writer};
use crate::{CommitError, Filter, Listing, OpenError, Page, Parent, ReadError, Record, Watch, Write};

#[derive(Clone, Copy, Debug)]
pub struct Config {
    /// How much history each collection keeps.
    pub history_bytes: usize,
    /// How much a watcher may leave unread before it is closed.
    pub backlog_bytes: usize,
}

impl Default for Config {
    fn default() -> Self {
        Self { history_bytes: 32 << 20, backlog_bytes: 64 << 20 }
    }
}

/// Dropping the last clone does what [`Store::close`] does.
#[derive(Clone)]
pub struct Store {
    index: Arc<RwLock<Index>>,
    intake: Arc<Intake>,
    deliveries: Arc<Deliveries>,
}

impl Store {
    /// A store that keeps nothing on disk and starts no thread.
    pub fn memory(config: Config) -> Self {
        let index = Arc::new(RwLock::new(Index::new(Snapshot::EMPTY, config)));
        let intake = Intake::inline(Writer::new(index.clone(), Box::new(Memory)));
        Self { index, intake: Arc::new(intake), deliveries: Arc::default() }
    }

    /// Opens or creates the store in `dir`. Summaries are not kept, so `summarise` makes each from its collection's
    /// name and its body.
    pub fn open(dir: &Path, config: Config, summarise: &Summarise<'_>) -> Result<Self, OpenError> {
        let (backend, snapshot) = Sled::open(dir, summarise)?;
        let index = Arc::new(RwLock::new(Index::new(snapshot, config)));
        let intake = Intake::threaded(Writer::new(index.clone(), Box::new(backend)))
            .map_err(|cause| OpenError { dir: dir.into(), problem: cause.into() })?;
        Ok(Self { index, intake: Arc::new(intake), deliveries: Arc::default() })
    }

    /// Joins the servers that share the cluster in `etcd`. Commits succeed only while the replica has a term.
    pub async fn join(etcd: Etcd, membership: Membership, config: Config) -> Result<(Self, Replica), EtcdError> {
        let (member, replica) = Member::load(etcd, membership, config).await?;
        Ok((
            Self { index: member.index.clone(), intake: Arc::new(Intake::shared(member)), deliveries: Arc::default() },
            replica,
        ))
    }

    /// The newest durable revision. Never 0.
    pub fn revision(&self) -> Revision {
        self.index.read().revision
    }

    /// The revision of the collection's last change, or 0 if it never had one.
    pub fn changed_at(&self, collection: &str) -> Revision {
        self.index.read().collection(collection).map(|found| found.history.newest()).unwrap_or_default()
    }

    pub fn get(&self, collection: &str, key: &ObjectKey) -> Option<Arc<Record>> {
        self.index.read().get(collection, key)
    }

    pub fn all(&self, collection: &str, namespace: Option<&str>) -> Vec<Arc<Record>> {
        self.index.read().collection(collection).map(|found| found.records.all(namespace)).unwrap_or_default()
    }

    pub fn list(&self, collection: &str, filter: &Filter, page: Page) -> Result<Listing, ReadError> {
        let index = self.index.read();
        let revision = page.at.unwrap_or(index.revision);
        if revision > index.revision {
            return Err(ReadError::Future { current: index.revision });
        }
        index.require_since_restore(revision)?;
        index.collection(collection).unwrap_or(&Collection::default()).list(filter, &page, revision)
    }

    /// Submits the write at once: dropping the future does not cancel it. By the time it is answered, readers see
    /// the write, or whichever write caused its refusal.
    pub fn commit(&self, write: Write) -> impl Future<Output = Result<Arc<Record>, CommitError>> + Send + use<> {
        self.commit_under(write, Vec::new())
    }

    /// [`Self::commit`], unless the deletion of one of `parents` has begun by then.
    pub fn commit_under(
        &self,
        write: Write,
        parents: Vec<Parent>,
    ) -> impl Future<Output = Result<Arc<Record>, CommitError>> + Send + use<> {
        let (reply, outcome) = oneshot::channel();
        self.intake.submit(vec![Request { write, parents, reply }]);
        async { outcome.await.unwrap_or(Err(CommitError::Closed)) }
    }

    /// Commits in one batch, so that readers see all of the accepted writes or none. Each is judged on its own.
    pub async fn commit_together(&self, writes: Vec<Write>) -> Vec<Result<Arc<Record>, CommitError>> {
        self.commit_together_under(writes.into_iter().map(|write| (write, Vec::new())).collect()).await
    }

    /// [`Self::commit_together`], with the parents of each write as for [`Self::commit_under`].
    pub async fn commit_together_under(
        &self,
        writes: Vec<(Write, Vec<Parent>)>,
    ) -> Vec<Result<Arc<Record>, CommitError>> {
        let ask = |(write, parents)| {
            let (reply, outcome) = oneshot::channel();
            (Request { write, parents, reply }, outcome)
        };
        let (requests, pending): (Vec<_>, Vec<_>) = writes.into_iter().map(ask).unzip();
        self.intake.submit(requests);
        let mut outcomes = Vec::new();
        for outcome in pending {
            outcomes.push(outcome.await.unwrap_or(Err(CommitError::Closed)));
        }
        outcomes
    }

    /// Watches the changes that follow `after`, which may still be in the future.
    pub fn watch(&self, collection: &str, filter: Filter, after: Revision) -> Result<Watch, ReadError> {
        let index = self.index.upgradable_read();
        index.require_since_restore(after)?;
        let replay = index.collection(collection).map(|found| found.history.since(after)).transpose()?;
        let mailbox = Mailbox::new(filter, after, replay.into_iter().flatten(), index.config.backlog_bytes);
        Ok(self.subscribe(index, collection, mailbox))
    }

    /// The current records, and a watch of exactly what follows them.
    pub fn list_and_watch(&self, collection: &str, filter: Filter) -> (Listing, Watch) {
        let index = self.index.upgradable_read();
        let listing = index.collection(collection).unwrap_or(&Collection::default()).list_now(&filter, index.revision);
        let mailbox = Mailbox::new(filter, index.revision, std::iter::empty(), index.config.backlog_bytes);
        (listing, self.subscribe(index, collection, mailbox))
    }

    /// Why the back end takes no writes, while it does not.
    pub fn failure(&self) -> tokio::sync::watch::Receiver<Option<CommitError>> {
        self.index.read().failure.subscribe()
    }

    /// Makes [`Self::delivered`] wait for this watch too.
    pub fn await_delivery_to(&self, watch: &Watch) {
        watch.mailbox.report_to(self.deliveries.clone());
    }

    /// Waits until those watches have been read up to now, or for `timeout`. A watch that has been too slow once is
    /// not waited for until it has caught up.
    pub async fn delivered(&self, timeout: Duration) {
        self.deliveries.wait(timeout).await;
    }

    /// How many changes each commit held.
    pub fn batch_sizes(&self) -> prometheus_client::metrics::histogram::Histogram {
        self.index.read().batch_sizes.clone()
    }

    /// Closes the collection's watches, each after the events that it has queued.
    pub fn end_watches(&self, collection: &str) {
        self.index.write().end_watches(collection);
    }

    /// Finishes pending commits, ends watches and releases the folder. Reads go on working.
    pub async fn close(&self) {
        self.intake.close().await;
    }

    fn subscribe(&self, index: Upgradable<'_, Index>, collection: &str, mailbox: Arc<Mailbox>) -> Watch {
        Upgradable::upgrade(index).subscribe(collection, &mailbox);
        Watch { mailbox, collection: collection.into(), index: Arc::downgrade(&self.index) }
    }
}
