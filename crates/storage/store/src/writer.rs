//! The one writer, which every back end uses. It decides what a batch of writes does, and performs no I/O.

use std::sync::Arc;

use coracle_api::{ObjectKey, Revision};
use foldhash::HashMap;
use parking_lot::RwLock;
use tracing::Span;

use crate::backend::{Mutation, Snapshot};
use crate::error::CommitError;
use crate::history::Transition;
use crate::index::Index;
use crate::record::{Content, Record};
use crate::request::{CommitResult, Responder, WriteRequest};
use crate::write::{Change, Parent, Write};

/// The only handle through which a store's objects change. Dropping it ends all of the store's watches.
///
/// A commit has three steps:
///
/// 1. [`Writer::stage`] checks each write and assigns revisions.
/// 2. The back end makes [`StagedBatch::mutations`] durable.
/// 3. [`Writer::finish`] shows the changes to readers and watchers, and then answers the callers.
pub struct Writer {
    index: Arc<RwLock<Index>>,
}

/// A batch of writes that have been checked, but are neither durable nor visible.
#[must_use = "the callers get no result until the batch is passed to `Writer::finish`"]
pub struct StagedBatch {
    mutations: Vec<Mutation>,
    results: Vec<(Responder, CommitResult)>,
    /// Lasts from the staging of the batch until it is visible.
    span: Span,
}

impl StagedBatch {
    /// Returns the changes to store, in revision order. A write that was refused or changes nothing has none.
    pub fn mutations(&self) -> &[Mutation] {
        &self.mutations
    }
}

impl Writer {
    pub(crate) fn new(index: Arc<RwLock<Index>>) -> Self {
        Self { index }
    }

    /// Returns the revision that readers see.
    pub fn revision(&self) -> Revision {
        self.index.read().revision
    }

    /// Returns the version of an object that readers see.
    pub fn get(&self, collection: &str, key: &ObjectKey) -> Option<Arc<Record>> {
        self.index.read().get(collection, key)
    }

    /// Checks each write against the index and the writes before it, and gives each change the next revision.
    ///
    /// Finish the batch before staging another, or both would be given the same revisions.
    pub fn stage(&mut self, requests: Vec<WriteRequest>) -> StagedBatch {
        let index = self.index.read();
        let mut staging = Staging { index: &index, mutations: Vec::new(), staged_versions: HashMap::default() };
        let stage = |WriteRequest { write, parents, responder }| (responder, staging.stage(write, &parents));
        let results = requests.into_iter().map(stage).collect();
        let span = open_commit_span(&staging.mutations);
        StagedBatch { mutations: staging.mutations, results, span }
    }

    /// Completes a commit. `stored` says whether the back end made the batch durable.
    ///
    /// If it did, the changes become visible before any caller is answered, so a caller can read its own write. If it
    /// did not, every caller gets the error, even one whose write was refused: the refusal may have depended on an
    /// earlier write in the batch.
    pub fn finish(&mut self, batch: StagedBatch, stored: Result<(), CommitError>) {
        match &stored {
            Ok(()) => self.publish(batch.mutations, &batch.span),
            Err(error) => tracing::debug!(parent: &batch.span, %error, "commit failed"),
        }
        for (responder, result) in batch.results {
            responder.respond(stored.clone().and(result));
        }
    }

    /// Shows durable changes to readers and watchers, all at once. A follower calls this with the leader's commits.
    pub fn apply(&mut self, mutations: Vec<Mutation>) {
        let span = open_commit_span(&mutations);
        self.publish(mutations, &span);
    }

    fn publish(&mut self, mutations: Vec<Mutation>, span: &Span) {
        if !mutations.is_empty() {
            self.index.write().apply(mutations);
            tracing::debug!(parent: span, "committed");
        }
    }

    /// Replaces all objects with those of a newer snapshot. The changes in between are unknown, so every watch ends,
    /// and a watch that tries to resume across the gap is told that its revision has expired.
    pub fn reset(&mut self, snapshot: Snapshot) {
        // The new contents are built, and the old ones dropped, without the lock, because both take long.
        let config = self.index.read().config;
        let mut other = Index::new(snapshot, config);
        self.index.write().swap_contents(&mut other);
    }

    /// Records that the back end has failed for good, for health checks to report.
    pub(crate) fn report_failure(&self, error: CommitError) {
        self.index.read().failure.send_replace(Some(error));
    }
}

impl Drop for Writer {
    fn drop(&mut self) {
        self.index.write().close();
    }
}

/// Returns the span of a commit. It has no parent, because one commit holds the writes of several requests.
fn open_commit_span(mutations: &[Mutation]) -> Span {
    let Some(last) = mutations.last() else { return Span::none() };
    let span = tracing::debug_span!(parent: None, "commit", revision = last.transition.record.revision.0);
    tracing::debug!(parent: &span, keys = ?describe_keys(mutations), "staged");
    span
}

/// Names each changed object for the log, as in `put pods default/web`.
fn describe_keys(mutations: &[Mutation]) -> Vec<String> {
    let describe = |Mutation { collection, transition }: &Mutation| {
        let operation = if transition.deleted { "delete" } else { "put" };
        format!("{operation} {collection} {}", transition.record.key)
    };
    mutations.iter().map(describe).collect()
}

/// An object's collection and key.
type ObjectId = (Arc<str>, ObjectKey);

/// The index as it will be after the writes that have been staged so far.
struct Staging<'a> {
    index: &'a Index,
    mutations: Vec<Mutation>,
    /// The newest staged version of each object, or `None` if its deletion is staged.
    staged_versions: HashMap<ObjectId, Option<Arc<Record>>>,
}

impl Staging<'_> {
    fn get(&self, id: &ObjectId) -> Option<Arc<Record>> {
        let (collection, key) = id;
        self.staged_versions.get(id).cloned().unwrap_or_else(|| self.index.get(collection, key))
    }

    /// Returns whether the parent still exists and is not terminating.
    fn is_active(&self, Parent { collection, record }: &Parent) -> bool {
        let current = self.get(&(collection.clone(), record.key.clone()));
        current.is_some_and(|current| current.summary.uid == record.summary.uid && !current.summary.is_deleting)
    }

    fn stage(&mut self, write: Write, parents: &[Parent]) -> CommitResult {
        let Write { collection, key, expect, change } = write;
        if let Some(deleted) = parents.iter().find(|parent| !self.is_active(parent)) {
            return Err(CommitError::ParentDeleted { key, parent: deleted.collection.clone() });
        }
        let id = (collection, key);
        let (collection, key) = &id;
        let before = self.get(&id);
        let revision = Revision(self.index.revision.0 + self.mutations.len() as u64 + 1);
        let (record, deleted) = match (&before, expect, change) {
            (Some(_), None, _) => return Err(CommitError::AlreadyExists),
            (None, Some(_), _) | (None, None, Change::Delete) => return Err(CommitError::NotFound),
            (Some(before), Some(expected), _) if before.revision != expected => return Err(CommitError::Conflict),
            (Some(before), _, Change::Put(content)) if before.body == content.body => return Ok(before.clone()),
            (Some(before), _, Change::Delete) => (before.with_revision(revision), true),
            (.., Change::Put(Content { body, summary })) => {
                (Arc::new(Record { key: key.clone(), revision, body: body.into(), summary }), false)
            }
        };
        let transition = Transition { before, record: record.clone(), deleted };
        let after = transition.after().cloned();
        self.mutations.push(Mutation { collection: collection.clone(), transition });
        self.staged_versions.insert(id, after);
        Ok(record)
    }
}
