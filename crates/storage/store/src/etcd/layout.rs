//! Format 1 of the keys and values in etcd, as `docs/high-availability.md` describes it.

use std::ops::Range;

use coracle_api::{ObjectKey, Revision};

use super::EtcdError;
use super::wire::{Entry, Key, Operation};
use crate::Record;

pub(super) const FORMAT: u32 = 1;
/// A larger body is kept in pieces of this size, because etcd takes no request over 1.5 MiB.
pub(super) const PIECE_BYTES: usize = 1 << 20;

pub(super) struct Layout {
    /// Ends in a slash.
    pub(super) prefix: String,
}

/// What a key holds.
pub(super) enum Place {
    Format,
    Head,
    Writer,
    Object(String, ObjectKey),
    /// One piece, by its number, of the body with this revision.
    Piece(Revision, u64),
    LastDeletion(String),
    Other,
}

/// An object's value.
pub(super) struct Stored {
    pub(super) revision: Revision,
    /// If there are any, they hold the body.
    pub(super) pieces: u64,
    pub(super) body: Vec<u8>,
}

pub(super) fn number(revision: Revision) -> Vec<u8> {
    revision.0.to_string().into()
}

fn parse<T: std::str::FromStr>(digits: &[u8]) -> Option<T> {
    str::from_utf8(digits).ok()?.parse().ok()
}

fn unreadable(entry: &Entry) -> EtcdError {
    EtcdError::Damaged(format!("cannot read the key {}", String::from_utf8_lossy(&entry.key)))
}

pub(super) fn revision_in(entry: &Entry) -> Result<Revision, EtcdError> {
    parse(&entry.value).map(Revision).ok_or_else(|| unreadable(entry))
}

pub(super) fn stored_in(entry: &Entry) -> Result<Stored, EtcdError> {
    let mut parts = entry.value.splitn(3, |byte| *byte == b' ');
    let mut read = || {
        let (revision, pieces) = (Revision(parse(parts.next()?)?), parse(parts.next()?)?);
        Some(Stored { revision, pieces, body: parts.next()?.to_vec() })
    };
    read().ok_or_else(|| unreadable(entry))
}

impl Layout {
    pub(super) fn new(prefix: &str) -> Self {
        Self { prefix: format!("{}/", prefix.trim_end_matches('/')) }
    }

    fn key(&self, rest: impl std::fmt::Display) -> Key {
        format!("{}{rest}", self.prefix).into()
    }

    pub(super) fn everything(&self) -> Range<Key> {
        // '0' follows '/'.
        self.key("")..format!("{}0", &self.prefix[..self.prefix.len() - 1]).into()
    }

    pub(super) fn format(&self) -> Key {
        self.key("format")
    }

    pub(super) fn head(&self) -> Key {
        self.key("head")
    }

    pub(super) fn credentials(&self) -> Key {
        self.key("credentials")
    }

    pub(super) fn writer(&self) -> Key {
        self.key("writer")
    }

    pub(super) fn object(&self, collection: &str, key: &ObjectKey) -> Key {
        self.key(format_args!("objects/{collection}/{}/{}", key.namespace, key.name))
    }

    pub(super) fn last_deletion(&self, collection: &str) -> Key {
        self.key(format_args!("deleted/{collection}"))
    }

    /// The pieces of the bodies with these revisions.
    pub(super) fn pieces(&self, revisions: Range<u64>) -> Range<Key> {
        let first_of = |revision| self.key(format_args!("pieces/{revision:020}/"));
        first_of(revisions.start)..first_of(revisions.end)
    }

    /// Stores the record's pieces, if it needs any. Each needs a transaction of its own.
    pub(super) fn put_pieces(&self, record: &Record) -> Vec<Operation> {
        let split = if record.body.len() > PIECE_BYTES { &record.body[..] } else { &[] };
        let key = |number| self.key(format_args!("pieces/{:020}/{number}", record.revision.0));
        split.chunks(PIECE_BYTES).enumerate().map(|(number, piece)| Operation::put(key(number), piece.into())).collect()
    }

    pub(super) fn put_object(&self, collection: &str, record: &Record) -> Operation {
        let (pieces, body) = match record.body.len() {
            ..=PIECE_BYTES => (0, &record.body[..]),
            length => (length.div_ceil(PIECE_BYTES), &[][..]),
        };
        let value = [format!("{} {pieces} ", record.revision.0).as_bytes(), body].concat();
        Operation::put(self.object(collection, &record.key), value)
    }

    pub(super) fn place(&self, key: &[u8]) -> Place {
        let rest = key.strip_prefix(self.prefix.as_bytes()).and_then(|rest| str::from_utf8(rest).ok());
        match rest.unwrap_or_default().splitn(4, '/').collect::<Vec<_>>()[..] {
            ["format"] => Place::Format,
            ["head"] => Place::Head,
            ["writer"] => Place::Writer,
            ["objects", collection, namespace, name] => {
                Place::Object(collection.into(), ObjectKey::new(namespace, name))
            }
            ["pieces", revision, number] => match (revision.parse(), number.parse()) {
                (Ok(revision), Ok(number)) => Place::Piece(Revision(revision), number),
                _ => Place::Other,
            },
            ["deleted", collection] => Place::LastDeletion(collection.into()),
            _ => Place::Other,
        }
    }

    /// The newest revision, if these two keys are those of a cluster that this release can use.
    pub(super) fn check(&self, format: Option<&Entry>, head: Option<&Entry>) -> Result<Revision, EtcdError> {
        match (format.and_then(|entry| parse(&entry.value)), head) {
            (None | Some(0), _) => Err(EtcdError::Foreign(self.prefix.clone())),
            (Some(format), _) if format > FORMAT => Err(EtcdError::NewerFormat(format)),
            (_, None) => Err(EtcdError::Unfinished(self.prefix.clone())),
            (_, Some(head)) => revision_in(head),
        }
    }
}
