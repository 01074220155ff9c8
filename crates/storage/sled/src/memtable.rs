//! The changes that are in the WAL but not yet in sled.

use foldhash::HashMap;
use sled::IVec;

use crate::layout::Entry;

/// The net effect of several commits: the newest value of each key, or `None` for a key that sled must remove.
#[derive(Default)]
pub(crate) struct Memtable(HashMap<IVec, Option<IVec>>);

impl Memtable {
    /// Adds entries in commit order.
    ///
    /// A removal cancels an insertion that is still here, so a short-lived version never reaches sled. That is safe
    /// because only chunks are ever removed, and a chunk's key is inserted only once: sled cannot have it as well.
    pub(crate) fn add(&mut self, entries: impl IntoIterator<Item = Entry>) {
        for (key, value) in entries {
            if value.is_some() || self.0.remove(&key).is_none() {
                self.0.insert(key, value);
            }
        }
    }

    /// Returns the value that is waiting to be written for `key`.
    pub(crate) fn get(&self, key: &[u8]) -> Option<&[u8]> {
        self.0.get(key)?.as_deref()
    }

    /// Empties the memtable into a batch for sled. Returns `None` if it is already empty.
    pub(crate) fn take_batch(&mut self) -> Option<sled::Batch> {
        let mut batch = (!self.0.is_empty()).then(sled::Batch::default)?;
        for (key, value) in self.0.drain() {
            match value {
                Some(value) => batch.insert(key, value),
                None => batch.remove(key),
            }
        }
        Some(batch)
    }

    #[cfg(test)]
    pub(crate) fn into_sorted_entries(self) -> Vec<Entry> {
        let mut entries = Vec::from_iter(self.0);
        entries.sort();
        entries
    }
}
