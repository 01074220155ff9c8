//! The keys and values of format 1, as `docs/storage.md` describes them. Changing any of this is a new format.

use std::collections::HashMap;
use std::sync::Arc;

use bytes::{Buf, BufMut, Bytes};
use coracle_api::{ObjectKey, Revision};

use crate::backend::{Committed, Snapshot};
use crate::{Problem, Record};

const HEAD: u8 = 0;
const LAST_DELETION: u8 = 1;
const OBJECT: u8 = 2;

/// A sled leaf holds about twenty values at most. One over 128 KiB would go to a file that sled never syncs.
const PIECE_BYTES: usize = 4096;

/// What has to be remembered of the stored entries in order to add a batch.
pub(super) struct Ledger {
    pub(super) revision: Revision,
    /// With the revisions of the objects that remain, this tells when each collection last changed.
    pub(super) last_deletions: HashMap<Arc<str>, Revision>,
    /// The wrapping sum of the checksums of all that is stored. A lost or resurrected entry changes it.
    digest: u64,
}

impl Ledger {
    pub(super) fn new() -> Self {
        Self { revision: Snapshot::EMPTY.revision, last_deletions: HashMap::new(), digest: 0 }
    }

    /// Takes account of `batch`, and gives the changes that store it.
    pub(super) fn record(&mut self, batch: &[Committed]) -> sled::Batch {
        let mut entries = sled::Batch::default();
        for Committed { collection, transition } in batch {
            self.revision = transition.record.revision;
            if let Some(before) = &transition.before {
                self.remove_object(&mut entries, collection, before);
            }
            match transition.after() {
                Some(after) => self.add_object(&mut entries, collection, after),
                None => {
                    self.note_deletion(collection.clone(), self.revision);
                    entries.insert([&[LAST_DELETION], collection.as_bytes()].concat(), &self.revision.0.to_be_bytes());
                }
            }
        }
        entries.insert(&[HEAD], &self.head());
        entries
    }

    fn add_object(&mut self, entries: &mut sled::Batch, collection: &str, record: &Record) {
        let mut value = header(collection, &record.key);
        value.extend_from_slice(&record.body);
        self.digest = self.digest.wrapping_add(checksum(record.revision, &[&value]));
        for (number, piece) in (0..).zip(value.chunks(PIECE_BYTES)) {
            entries.insert(piece_key(record.revision, number), piece);
        }
    }

    fn remove_object(&mut self, entries: &mut sled::Batch, collection: &str, record: &Record) {
        let header = header(collection, &record.key);
        self.digest = self.digest.wrapping_sub(checksum(record.revision, &[&header, &record.body]));
        for number in (0..).take((header.len() + record.body.len()).div_ceil(PIECE_BYTES)) {
            entries.remove(piece_key(record.revision, number));
        }
    }

    fn note_deletion(&mut self, collection: Arc<str>, revision: Revision) {
        let sum = |revision| checksum(revision, &[collection.as_bytes()]);
        let replaced = self.last_deletions.insert(collection.clone(), revision).map_or(0, sum);
        self.digest = self.digest.wrapping_add(sum(revision)).wrapping_sub(replaced);
    }

    fn head(&self) -> [u8; 16] {
        (u128::from(self.revision.0) << 64 | u128::from(self.digest)).to_be_bytes()
    }
}

pub(super) struct Object {
    pub(super) collection: String,
    pub(super) key: ObjectKey,
    pub(super) revision: Revision,
    pub(super) body: Bytes,
}

/// Rebuilds the ledger and the objects from every entry, taken in key order.
pub(super) struct Scan {
    ledger: Ledger,
    head: Option<[u8; 16]>,
    objects: Vec<Object>,
    /// The object whose pieces are arriving, and those so far.
    current: Revision,
    pieces: Vec<u8>,
}

impl Scan {
    pub(super) fn new() -> Self {
        Self { ledger: Ledger::new(), head: None, objects: Vec::new(), current: Revision(0), pieces: Vec::new() }
    }

    /// An entry that cannot be read is passed over, and then found missing by [`Self::verify`].
    pub(super) fn add(&mut self, key: &[u8], value: &[u8]) {
        match key {
            [HEAD] => self.head = value.try_into().ok(),
            [LAST_DELETION, collection @ ..] => {
                self.ledger.note_deletion(String::from_utf8_lossy(collection).into(), leading_revision(value));
            }
            [OBJECT, place @ ..] => {
                if leading_revision(place) != self.current {
                    self.finish_object();
                    self.current = leading_revision(place);
                }
                self.pieces.extend_from_slice(value);
            }
            _ => {}
        }
    }

    pub(super) fn verify(mut self, acknowledged: Revision) -> Result<(Ledger, Vec<Object>), Problem> {
        self.finish_object();
        let found = self.head.map(|head| leading_revision(&head)).unwrap_or_default();
        if found < acknowledged {
            let loss = format!("writes were acknowledged up to revision {acknowledged}, but its log ends at {found}");
            return Err(Problem::Damaged(loss));
        }
        self.ledger.revision = found;
        if self.head != Some(self.ledger.head()) {
            return Err(Problem::Damaged(format!("its objects do not match the checksum of revision {found}")));
        }
        Ok((self.ledger, self.objects))
    }

    fn finish_object(&mut self) {
        let mut rest = self.pieces.as_slice();
        if let [Some(collection), Some(namespace), Some(name)] = [(); 3].map(|()| take_text(&mut rest)) {
            let (key, body) = (ObjectKey { namespace, name }, Bytes::copy_from_slice(rest));
            self.objects.push(Object { collection, key, revision: self.current, body });
            self.ledger.digest = self.ledger.digest.wrapping_add(checksum(self.current, &[&self.pieces]));
        }
        self.pieces.clear();
    }
}

/// Keying by revision keeps keys short, and sends every write to the end of the tree, which sled has in memory.
fn piece_key(revision: Revision, number: u32) -> Vec<u8> {
    [&[OBJECT][..], &revision.0.to_be_bytes(), &number.to_be_bytes()].concat()
}

fn header(collection: &str, key: &ObjectKey) -> Vec<u8> {
    let mut header = Vec::new();
    for text in [collection, &key.namespace, &key.name] {
        header.put_u32(text.len() as u32);
        header.put_slice(text.as_bytes());
    }
    header
}

fn take_text(bytes: &mut &[u8]) -> Option<String> {
    let length = bytes.try_get_u32().ok()? as usize;
    String::from_utf8(bytes.split_off(..length)?.to_vec()).ok()
}

fn leading_revision(mut bytes: &[u8]) -> Revision {
    Revision(bytes.try_get_u64().unwrap_or_default())
}

fn checksum(revision: Revision, parts: &[&[u8]]) -> u64 {
    let mut hasher = crc32fast::Hasher::new();
    hasher.update(&revision.0.to_be_bytes());
    parts.iter().for_each(|part| hasher.update(part));
    hasher.finalize().into()
}
