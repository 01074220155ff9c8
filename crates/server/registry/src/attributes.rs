//! What a request says about itself: the user, the verb, the target and the options.

mod options;
mod user;

use coracle_api::selector::FieldSelector;
use coracle_api::{ObjectKey, ResourceId};

pub use self::options::{DeleteOptions, FieldValidation, PatchType, Preconditions, WriteOptions};
pub(crate) use self::user::CREDENTIAL_ID;
pub use self::user::{Identity, User};

/// The selectable field that names a pod's node.
pub(crate) const NODE_NAME: &str = "spec.nodeName";

/// What a request does, as RBAC names it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verb {
    Get,
    List,
    Watch,
    Create,
    Update,
    Patch,
    Delete,
    DeleteCollection,
}

impl Verb {
    pub fn name(self) -> &'static str {
        match self {
            Self::Get => "get",
            Self::List => "list",
            Self::Watch => "watch",
            Self::Create => "create",
            Self::Update => "update",
            Self::Patch => "patch",
            Self::Delete => "delete",
            Self::DeleteCollection => "deletecollection",
        }
    }
}

/// What a request names, which may not exist.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Target {
    pub resource: ResourceId,
    /// For a list or a watch, the name is the one that its field selector pins, if any.
    pub key: ObjectKey,
    pub subresource: String,
    /// The node that the field selector of a list or a watch pins, if any.
    pub node: String,
}

impl Target {
    pub fn object(resource: ResourceId, key: ObjectKey) -> Self {
        Self { resource, key, subresource: String::new(), node: String::new() }
    }

    pub fn collection(resource: ResourceId, namespace: &str) -> Self {
        Self::object(resource, ObjectKey::new(namespace, ""))
    }

    pub fn with_subresource(self, subresource: impl Into<String>) -> Self {
        Self { subresource: subresource.into(), ..self }
    }
}

/// Selectors as the caller wrote them.
#[derive(Clone, Debug, Default)]
pub struct Selection {
    pub labels: String,
    pub fields: String,
}

impl Selection {
    /// The one name that the field selector allows, or nothing. A role may grant a list of just that name.
    pub fn pinned_name(&self) -> String {
        self.pinned("metadata.name")
    }

    /// The same for the node, of whose pods a node may read its own.
    pub fn pinned_node(&self) -> String {
        self.pinned(NODE_NAME)
    }

    fn pinned(&self, field: &str) -> String {
        let fields = self.fields.parse::<FieldSelector>().unwrap_or_default();
        fields.requires_exact_match(field).unwrap_or_default().to_owned()
    }
}
