//! The data that passes between the store and a back end. A back end loads one [`Snapshot`] when it opens, and from
//! then on stores batches of [`Mutation`]s. Reads never reach it.

use std::io;
use std::sync::Arc;

use coracle_api::Revision;

use crate::history::Transition;
use crate::record::Record;

/// Durable storage for the commits of one server. The store calls it from a thread of its own, so it may block.
pub trait Backend: Send {
    /// Stores all of the batch or none of it. The batch is in revision order, and must be durable when this returns
    /// `Ok`. After an error the store never calls this again.
    fn commit(&mut self, batch: &[Mutation]) -> io::Result<()>;
}

/// An accepted write that changes an object, with the revision that it was given.
pub struct Mutation {
    /// The name of the object's collection, such as `pods`.
    pub collection: Arc<str>,
    /// The object before and after the write.
    pub transition: Transition,
}

/// Everything that a back end holds at one revision.
pub struct Snapshot {
    /// The revision of the last commit.
    pub revision: Revision,
    /// Every collection that has ever changed, even if it is empty.
    pub collections: Vec<CollectionSnapshot>,
}

impl Snapshot {
    /// The state of a new store. It is at revision 1, because to clients revision 0 means "any revision".
    pub const EMPTY: Self = Self { revision: Revision(1), collections: Vec::new() };
}

/// One collection of a [`Snapshot`].
pub struct CollectionSnapshot {
    /// The collection's name, such as `pods`.
    pub name: Arc<str>,
    /// The revision of its last change, which may be a deletion. A watch from an earlier revision has expired.
    pub changed_at: Revision,
    /// The current version of each of its objects, in any order.
    pub records: Vec<Arc<Record>>,
}
