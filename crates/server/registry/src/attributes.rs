//! The attributes of a request: its user, verb, target and options.

mod options;
mod user;

use coracle_api::selector::FieldSelector;
use coracle_api::{ObjectKey, ResourceId};
use coracle_json::Text;

pub use self::options::{DeleteOptions, FieldValidation, PatchType, Preconditions, WriteOptions};
pub(crate) use self::user::CREDENTIAL_ID;
pub use self::user::{Identity, User};

/// The selectable field that names a pod's node.
pub(crate) const NODE_NAME: &str = "spec.nodeName";

/// What a request does, as RBAC names it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verb {
    /// Reads one object.
    Get,
    /// Reads a collection.
    List,
    /// Streams the changes to a collection.
    Watch,
    /// Creates an object, or posts to a subresource.
    Create,
    /// Replaces an object.
    Update,
    /// Patches an object, or applies to it.
    Patch,
    /// Deletes one object.
    Delete,
    /// Deletes the objects that match a selector.
    DeleteCollection,
}

impl Verb {
    /// Returns the verb as it is written in an RBAC rule.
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

/// The resource and the object that a request names. Neither has been checked to exist.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Target {
    /// The group, version and plural name of the resource.
    pub resource: ResourceId,
    /// The namespace and the name. For a list or a watch, the name is the one that the field selector requires, if any.
    pub key: ObjectKey,
    /// The name of the subresource, which is empty for the object itself.
    pub subresource: Text,
    /// The `spec.nodeName` that the field selector of a list or a watch requires, if any.
    pub node: String,
}

impl Target {
    /// Returns the target for one object.
    pub fn object(resource: ResourceId, key: ObjectKey) -> Self {
        Self { resource, key, subresource: Text::default(), node: String::new() }
    }

    /// Returns the target for all objects in a namespace, or in the whole cluster if `namespace` is empty.
    pub fn collection(resource: ResourceId, namespace: &str) -> Self {
        Self::object(resource, ObjectKey::new(namespace, ""))
    }

    /// Returns the target for a subresource of the same object.
    pub fn with_subresource(self, subresource: impl Into<Text>) -> Self {
        Self { subresource: subresource.into(), ..self }
    }
}

/// The selectors of a request, before they are parsed.
#[derive(Clone, Debug, Default)]
pub struct Selection {
    /// The `labelSelector` parameter.
    pub labels: String,
    /// The `fieldSelector` parameter.
    pub fields: String,
}

impl Selection {
    /// Returns the name that the field selector requires, or an empty string. A role with `resourceNames` can allow
    /// such a list.
    pub fn pinned_name(&self) -> String {
        self.pinned("metadata.name")
    }

    /// Returns the `spec.nodeName` that the field selector requires, or an empty string. A node may list the pods that
    /// are bound to it.
    pub fn pinned_node(&self) -> String {
        self.pinned(NODE_NAME)
    }

    fn pinned(&self, field: &str) -> String {
        let fields = self.fields.parse::<FieldSelector>().unwrap_or_default();
        fields.requires_exact_match(field).unwrap_or_default().to_owned()
    }
}
