//! Patches.

use coracle_proto::v1::PatchType;
use serde_json::Value;

/// A change to one object.
#[derive(Clone, Debug)]
pub struct Patch {
    pub(crate) r#type: PatchType,
    pub(crate) body: Value,
    pub(crate) subresource: &'static str,
}

impl Patch {
    /// Objects merge, null removes, and lists are replaced.
    pub fn merge(body: Value) -> Self {
        Self { r#type: PatchType::Merge, body, subresource: "" }
    }

    /// Like `merge`, but lists such as conditions merge by key. For built-in kinds only.
    pub fn strategic(body: Value) -> Self {
        Self { r#type: PatchType::Strategic, body, subresource: "" }
    }

    /// Sends it to a subresource.
    pub fn to(self, subresource: &'static str) -> Self {
        Self { subresource, ..self }
    }

    pub fn to_status(self) -> Self {
        self.to("status")
    }

    /// Makes it fail if the object was replaced by another of the same name.
    pub fn if_uid(self, uid: &str) -> Self {
        self.with_metadata("uid", uid.into())
    }

    /// Makes it a conflict if the object has changed since `revision`.
    pub fn if_revision(self, revision: coracle_api::Revision) -> Self {
        self.with_metadata("resourceVersion", revision.to_string().into())
    }

    fn with_metadata(mut self, field: &str, value: Value) -> Self {
        self.body["metadata"][field] = value;
        self
    }
}
