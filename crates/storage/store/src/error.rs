//! The reasons for which a read or a write is refused.

use std::sync::Arc;

use coracle_api::{ObjectKey, Revision};

/// Why a list or a watch cannot start at the revision that it asked for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ReadError {
    /// The history does not reach back that far. `oldest` is the earliest revision that still works.
    #[error("too old resource version: the oldest available is {oldest}")]
    Expired { oldest: Revision },
    /// The store has not reached that revision.
    #[error("too large resource version: the current one is {current}")]
    Future { current: Revision },
}

/// Why a write was refused, or why its result is unknown.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum CommitError {
    /// The write expected no object, and there is one.
    #[error("the object already exists")]
    AlreadyExists,
    /// The write expected an object, and there is none.
    #[error("the object was not found")]
    NotFound,
    /// The object's revision is not the one that the write expected.
    #[error("the object has been modified")]
    Conflict,
    /// One of the write's parents, in the collection `parent`, is deleted or terminating.
    #[error("the deletion of what {key} belongs to in {parent} has begun")]
    ParentDeleted { key: ObjectKey, parent: Arc<str> },
    /// The back end failed. The write that met the failure may still turn out to be stored after a restart.
    #[error("storage failed and takes no writes until a restart: {0}")]
    Failed(String),
    /// The shared storage failed, or this server is not the leader. The write may or may not have been stored.
    #[error("the write may or may not have been stored: {0}")]
    Interrupted(String),
    /// The store was closed before the write reached the writer.
    #[error("the store is closed")]
    Closed,
}
