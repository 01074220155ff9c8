//! One version of one object.

use std::borrow::Cow;
use std::sync::Arc;

use bytes::Bytes;
use coracle_api::{Labels, ObjectKey, Revision};

/// The field by which records and watchers are indexed.
pub(crate) const NODE_NAME: &str = "spec.nodeName";

/// What selectors need to know of an object, so that filtering parses nothing.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Summary {
    pub uid: String,
    /// It has a `deletionTimestamp`.
    pub is_deleting: bool,
    pub labels: Labels,
    pub fields: Vec<(Cow<'static, str>, String)>,
}

impl Summary {
    /// Empty if the field is absent.
    pub fn field(&self, name: &str) -> &str {
        self.fields.iter().find(|(field, _)| field == name).map_or("", |(_, value)| value)
    }
}

/// What a write stores. The body is opaque and does not hold the revision.
#[derive(Clone, Debug, Default)]
pub struct Content {
    pub body: Bytes,
    pub summary: Summary,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Record {
    pub key: ObjectKey,
    pub revision: Revision,
    pub body: Bytes,
    pub summary: Summary,
}

impl Record {
    /// The same content, as it is reported when it goes at `revision`.
    pub(crate) fn at(&self, revision: Revision) -> Arc<Self> {
        Arc::new(Self { revision, ..self.clone() })
    }

    pub(crate) fn node(&self) -> Option<&str> {
        Some(self.summary.field(NODE_NAME)).filter(|node| !node.is_empty())
    }

    /// Roughly the memory that keeping this record costs.
    pub(crate) fn weight(&self) -> usize {
        const KEY_AND_SUMMARY: usize = 512;
        self.body.len() + KEY_AND_SUMMARY
    }
}
