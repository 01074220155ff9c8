//! The keys and values in sled's tree, which `docs/storage.md` describes. Any change to them needs a new format number.

use bytes::{Buf, BufMut};
use coracle_api::{ObjectKey, Revision};
use sled::IVec;

/// The whole key of the head, which holds the newest revision and a checksum of everything else in the tree.
pub(crate) const HEAD_TAG: u8 = 0;
/// The first byte of the key that holds the revision of a collection's last deletion.
pub(crate) const LAST_DELETION_TAG: u8 = 1;
/// The first byte of the key of a chunk of an uncompressed object. Nothing writes these, but a valid folder may hold
/// some: the first release converted older folders to format 3 without rewriting their objects.
pub(crate) const UNCOMPRESSED_TAG: u8 = 2;
/// The first byte of the key of a chunk of a compressed object.
pub(crate) const COMPRESSED_TAG: u8 = 3;

/// Objects are split into chunks of this size. A leaf of sled's tree holds at most about twenty values, and sled would
/// write a leaf of over 128 KiB to a separate file that it never syncs.
pub(crate) const CHUNK_BYTES: usize = 4096;

/// A key in the tree with its new value, or with `None` if the key is removed.
pub(crate) type Entry = (IVec, Option<IVec>);

/// Returns the key of one chunk of the object version that was written at `revision`.
///
/// Objects are keyed by revision rather than by name. That keeps keys short, and sends every insertion to the end of
/// the tree, which sled has in its cache.
pub(crate) fn chunk_key(tag: u8, revision: Revision, chunk_number: u32) -> [u8; 13] {
    let mut key = [tag; 13];
    key[1..9].copy_from_slice(&revision.0.to_be_bytes());
    key[9..].copy_from_slice(&chunk_number.to_be_bytes());
    key
}

/// Returns the bytes that precede an object's body: its collection, namespace and name, each after its length.
pub(crate) fn encode_header(collection: &str, key: &ObjectKey) -> Vec<u8> {
    let mut header = Vec::with_capacity(128);
    for text in [collection, &key.namespace, &key.name] {
        header.put_u32(text.len() as u32);
        header.put_slice(text.as_bytes());
    }
    header
}

/// Removes the header from the front of `bytes`, and returns the collection and key in it.
pub(crate) fn take_header(bytes: &mut &[u8]) -> Option<(String, ObjectKey)> {
    let mut take_text = || {
        let length = bytes.try_get_u32().ok()? as usize;
        String::from_utf8(bytes.split_off(..length)?.to_vec()).ok()
    };
    let collection = take_text()?;
    let namespace = take_text()?;
    let name = take_text()?;
    Some((collection, ObjectKey { namespace, name }))
}

/// Returns the revision in the first eight bytes, or 0 if there are fewer.
pub(crate) fn leading_revision(mut bytes: &[u8]) -> Revision {
    Revision(bytes.try_get_u64().unwrap_or_default())
}

/// Returns what one object, or one last deletion, adds to the checksum in the head.
pub(crate) fn checksum(revision: Revision, parts: &[&[u8]]) -> u64 {
    let mut hasher = crc32fast::Hasher::new();
    hasher.update(&revision.0.to_be_bytes());
    parts.iter().for_each(|part| hasher.update(part));
    hasher.finalize().into()
}
