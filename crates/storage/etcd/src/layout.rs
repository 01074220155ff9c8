//! The keys and values in etcd, which `docs/high-availability.md` describes. Any change needs a new format number.

use std::fmt::Display;
use std::ops::Range;
use std::str::FromStr;

use coracle_api::{ObjectKey, Revision};
use coracle_store::Record;

use crate::error::EtcdError;
use crate::proto::{Key, KeyValue, RequestOp};

const FORMAT: u32 = 1;
/// A larger body is stored in chunks of this size, because etcd by default refuses a request of over 1.5 MiB.
pub(crate) const CHUNK_BYTES: usize = 1 << 20;

/// Builds and parses the keys under one prefix.
pub(crate) struct Layout {
    /// The prefix always ends in a slash.
    pub(crate) prefix: String,
}

/// What a key under the prefix holds.
pub(crate) enum ParsedKey {
    Format,
    Head,
    Leader,
    Object {
        collection: String,
        key: ObjectKey,
    },
    Chunk(ChunkId),
    LastDeletion {
        collection: String,
    },
    /// The credentials, or a key that this release does not know.
    Other,
}

/// Identifies one chunk of a large body.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct ChunkId {
    /// The revision of the object version that the body belongs to.
    pub(crate) revision: Revision,
    /// The chunk's position in the body, from 0.
    pub(crate) number: u64,
}

/// The value of an object's key.
pub(crate) struct ObjectValue {
    pub(crate) revision: Revision,
    /// If this is not 0, the body is in that many chunks and `body` is empty.
    pub(crate) chunk_count: u64,
    pub(crate) body: Vec<u8>,
}

/// Returns the value for the head, or for a last deletion.
pub(crate) fn encode_revision(revision: Revision) -> Vec<u8> {
    revision.0.to_string().into()
}

pub(crate) fn decode_revision(kv: &KeyValue) -> Result<Revision, EtcdError> {
    parse_decimal(&kv.value).map(Revision).ok_or_else(|| unreadable(kv))
}

pub(crate) fn decode_object(kv: &KeyValue) -> Result<ObjectValue, EtcdError> {
    let mut parts = kv.value.splitn(3, |byte| *byte == b' ');
    let mut decode = || {
        let revision = Revision(parse_decimal(parts.next()?)?);
        let chunk_count = parse_decimal(parts.next()?)?;
        Some(ObjectValue { revision, chunk_count, body: parts.next()?.to_vec() })
    };
    decode().ok_or_else(|| unreadable(kv))
}

fn parse_decimal<T: FromStr>(digits: &[u8]) -> Option<T> {
    str::from_utf8(digits).ok()?.parse().ok()
}

fn unreadable(kv: &KeyValue) -> EtcdError {
    EtcdError::Damaged(format!("cannot read the key {}", String::from_utf8_lossy(&kv.key)))
}

impl Layout {
    pub(crate) fn new(prefix: &str) -> Self {
        Self { prefix: format!("{}/", prefix.trim_end_matches('/')) }
    }

    fn key(&self, rest: impl Display) -> Key {
        format!("{}{rest}", self.prefix).into()
    }

    /// Returns the range of all keys under the prefix.
    pub(crate) fn all_keys(&self) -> Range<Key> {
        // The range ends at the prefix with its slash replaced by the next ASCII character, which is '0'.
        self.key("")..format!("{}0", &self.prefix[..self.prefix.len() - 1]).into()
    }

    pub(crate) fn format_key(&self) -> Key {
        self.key("format")
    }

    /// Returns the key of the head, which holds the store's newest revision.
    pub(crate) fn head_key(&self) -> Key {
        self.key("head")
    }

    pub(crate) fn credentials_key(&self) -> Key {
        self.key("credentials")
    }

    /// Returns the key that holds the leader's address. It is bound to the leader's lease, and vanishes with it.
    pub(crate) fn leader_key(&self) -> Key {
        self.key("writer")
    }

    pub(crate) fn object_key(&self, collection: &str, key: &ObjectKey) -> Key {
        self.key(format_args!("objects/{collection}/{}/{}", key.namespace, key.name))
    }

    pub(crate) fn last_deletion_key(&self, collection: &str) -> Key {
        self.key(format_args!("deleted/{collection}"))
    }

    /// Returns the range of the chunks of all bodies with these revisions.
    pub(crate) fn chunk_keys(&self, revisions: Range<u64>) -> Range<Key> {
        let prefix_of = |revision| self.key(format_args!("pieces/{revision:020}/"));
        prefix_of(revisions.start)..prefix_of(revisions.end)
    }

    pub(crate) fn put_format(&self) -> RequestOp {
        RequestOp::put(self.format_key(), FORMAT.to_string().into())
    }

    pub(crate) fn put_head(&self, revision: Revision) -> RequestOp {
        RequestOp::put(self.head_key(), encode_revision(revision))
    }

    /// Returns the operations that store a large body's chunks, or none for a small body. Each operation is so large
    /// that it needs a transaction of its own.
    pub(crate) fn put_chunks(&self, record: &Record) -> Vec<RequestOp> {
        if record.body.len() <= CHUNK_BYTES {
            return Vec::new();
        }
        let key = |number| self.key(format_args!("pieces/{:020}/{number}", record.revision.0));
        let body = record.body.bytes();
        let chunks = body.chunks(CHUNK_BYTES).enumerate();
        chunks.map(|(number, chunk)| RequestOp::put(key(number), chunk.into())).collect()
    }

    /// Returns the operation that stores an object. Its chunks, if it needs any, must be stored first.
    pub(crate) fn put_object(&self, collection: &str, record: &Record) -> RequestOp {
        let body = record.body.bytes();
        let (chunk_count, inline_body) = match body.len() {
            ..=CHUNK_BYTES => (0, &body[..]),
            length => (length.div_ceil(CHUNK_BYTES), &[][..]),
        };
        let value = [format!("{} {chunk_count} ", record.revision.0).as_bytes(), inline_body].concat();
        RequestOp::put(self.object_key(collection, &record.key), value)
    }

    pub(crate) fn parse_key(&self, key: &[u8]) -> ParsedKey {
        let rest = key.strip_prefix(self.prefix.as_bytes()).and_then(|rest| str::from_utf8(rest).ok());
        match rest.unwrap_or_default().splitn(4, '/').collect::<Vec<_>>()[..] {
            ["format"] => ParsedKey::Format,
            ["head"] => ParsedKey::Head,
            ["writer"] => ParsedKey::Leader,
            ["objects", collection, namespace, name] => {
                ParsedKey::Object { collection: collection.into(), key: ObjectKey::new(namespace, name) }
            }
            ["pieces", revision, number] => match (revision.parse(), number.parse()) {
                (Ok(revision), Ok(number)) => ParsedKey::Chunk(ChunkId { revision: Revision(revision), number }),
                _ => ParsedKey::Other,
            },
            ["deleted", collection] => ParsedKey::LastDeletion { collection: collection.into() },
            _ => ParsedKey::Other,
        }
    }

    /// Checks that the format and head keys are those of a cluster that this release can use, and returns its revision.
    pub(crate) fn check(&self, format: Option<&KeyValue>, head: Option<&KeyValue>) -> Result<Revision, EtcdError> {
        match (format.and_then(|kv| parse_decimal(&kv.value)), head) {
            (None | Some(0), _) => Err(EtcdError::ForeignPrefix(self.prefix.clone())),
            (Some(format), _) if format > FORMAT => Err(EtcdError::NewerFormat(format)),
            (_, None) => Err(EtcdError::UnfinishedRestore(self.prefix.clone())),
            (_, Some(head)) => decode_revision(head),
        }
    }
}
