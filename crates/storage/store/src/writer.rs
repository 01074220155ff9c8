//! The one writer: it checks a batch, makes it durable, publishes it, and only then answers.

use std::sync::Arc;

use coracle_api::{ObjectKey, Revision};
use foldhash::HashMap;
use parking_lot::RwLock;
use tokio::sync::oneshot;

use crate::backend::{Backend, Committed};
use crate::history::Transition;
use crate::index::Index;
use crate::{Content, Record};

#[derive(Clone, Debug)]
pub struct Write {
    pub collection: Arc<str>,
    pub key: ObjectKey,
    /// The revision that the object must have. `None` if it must be absent.
    pub expect: Option<Revision>,
    pub change: Change,
}

/// An object without which another must not be created: its namespace, or its definition.
#[derive(Clone, Debug)]
pub struct Parent {
    pub collection: Arc<str>,
    /// Any version of it. The one at the commit must have the same uid, and must not be being deleted.
    pub record: Arc<Record>,
}

#[derive(Clone, Debug)]
pub enum Change {
    /// Putting the bytes that are already there gives the existing record: no revision, no event.
    Put(Content),
    /// Gives the last body at the deletion's revision.
    Delete,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum CommitError {
    #[error("the object already exists")]
    Exists,
    #[error("the object was not found")]
    Missing,
    #[error("the object has been modified")]
    Conflict,
    /// A [`Parent`] in the collection `parent` has gone or is going.
    #[error("the deletion of what {key} belongs to in {parent} has begun")]
    ParentDeleted { key: ObjectKey, parent: Arc<str> },
    /// The back end failed. The write that met the failure may yet be there after a restart.
    #[error("storage failed and takes no writes until a restart: {0}")]
    Failed(String),
    /// etcd failed, or another server writes now. The write may or may not have been stored.
    #[error("the write may or may not have been stored: {0}")]
    Interrupted(String),
    #[error("the store is closed")]
    Closed,
}

pub(crate) type Outcome = Result<Arc<Record>, CommitError>;

pub(crate) struct Request {
    pub(crate) write: Write,
    pub(crate) parents: Vec<Parent>,
    pub(crate) reply: oneshot::Sender<Outcome>,
}

pub(crate) struct Writer {
    index: Arc<RwLock<Index>>,
    backend: Box<dyn Backend>,
    /// After a failed write or sync nobody knows what is on disk, so nothing more is built on it.
    failure: Option<CommitError>,
}

impl Writer {
    pub(crate) fn new(index: Arc<RwLock<Index>>, backend: Box<dyn Backend>) -> Self {
        Self { index, backend, failure: None }
    }

    pub(crate) fn serve(&mut self, requests: Vec<Request>) {
        let mut batch = Batch::default();
        let index = self.index.read();
        let answers: Vec<_> =
            requests.into_iter().map(|each| (each.reply, batch.stage(&index, each.write, &each.parents))).collect();
        drop(index);
        if self.failure.is_none() && !batch.changes.is_empty() {
            match self.backend.commit(&batch.changes) {
                Ok(()) => self.index.write().publish(batch.changes),
                Err(error) => {
                    tracing::error!(%error, "storage failed; refusing writes until a restart");
                    self.failure = Some(CommitError::Failed(error.to_string()));
                    self.index.read().failure.send_replace(self.failure.clone());
                }
            }
        }
        for (reply, outcome) in answers {
            // The caller may have stopped waiting.
            let _ = reply.send(self.failure.clone().map_or(outcome, Err));
        }
    }
}

impl Drop for Writer {
    fn drop(&mut self) {
        self.index.write().close();
    }
}

/// Accepted writes that are not durable yet.
#[derive(Default)]
pub(crate) struct Batch {
    pub(crate) changes: Vec<Committed>,
    pending: HashMap<(Arc<str>, ObjectKey), Option<Arc<Record>>>,
}

impl Batch {
    fn is_live(&self, index: &Index, Parent { collection, record }: &Parent) -> bool {
        let pending = self.pending.get(&(collection.clone(), record.key.clone())).cloned();
        let current = pending.unwrap_or_else(|| index.get(collection, &record.key));
        current.is_some_and(|current| current.summary.uid == record.summary.uid && !current.summary.is_deleting)
    }

    pub(crate) fn stage(&mut self, index: &Index, write: Write, parents: &[Parent]) -> Outcome {
        let Write { collection, key, expect, change } = write;
        if let Some(deleted) = parents.iter().find(|parent| !self.is_live(index, parent)) {
            return Err(CommitError::ParentDeleted { key, parent: deleted.collection.clone() });
        }
        let place = (collection, key);
        let before = self.pending.get(&place).cloned().unwrap_or_else(|| index.get(&place.0, &place.1));
        let revision = Revision(index.revision.0 + self.changes.len() as u64 + 1);
        let (record, deleted) = match (&before, expect, change) {
            (Some(_), None, _) => return Err(CommitError::Exists),
            (None, Some(_), _) | (None, None, Change::Delete) => return Err(CommitError::Missing),
            (Some(before), Some(expected), _) if before.revision != expected => return Err(CommitError::Conflict),
            (Some(before), _, Change::Put(content)) if content.body == before.body => return Ok(before.clone()),
            (Some(before), _, Change::Delete) => (before.at(revision), true),
            (.., Change::Put(Content { body, summary })) => {
                (Arc::new(Record { key: place.1.clone(), revision, body, summary }), false)
            }
        };
        let transition = Transition { before, record: record.clone(), deleted };
        let after = transition.after().cloned();
        self.changes.push(Committed { collection: place.0.clone(), transition });
        self.pending.insert(place, after);
        Ok(record)
    }
}
