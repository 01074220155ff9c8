//! The description of a served kind, which the API server's catalog holds.

use std::borrow::Cow;
use std::sync::Arc;

use coracle_api::ResourceId;
use coracle_schema::{Schema, StaticOrArc};

use crate::Strategy;

/// One version of a built-in or custom kind.
#[derive(Clone)]
pub struct Kind {
    pub resource: ResourceId,
    /// The name of the kind, such as `Pod`.
    pub name: Cow<'static, str>,
    pub list_name: Cow<'static, str>,
    pub singular: Cow<'static, str>,
    pub short_names: Vec<Cow<'static, str>>,
    pub categories: Vec<Cow<'static, str>>,
    pub namespaced: bool,
    /// The resource under which the objects are stored, and whose form they have there. It differs from `resource` if
    /// the kind is another view of the same objects, as `events.k8s.io` is of core events.
    pub stored_as: ResourceId,
    pub schema: StaticOrArc<Schema>,
    pub subresources: Vec<Subresource>,
    /// Whether a PUT to a name that does not exist creates the object.
    pub creates_on_update: bool,
    /// Whether a PUT must specify a `resourceVersion`.
    pub update_needs_version: bool,
    /// Whether a completed delete returns the object instead of a Status.
    pub returns_deleted: bool,
    /// Whether `deletecollection` is served.
    pub deletes_collection: bool,
    /// Whether a CustomResourceDefinition defines the kind.
    pub custom: bool,
    pub strategy: Arc<dyn Strategy>,
}

impl Kind {
    /// Returns the subresource with this name, if the kind has it.
    pub fn subresource(&self, name: &str) -> Option<&Subresource> {
        self.subresources.iter().find(|each| each.name() == name)
    }
}

/// A subresource of a kind.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Subresource {
    /// A subresource that reads and writes the whole object but can change only some fields, such as `status`,
    /// `finalize` or `resize`.
    Fields(&'static str),
    Scale(Scale),
    Binding,
    Eviction,
    /// The `token` subresource of a ServiceAccount, which takes a TokenRequest.
    Token,
    Log,
    Exec,
    Attach,
    PortForward,
    /// Passes an HTTP request on to a port of a pod, a Service or a node.
    Proxy,
}

impl Subresource {
    /// Returns the subresource's name, which is the last segment of its URL.
    pub fn name(&self) -> &'static str {
        match self {
            Self::Fields(name) => name,
            Self::Scale(_) => "scale",
            Self::Binding => "binding",
            Self::Eviction => "eviction",
            Self::Token => "token",
            Self::Log => "log",
            Self::Exec => "exec",
            Self::Attach => "attach",
            Self::PortForward => "portforward",
            Self::Proxy => "proxy",
        }
    }

    /// Returns whether the pod's node serves this subresource as a byte stream, instead of the server returning an
    /// object.
    pub fn is_stream(&self) -> bool {
        matches!(self, Self::Log | Self::Exec | Self::Attach | Self::PortForward | Self::Proxy)
    }
}

/// The JSON pointers to the fields of an object that its Scale exposes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Scale {
    pub spec_replicas: Cow<'static, str>,
    pub status_replicas: Cow<'static, str>,
    /// The pointer to the selector, which may be a LabelSelector, a map of labels or a string.
    pub selector: Option<Cow<'static, str>>,
}
