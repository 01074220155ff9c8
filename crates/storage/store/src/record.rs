//! One version of one object, as the store holds it.

use std::sync::Arc;

use bytes::Bytes;
use coracle_api::{Labels, ObjectKey, Revision};

use crate::body::{Body, Compressor};
use crate::fields::Fields;

/// The selectable field by which records and watchers are indexed, because every agent watches its node's pods.
pub(crate) const NODE_NAME_FIELD: &str = "spec.nodeName";

/// The parts of an object that selectors and the writer need, kept beside its body so that they parse nothing.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Summary {
    /// The object's `metadata.uid`.
    pub uid: String,
    /// Whether the object has a `deletionTimestamp`.
    pub is_deleting: bool,
    /// The object's labels.
    pub labels: Labels,
    /// The name and value of each field that a field selector may test, other than the object's name and namespace.
    pub fields: Fields,
}

impl Summary {
    /// Returns the value of a selectable field, or the empty string if the object does not have it.
    pub fn field(&self, name: &str) -> &str {
        self.fields.get(name).unwrap_or_default()
    }
}

/// Makes an object's summary from its collection's name and its body. Back ends store no summaries, so they call
/// this for each object that they read.
pub type SummariseFn<'a> = dyn Fn(&str, &[u8]) -> Summary + Send + Sync + 'a;

/// What a write stores.
#[derive(Clone, Debug, Default)]
pub struct Content {
    /// The serialized object. It does not contain the revision, which is unknown until the commit.
    pub body: Bytes,
    /// The summary of `body`.
    pub summary: Summary,
}

/// One stored version of an object.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Record {
    /// The object's namespace and name.
    pub key: ObjectKey,
    /// The revision that wrote this version. Clients see it as the `resourceVersion`.
    pub revision: Revision,
    /// The serialized object.
    pub body: Body,
    /// The summary of `body`.
    pub summary: Summary,
}

impl Record {
    /// Returns the same content at another revision. A deletion is reported with such a record.
    pub fn with_revision(&self, revision: Revision) -> Arc<Self> {
        Arc::new(Self { revision, ..self.clone() })
    }

    /// Returns a copy with a compressed body, or `None` if [`Compressor::compress`] leaves the body as it is.
    pub(crate) fn compressed(&self, compressor: &mut Compressor) -> Option<Arc<Self>> {
        let body = compressor.compress(&self.body)?;
        Some(Arc::new(Self { key: self.key.clone(), revision: self.revision, body, summary: self.summary.clone() }))
    }

    /// Returns the node that the object is bound to, if any.
    pub(crate) fn node_name(&self) -> Option<&str> {
        Some(self.summary.field(NODE_NAME_FIELD)).filter(|node| !node.is_empty())
    }

    /// Estimates how many bytes of memory it costs to keep this record uncompressed.
    pub(crate) fn estimated_bytes(&self) -> usize {
        const KEY_AND_SUMMARY_BYTES: usize = 512;
        self.body.len() + KEY_AND_SUMMARY_BYTES
    }
}
