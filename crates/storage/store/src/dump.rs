//! A copy of all of a store's objects, from which a backup is made and an empty back end is filled.

use std::sync::Arc;

use coracle_api::{ObjectKey, Revision};

use crate::backend::Mutation;
use crate::history::Transition;
use crate::record::{Record, Summary};

/// A restore is recorded as a deletion in this collection, which is no resource's. No watch or list may start before
/// that deletion, in any collection, even one that the backup did not contain.
pub(crate) const RESTORE_MARKER_COLLECTION: &str = "*";

/// All of a store's objects at one revision.
pub struct Dump {
    /// The store's revision. For a restore it must be greater than every object's, and history begins there.
    pub revision: Revision,
    /// Every object with the name of its collection, in revision order.
    pub objects: Vec<(Arc<str>, Arc<Record>)>,
}

impl Dump {
    /// Returns the mutations that restore this dump into an empty back end: a creation for each object, which keeps
    /// its revision, and then the marker of the restore.
    pub fn into_mutations(self) -> Vec<Mutation> {
        let mutation = |collection, record, deleted| Mutation {
            collection,
            transition: Transition { before: None, record, deleted },
        };
        let marker = Arc::new(Record {
            key: ObjectKey::cluster(""),
            revision: self.revision,
            body: Default::default(),
            summary: Summary::default(),
        });
        let creations = self.objects.into_iter().map(|(collection, record)| mutation(collection, record, false));
        creations.chain([mutation(RESTORE_MARKER_COLLECTION.into(), marker, true)]).collect()
    }
}
