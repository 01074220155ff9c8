//! A collection's recent changes. Watches resume from them, and lists at a past revision are rebuilt from them.

use std::collections::VecDeque;
use std::sync::Arc;

use coracle_api::Revision;

use crate::body::Compressor;
use crate::error::ReadError;
use crate::record::Record;

/// The newest transitions, up to this size, are left uncompressed, because watchers may still be reading them.
const RECENT_BYTES: usize = 1 << 20;

/// What one revision did to one object.
#[derive(Clone)]
pub struct Transition {
    /// The previous version, or `None` if this revision created the object.
    pub before: Option<Arc<Record>>,
    /// The new version. For a deletion, this is the object's last content with the deletion's revision.
    pub record: Arc<Record>,
    /// Whether this revision deleted the object.
    pub deleted: bool,
}

impl Transition {
    /// Returns the new version, or `None` for a deletion.
    pub fn after(&self) -> Option<&Arc<Record>> {
        (!self.deleted).then_some(&self.record)
    }

    /// Returns the record for the `Deleted` event of a watcher whose filter the object has stopped matching. As in
    /// Kubernetes, that is the previous content with the new revision.
    pub(crate) fn deleted_event_record(&self) -> Arc<Record> {
        match &self.before {
            Some(before) if !self.deleted => before.with_revision(self.record.revision),
            _ => self.record.clone(),
        }
    }

    /// Each version is shared by two transitions, the one that wrote it and the one that replaced it. Counting only
    /// the larger of a transition's two versions bounds the memory without counting every version twice.
    fn estimated_bytes(&self) -> usize {
        self.record.estimated_bytes().max(self.before.as_ref().map_or(0, |before| before.estimated_bytes()))
    }
}

/// The newest transitions of one collection, oldest first.
pub(crate) struct History {
    transitions: VecDeque<Transition>,
    bytes: usize,
    /// The number and the size of the newest transitions, whose replaced versions have yet to be compressed.
    recent_count: usize,
    recent_bytes: usize,
    compressor: Compressor,
    /// The history holds every change after this revision, and none up to it.
    compacted_revision: Revision,
}

impl Default for History {
    fn default() -> Self {
        Self::starting_at(Revision::default())
    }
}

impl History {
    /// Returns an empty history for a collection that last changed at `revision`.
    pub(crate) fn starting_at(revision: Revision) -> Self {
        Self {
            transitions: VecDeque::new(),
            bytes: 0,
            recent_count: 0,
            recent_bytes: 0,
            compressor: Compressor::packed(),
            compacted_revision: revision,
        }
    }

    /// Returns the revision of the collection's last change.
    pub(crate) fn last_revision(&self) -> Revision {
        self.transitions.back().map_or(self.compacted_revision, |newest| newest.record.revision)
    }

    /// Adds a transition, and compresses the versions that are no longer recent.
    ///
    /// A deleted version is compressed at once. After many deletions, each of the last few hundred would otherwise be
    /// all that is left on one of the allocator's pages, until the collection changes again.
    pub(crate) fn push(&mut self, transition: Transition) {
        self.bytes += transition.estimated_bytes();
        self.recent_bytes += transition.estimated_bytes();
        self.recent_count += 1;
        let is_deletion = transition.deleted;
        self.transitions.push_back(transition);
        if is_deletion {
            self.compress_replaced_version(self.transitions.len() - 1);
        }
        while self.recent_bytes > RECENT_BYTES {
            let position = self.transitions.len() - self.recent_count;
            self.recent_bytes -= self.transitions[position].estimated_bytes();
            self.recent_count -= 1;
            if !self.transitions[position].deleted {
                self.compress_replaced_version(position);
            }
        }
    }

    /// Removes and returns the oldest transition, unless the history fits in `max_bytes`.
    pub(crate) fn pop_excess(&mut self, max_bytes: usize) -> Option<Transition> {
        let oldest = self.transitions.pop_front_if(|_| self.bytes > max_bytes)?;
        self.bytes -= oldest.estimated_bytes();
        if self.recent_count > self.transitions.len() {
            self.recent_bytes -= oldest.estimated_bytes();
            self.recent_count -= 1;
        }
        self.compacted_revision = oldest.record.revision;
        Some(oldest)
    }

    /// Compresses the version that a transition replaced, in both of the transitions that share it.
    ///
    /// The copy is worth making even if it is no smaller, or the version is compressed already. After many deletions the
    /// originals lie scattered over memory that is otherwise free, and would keep the allocator from returning it.
    fn compress_replaced_version(&mut self, position: usize) {
        let transition = &mut self.transitions[position];
        let Some(before) = &transition.before else { return };
        let Some(compressed) = before.compressed(&mut self.compressor) else { return };
        if transition.deleted && transition.record.body == before.body {
            transition.record = compressed.with_revision(transition.record.revision);
        }
        transition.before = Some(compressed.clone());
        if let Ok(written) = self.transitions.binary_search_by_key(&compressed.revision, |each| each.record.revision) {
            self.transitions[written].record = compressed;
        }
    }

    /// Drops every transition.
    pub(crate) fn compact(&mut self) {
        *self = Self::starting_at(self.last_revision());
    }

    /// Returns the changes after `revision`, oldest first, or an error if any of them has been dropped.
    pub(crate) fn since(&self, revision: Revision) -> Result<impl Iterator<Item = &Transition>, ReadError> {
        if revision < self.compacted_revision {
            return Err(ReadError::Expired { oldest: self.compacted_revision });
        }
        let start = self.transitions.partition_point(|transition| transition.record.revision <= revision);
        Ok(self.transitions.range(start..))
    }
}
