//! What a caller asks for.

use std::sync::Arc;

use coracle_api::{Cause, ObjectKey, ResourceId, Status};
use coracle_kinds::{Kind, Subresource, WriteTarget};
use parking_lot::Mutex;

use crate::access::User;
use crate::catalog::{BodyType, Served};

/// Warnings past this many are dropped, so that they fit in a response's headers.
const MAX_WARNINGS: usize = 50;
const MAX_WARNING_CHARS: usize = 1024;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Verb {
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
    pub(crate) fn name(self) -> &'static str {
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
pub(crate) struct Target {
    pub(crate) resource: ResourceId,
    /// For a list or a watch, the name is the one that its field selector pins, if any.
    pub(crate) key: ObjectKey,
    pub(crate) subresource: String,
    /// The node that the field selector of a list or a watch pins, if any.
    pub(crate) node: String,
}

impl Target {
    pub(crate) fn object(resource: ResourceId, key: ObjectKey) -> Self {
        Self { resource, key, subresource: String::new(), node: String::new() }
    }

    pub(crate) fn collection(resource: ResourceId, namespace: &str) -> Self {
        Self::object(resource, ObjectKey::new(namespace, ""))
    }

    pub(crate) fn sub(self, subresource: impl Into<String>) -> Self {
        Self { subresource: subresource.into(), ..self }
    }
}

/// An authorized request for a route that exists.
pub(crate) struct Request {
    pub(crate) user: Arc<User>,
    pub(crate) served: Arc<Served>,
    /// The name is empty for a collection.
    pub(crate) key: ObjectKey,
    pub(crate) subresource: Option<Subresource>,
    /// For [`coracle_kinds::Write::empty_fields`]. Decoding sets it.
    pub(super) empty_fields: Mutex<Vec<String>>,
    warnings: Mutex<Vec<String>>,
}

impl Request {
    pub(super) fn new(user: Arc<User>, served: Arc<Served>, key: ObjectKey, subresource: Option<Subresource>) -> Self {
        Self { user, served, key, subresource, empty_fields: Mutex::default(), warnings: Mutex::default() }
    }

    pub(crate) fn kind(&self) -> &Kind {
        &self.served.kind
    }

    pub(crate) fn resource(&self) -> &ResourceId {
        &self.served.kind.resource
    }

    /// Empty for the object itself.
    pub(crate) fn subresource_name(&self) -> &'static str {
        self.subresource.as_ref().map_or("", Subresource::name)
    }

    /// The part of the stored object that this request may change.
    pub(crate) fn part(&self) -> WriteTarget<'static> {
        match self.subresource {
            Some(Subresource::Fields(name)) => WriteTarget::Subresource(name),
            _ => WriteTarget::Main,
        }
    }

    /// Whether the body is the stored kind, and not a Scale, a Binding or the like.
    pub(crate) fn carries_object(&self) -> bool {
        matches!(self.subresource, None | Some(Subresource::Fields(_)))
    }

    pub(crate) fn is_stream(&self) -> bool {
        self.subresource.as_ref().is_some_and(Subresource::is_stream)
    }

    pub(crate) fn body_type(&self) -> BodyType<'_> {
        self.served.body_type(self.subresource.as_ref())
    }

    /// Whether the body gave the list or map at this path as `[]` or `{}`.
    pub(crate) fn sent_empty(&self, path: &str) -> bool {
        self.empty_fields.lock().iter().any(|field| field == path)
    }

    pub(crate) fn invalid(&self, name: &str, causes: Vec<Cause>) -> Status {
        Status::invalid(&self.kind().stored_as.group, &self.kind().name, name, causes)
    }

    /// Adds advice to the response, whether the request succeeds or not.
    pub(crate) fn warn(&self, warning: &str) {
        let warning: String =
            warning.chars().take(MAX_WARNING_CHARS).map(|c| if c.is_control() { ' ' } else { c }).collect();
        let mut warnings = self.warnings.lock();
        if !warning.is_empty() && warnings.len() < MAX_WARNINGS && !warnings.contains(&warning) {
            warnings.push(warning);
        }
    }

    pub(crate) fn take_warnings(&self) -> Vec<String> {
        std::mem::take(&mut self.warnings.lock())
    }
}
