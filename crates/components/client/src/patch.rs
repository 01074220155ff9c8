//! Builds the patches with which components write.
//!
//! Components read views that hold only some of an object's fields, so an update of the whole object would drop the
//! others.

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
    /// Creates a JSON merge patch: objects are merged, null removes a field, and lists are replaced.
    pub fn merge(body: Value) -> Self {
        Self { r#type: PatchType::Merge, body, subresource: "" }
    }

    /// Creates a strategic merge patch, in which lists such as conditions merge by key. Only built-in kinds accept it.
    pub fn strategic(body: Value) -> Self {
        Self { r#type: PatchType::Strategic, body, subresource: "" }
    }

    /// Addresses the patch to a subresource.
    pub fn to_subresource(self, subresource: &'static str) -> Self {
        Self { subresource, ..self }
    }

    /// Addresses the patch to the `status` subresource.
    pub fn to_status(self) -> Self {
        self.to_subresource("status")
    }

    /// Makes the patch fail if the object was replaced by another of the same name.
    pub fn if_uid(self, uid: &str) -> Self {
        self.with_metadata("uid", uid.into())
    }

    /// Makes the patch fail with a conflict if the object has changed since `revision`.
    pub fn if_revision(self, revision: coracle_api::Revision) -> Self {
        self.with_metadata("resourceVersion", revision.to_string().into())
    }

    fn with_metadata(mut self, field: &str, value: Value) -> Self {
        self.body["metadata"][field] = value;
        self
    }
}
