//! The keys and values of every format, as `docs/storage.md` describes them. Changing any of this is a new format.

use std::collections::HashMap;
use std::sync::Arc;

use bytes::{Buf, BufMut, Bytes};
use coracle_api::{ObjectKey, Revision};

use super::journal::Entry;
use super::packing;
use crate::backend::{Committed, Snapshot};
use crate::{Problem, Record};

pub(super) const HEAD: u8 = 0;
const LAST_DELETION: u8 = 1;
/// A piece of an object that format 1 wrote. It stays until the object changes.
const PLAIN: u8 = 2;
const PACKED: u8 = 3;

/// A sled leaf holds about twenty values at most. One over 128 KiB would go to a file that sled never syncs.
const PIECE_BYTES: usize = 4096;

/// What has to be remembered of the stored entries in order to add a batch.
pub(super) struct Ledger {
    pub(super) revision: Revision,
    /// With the revisions of the objects that remain, this tells when each collection last changed.
    pub(super) last_deletions: HashMap<Arc<str>, Revision>,
    /// The wrapping sum of the checksums of all that is stored. A lost or resurrected entry changes it.
    digest: u64,
    /// Every object after this revision is packed, and no other.
    newest_plain: Revision,
    /// How many pieces a packed object has, for the few with more than one.
    pieces: HashMap<Revision, usize>,
}

impl Ledger {
    pub(super) fn new() -> Self {
        Self {
            revision: Snapshot::EMPTY.revision,
            last_deletions: HashMap::new(),
            digest: 0,
            newest_plain: Revision(0),
            pieces: HashMap::new(),
        }
    }

    /// Takes account of `batch`, and gives the changes that store it.
    pub(super) fn record(&mut self, batch: &[Committed]) -> Vec<Entry> {
        let mut entries = Vec::with_capacity(2 * batch.len() + 1);
        for Committed { collection, transition } in batch {
            self.revision = transition.record.revision;
            if let Some(before) = &transition.before {
                self.remove_object(&mut entries, collection, before);
            }
            match transition.after() {
                Some(after) => self.add_object(&mut entries, collection, after),
                None => {
                    self.note_deletion(collection.clone(), self.revision);
                    let key = [&[LAST_DELETION], collection.as_bytes()].concat();
                    entries.push(set(&key, &self.revision.0.to_be_bytes()));
                }
            }
        }
        entries.push(set(&[HEAD], &self.head()));
        entries
    }

    fn add_object(&mut self, entries: &mut Vec<Entry>, collection: &str, record: &Record) {
        let value = [header(collection, &record.key).as_slice(), &record.body].concat();
        self.digest = self.digest.wrapping_add(checksum(record.revision, &[&value]));
        let packed = packing::pack(&value);
        self.note_length(record.revision, packed.len());
        for (number, piece) in (0..).zip(packed.chunks(PIECE_BYTES)) {
            entries.push(set(&piece_key(PACKED, record.revision, number), piece));
        }
    }

    fn note_length(&mut self, revision: Revision, packed: usize) {
        if packed > PIECE_BYTES {
            self.pieces.insert(revision, packed.div_ceil(PIECE_BYTES));
        }
    }

    fn remove_object(&mut self, entries: &mut Vec<Entry>, collection: &str, record: &Record) {
        let header = header(collection, &record.key);
        self.digest = self.digest.wrapping_sub(checksum(record.revision, &[&header, &record.body]));
        let (tag, pieces) = if record.revision <= self.newest_plain {
            (PLAIN, (header.len() + record.body.len()).div_ceil(PIECE_BYTES))
        } else {
            (PACKED, self.pieces.remove(&record.revision).unwrap_or(1))
        };
        for number in (0..).take(pieces) {
            entries.push(((&piece_key(tag, record.revision, number)).into(), None));
        }
    }

    fn note_deletion(&mut self, collection: Arc<str>, revision: Revision) {
        let sum = |revision| checksum(revision, &[collection.as_bytes()]);
        let replaced = self.last_deletions.insert(collection.clone(), revision).map_or(0, sum);
        self.digest = self.digest.wrapping_add(sum(revision)).wrapping_sub(replaced);
    }

    pub(super) fn head(&self) -> [u8; 16] {
        (u128::from(self.revision.0) << 64 | u128::from(self.digest)).to_be_bytes()
    }
}

/// An object's pieces, joined.
pub(super) struct Joined {
    tag: u8,
    revision: Revision,
    bytes: Vec<u8>,
}

pub(super) struct Object {
    pub(super) collection: String,
    pub(super) key: ObjectKey,
    pub(super) revision: Revision,
    pub(super) body: Bytes,
    pub(super) checksum: u64,
}

impl Joined {
    /// An object that cannot be read is passed over, and then found missing by [`Scan::verify`].
    pub(super) fn open(self) -> Option<Object> {
        let Self { tag, revision, bytes } = self;
        let plain = if tag == PACKED { packing::unpack(&bytes)? } else { bytes };
        let mut rest = plain.as_slice();
        let [collection, namespace, name] = [(); 3].map(|()| take_text(&mut rest));
        let (key, checksum) = (ObjectKey { namespace: namespace?, name: name? }, checksum(revision, &[&plain]));
        Some(Object { collection: collection?, key, revision, body: Bytes::copy_from_slice(rest), checksum })
    }
}

/// Rebuilds the ledger from every entry, taken in key order, and joins the objects' pieces.
pub(super) struct Scan {
    ledger: Ledger,
    head: Option<[u8; 16]>,
    current: Option<Joined>,
}

impl Scan {
    pub(super) fn new() -> Self {
        Self { ledger: Ledger::new(), head: None, current: None }
    }

    /// Gives the object before this entry, if this entry begins another.
    pub(super) fn add(&mut self, key: &[u8], value: &[u8]) -> Option<Joined> {
        match *key {
            [HEAD] => self.head = value.try_into().ok(),
            [LAST_DELETION, ref collection @ ..] => {
                self.ledger.note_deletion(String::from_utf8_lossy(collection).into(), leading_revision(value));
            }
            [tag @ (PLAIN | PACKED), ref place @ ..] => {
                let revision = leading_revision(place);
                if tag == PLAIN {
                    self.ledger.newest_plain = revision;
                }
                let Some(current) = self.current.as_mut().filter(|current| current.revision == revision) else {
                    return self.current.replace(Joined { tag, revision, bytes: value.to_vec() });
                };
                current.bytes.extend_from_slice(value);
                if tag == PACKED {
                    self.ledger.note_length(revision, current.bytes.len());
                }
            }
            _ => {}
        }
        None
    }

    /// The last object, once there are no more entries.
    pub(super) fn finish(&mut self) -> Option<Joined> {
        self.current.take()
    }

    /// `objects` is the wrapping sum of the objects' checksums.
    pub(super) fn verify(mut self, objects: u64, acknowledged: Revision) -> Result<Ledger, Problem> {
        let found = self.head.map(|head| leading_revision(&head)).unwrap_or_default();
        if found < acknowledged {
            let loss = format!("writes were acknowledged up to revision {acknowledged}, but its log ends at {found}");
            return Err(Problem::Damaged(loss));
        }
        self.ledger.revision = found;
        self.ledger.digest = self.ledger.digest.wrapping_add(objects);
        if self.head != Some(self.ledger.head()) {
            return Err(Problem::Damaged(format!("its objects do not match the checksum of revision {found}")));
        }
        Ok(self.ledger)
    }
}

fn set(key: &[u8], value: &[u8]) -> Entry {
    (key.into(), Some(value.into()))
}

/// Keying by revision keeps keys short, and sends every write to the end of the tree, which sled has in memory.
fn piece_key(tag: u8, revision: Revision, number: u32) -> [u8; 13] {
    let mut key = [tag; 13];
    key[1..9].copy_from_slice(&revision.0.to_be_bytes());
    key[9..].copy_from_slice(&number.to_be_bytes());
    key
}

fn header(collection: &str, key: &ObjectKey) -> Vec<u8> {
    let mut header = Vec::with_capacity(128);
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
