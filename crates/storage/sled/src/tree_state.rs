//! Turns a batch of mutations into changes to sled's tree, without reading the tree.

use std::collections::HashMap;
use std::sync::Arc;

use coracle_api::Revision;
use coracle_store::{Mutation, Record, Snapshot};

use crate::compression::compress;
use crate::layout::{
    CHUNK_BYTES, COMPRESSED_TAG, Entry, HEAD_TAG, LAST_DELETION_TAG, UNCOMPRESSED_TAG, checksum, chunk_key,
    encode_header,
};

/// What must be known about the stored entries in order to encode the next batch. It covers every commit, including
/// those that are only in the WAL.
pub(crate) struct TreeState {
    pub(crate) revision: Revision,
    /// The revision of each collection's last deletion. Together with the revisions of the remaining objects, this
    /// tells when the collection last changed.
    pub(crate) last_deletions: HashMap<Arc<str>, Revision>,
    /// The wrapping sum of the checksums of all objects and last deletions. It reveals an entry that sled has lost,
    /// and a removed entry that has come back.
    pub(crate) checksum: u64,
    /// Objects up to this revision are uncompressed, and all later ones are compressed.
    pub(crate) last_uncompressed_revision: Revision,
    /// The number of chunks of each compressed object that has more than one, by the object's revision.
    chunk_counts: HashMap<Revision, usize>,
}

impl TreeState {
    /// Returns the state of an empty tree.
    pub(crate) fn new() -> Self {
        Self {
            revision: Snapshot::EMPTY.revision,
            last_deletions: HashMap::new(),
            checksum: 0,
            last_uncompressed_revision: Revision(0),
            chunk_counts: HashMap::new(),
        }
    }

    /// Advances the state past `batch`, and returns the entries that store it. The last entry is the new head.
    pub(crate) fn encode(&mut self, batch: &[Mutation]) -> Vec<Entry> {
        let mut entries = Vec::with_capacity(2 * batch.len() + 1);
        for Mutation { collection, transition } in batch {
            self.revision = transition.record.revision;
            if let Some(before) = &transition.before {
                self.remove_object(&mut entries, collection, before);
            }
            match transition.after() {
                Some(after) => self.add_object(&mut entries, collection, after),
                None => {
                    self.set_last_deletion(collection.clone(), self.revision);
                    let key = [&[LAST_DELETION_TAG], collection.as_bytes()].concat();
                    entries.push(insertion(&key, &self.revision.0.to_be_bytes()));
                }
            }
        }
        entries.push(insertion(&[HEAD_TAG], &self.head()));
        entries
    }

    /// Returns the head's value: the revision, and then the checksum.
    pub(crate) fn head(&self) -> [u8; 16] {
        (u128::from(self.revision.0) << 64 | u128::from(self.checksum)).to_be_bytes()
    }

    /// Remembers how long a compressed object is, so that all of its chunks can be removed later.
    pub(crate) fn set_compressed_length(&mut self, revision: Revision, length: usize) {
        if length > CHUNK_BYTES {
            self.chunk_counts.insert(revision, length.div_ceil(CHUNK_BYTES));
        }
    }

    /// Replaces the collection's last deletion, in the checksum too.
    pub(crate) fn set_last_deletion(&mut self, collection: Arc<str>, revision: Revision) {
        let checksum_at = |revision| checksum(revision, &[collection.as_bytes()]);
        let replaced = self.last_deletions.insert(collection.clone(), revision).map_or(0, checksum_at);
        self.checksum = self.checksum.wrapping_add(checksum_at(revision)).wrapping_sub(replaced);
    }

    fn add_object(&mut self, entries: &mut Vec<Entry>, collection: &str, record: &Record) {
        let value = [encode_header(collection, &record.key).as_slice(), &record.body.bytes()].concat();
        self.checksum = self.checksum.wrapping_add(checksum(record.revision, &[&value]));
        let compressed = compress(&value);
        self.set_compressed_length(record.revision, compressed.len());
        for (number, chunk) in (0..).zip(compressed.chunks(CHUNK_BYTES)) {
            entries.push(insertion(&chunk_key(COMPRESSED_TAG, record.revision, number), chunk));
        }
    }

    fn remove_object(&mut self, entries: &mut Vec<Entry>, collection: &str, record: &Record) {
        let header = encode_header(collection, &record.key);
        self.checksum = self.checksum.wrapping_sub(checksum(record.revision, &[&header, &record.body.bytes()]));
        let (tag, chunk_count) = if record.revision <= self.last_uncompressed_revision {
            (UNCOMPRESSED_TAG, (header.len() + record.body.len()).div_ceil(CHUNK_BYTES))
        } else {
            (COMPRESSED_TAG, self.chunk_counts.remove(&record.revision).unwrap_or(1))
        };
        for number in (0..).take(chunk_count) {
            entries.push(((&chunk_key(tag, record.revision, number)).into(), None));
        }
    }
}

fn insertion(key: &[u8], value: &[u8]) -> Entry {
    (key.into(), Some(value.into()))
}
