//! Lets an index of stored objects catch up with only those that have changed.

use coracle_api::Revision;
use coracle_store::Changes;

use crate::storage::Reader;

/// How far an index has followed one collection. The index catches up when it is used, so it is never behind a commit.
pub(crate) struct Cursor {
    collection: &'static str,
    seen: Option<Revision>,
}

impl Cursor {
    pub(crate) fn new(collection: &'static str) -> Self {
        Self { collection, seen: None }
    }

    pub(crate) fn is_current(&self, reader: &Reader) -> bool {
        self.seen == Some(reader.changed_at(self.collection))
    }

    /// Makes the next [`Self::advance`] start afresh.
    pub(crate) fn reset(&mut self) {
        self.seen = None;
    }

    /// Returns the changes that the index has not seen yet.
    pub(crate) fn advance(&mut self, reader: &Reader) -> Changes {
        let changes = reader.changes(self.collection, self.seen);
        self.seen = Some(changes.changed_at);
        changes
    }
}
