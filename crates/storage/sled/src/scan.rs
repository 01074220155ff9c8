//! Decodes the entries of sled's tree at start-up, and checks that none is missing.

use bytes::Bytes;
use coracle_api::{ObjectKey, Revision};

use crate::compression::decompress;
use crate::error::OpenErrorKind;
use crate::layout::{
    COMPRESSED_TAG, HEAD_TAG, LAST_DELETION_TAG, UNCOMPRESSED_TAG, checksum, leading_revision, take_header,
};
use crate::tree_state::TreeState;

/// An object as it is stored, with its chunks joined.
pub(crate) struct EncodedObject {
    tag: u8,
    revision: Revision,
    bytes: Vec<u8>,
}

/// An object that has been decompressed and split into its parts.
pub(crate) struct DecodedObject {
    pub(crate) collection: String,
    pub(crate) key: ObjectKey,
    pub(crate) revision: Revision,
    pub(crate) body: Bytes,
    pub(crate) checksum: u64,
}

impl EncodedObject {
    /// Returns `None` if the object is damaged. The caller may skip it, because [`Scan::verify`] then reports that the
    /// checksum does not match.
    pub(crate) fn decode(self) -> Option<DecodedObject> {
        let Self { tag, revision, bytes } = self;
        let value = if tag == COMPRESSED_TAG { decompress(&bytes)? } else { bytes };
        let mut rest = value.as_slice();
        let (collection, key) = take_header(&mut rest)?;
        let body = Bytes::copy_from_slice(rest);
        Some(DecodedObject { collection, key, revision, body, checksum: checksum(revision, &[&value]) })
    }
}

/// Takes every entry of the tree in key order. It joins the chunks of each object, and rebuilds the [`TreeState`].
pub(crate) struct Scan {
    tree_state: TreeState,
    head: Option<[u8; 16]>,
    /// The object whose chunks are being joined.
    current: Option<EncodedObject>,
}

impl Scan {
    pub(crate) fn new() -> Self {
        Self { tree_state: TreeState::new(), head: None, current: None }
    }

    /// Takes the next entry. If that is the first chunk of an object, the previous object is complete and is returned.
    pub(crate) fn add(&mut self, key: &[u8], value: &[u8]) -> Option<EncodedObject> {
        match *key {
            [HEAD_TAG] => self.head = value.try_into().ok(),
            [LAST_DELETION_TAG, ref collection @ ..] => {
                self.tree_state.set_last_deletion(String::from_utf8_lossy(collection).into(), leading_revision(value));
            }
            [tag @ (UNCOMPRESSED_TAG | COMPRESSED_TAG), ref rest @ ..] => {
                let revision = leading_revision(rest);
                if tag == UNCOMPRESSED_TAG {
                    self.tree_state.last_uncompressed_revision = revision;
                }
                let Some(current) = self.current.as_mut().filter(|current| current.revision == revision) else {
                    return self.current.replace(EncodedObject { tag, revision, bytes: value.to_vec() });
                };
                current.bytes.extend_from_slice(value);
                if tag == COMPRESSED_TAG {
                    self.tree_state.set_compressed_length(revision, current.bytes.len());
                }
            }
            _ => {}
        }
        None
    }

    /// Returns the last object. Call this after the last entry.
    pub(crate) fn finish(&mut self) -> Option<EncodedObject> {
        self.current.take()
    }

    /// Checks that the tree has reached the acknowledged revision, and that its contents match the head's checksum.
    /// `objects_checksum` is the wrapping sum of the decoded objects' checksums.
    pub(crate) fn verify(mut self, objects_checksum: u64, acknowledged: Revision) -> Result<TreeState, OpenErrorKind> {
        let found = self.head.map(|head| leading_revision(&head)).unwrap_or_default();
        if found < acknowledged {
            let loss = format!("writes were acknowledged up to revision {acknowledged}, but its log ends at {found}");
            return Err(OpenErrorKind::Damaged(loss));
        }
        self.tree_state.revision = found;
        self.tree_state.checksum = self.tree_state.checksum.wrapping_add(objects_checksum);
        if self.head != Some(self.tree_state.head()) {
            return Err(OpenErrorKind::Damaged(format!("its objects do not match the checksum of revision {found}")));
        }
        Ok(self.tree_state)
    }
}
