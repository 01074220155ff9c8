//! One row of the kind table.

use std::borrow::Cow;
use std::sync::Arc;

use coracle_api::ResourceId;
use coracle_schema::{Schema, StaticOrArc};

use crate::Strategy;

/// One served version of a kind, built in or custom.
#[derive(Clone)]
pub struct Kind {
    pub resource: ResourceId,
    /// `Pod`.
    pub name: Cow<'static, str>,
    pub list_name: Cow<'static, str>,
    pub singular: Cow<'static, str>,
    pub short_names: Vec<Cow<'static, str>>,
    pub categories: Vec<Cow<'static, str>>,
    pub namespaced: bool,
    /// The resource whose collection holds these objects, and whose form they have there. It differs from
    /// `resource` for a second view of one store, such as `events.k8s.io`.
    pub stored_as: ResourceId,
    pub schema: StaticOrArc<Schema>,
    pub subresources: Vec<Subresource>,
    /// A PUT to a name that does not exist creates it.
    pub creates_on_update: bool,
    /// A PUT must give a resourceVersion.
    pub update_needs_version: bool,
    /// A completed delete answers with the object instead of a Status.
    pub returns_deleted: bool,
    /// `deletecollection` is served.
    pub deletes_collection: bool,
    /// Made by a CustomResourceDefinition.
    pub custom: bool,
    pub strategy: Arc<dyn Strategy>,
}

impl Kind {
    pub fn subresource(&self, name: &str) -> Option<&Subresource> {
        self.subresources.iter().find(|each| each.name() == name)
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Subresource {
    /// Reads and writes the whole object, but may change only part of it: `status`, `finalize`, `resize`.
    Fields(&'static str),
    Scale(Scale),
    Binding,
    Eviction,
    /// A service account's TokenRequest.
    Token,
    Log,
    Exec,
    PortForward,
}

impl Subresource {
    pub fn name(&self) -> &'static str {
        match self {
            Self::Fields(name) => name,
            Self::Scale(_) => "scale",
            Self::Binding => "binding",
            Self::Eviction => "eviction",
            Self::Token => "token",
            Self::Log => "log",
            Self::Exec => "exec",
            Self::PortForward => "portforward",
        }
    }

    /// Whether a pod's node answers it, with bytes in place of an object.
    pub fn is_stream(&self) -> bool {
        matches!(self, Self::Log | Self::Exec | Self::PortForward)
    }
}

/// Where an object keeps what its Scale shows, as JSON pointers.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Scale {
    pub spec_replicas: Cow<'static, str>,
    pub status_replicas: Cow<'static, str>,
    /// Points at a LabelSelector, a map of labels or the query form.
    pub selector: Option<Cow<'static, str>>,
}
