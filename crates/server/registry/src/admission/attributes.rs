//! The attributes of a request that admission plugins see.

use coracle_api::{ObjectKey, ResourceId, Result, Status};
use coracle_json::Value;
use parking_lot::Mutex;

use crate::admission::ClusterView;
use crate::attributes::{DeleteOptions, WriteOptions};
use crate::object::Metadata;
use crate::request::Request;
use crate::resources::{NAMESPACES, PODS};
use crate::storage::{CommitGuard, CommitOptions};

/// What a request does to its object, with its options.
#[derive(Clone, Copy)]
pub(crate) enum Operation<'a> {
    Create(&'a WriteOptions),
    Update(&'a WriteOptions),
    Delete(&'a DeleteOptions),
    Connect,
}

impl Operation<'_> {
    /// Returns the name of the operation in an AdmissionRequest.
    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Create(_) => "CREATE",
            Self::Update(_) => "UPDATE",
            Self::Delete(_) => "DELETE",
            Self::Connect => "CONNECT",
        }
    }
}

/// The request that is being admitted, like Kubernetes' `admission.Attributes`. The new object is passed separately,
/// because mutating plugins change it.
pub(crate) struct Attributes<'a> {
    pub(crate) request: &'a Request,
    pub(crate) operation: Operation<'a>,
    pub(crate) old: Option<&'a Value>,
    guards: Mutex<Vec<Box<dyn CommitGuard>>>,
}

impl<'a> Attributes<'a> {
    pub(crate) fn new(request: &'a Request, operation: Operation<'a>, old: Option<&'a Value>) -> Self {
        Self { request, operation, old, guards: Mutex::default() }
    }

    /// Keeps `guard` until the store has answered this write, or the write has been refused.
    pub(crate) fn hold_until_commit(&self, guard: Box<dyn CommitGuard>) {
        self.guards.lock().push(guard);
    }

    /// Returns the options for committing the admitted write, and moves the guards into them.
    pub(crate) fn take_commit_options(&self) -> CommitOptions {
        CommitOptions { dry_run: self.is_dry_run(), guards: std::mem::take(&mut self.guards.lock()) }
    }

    pub(crate) fn is_dry_run(&self) -> bool {
        match self.operation {
            Operation::Create(options) | Operation::Update(options) => options.dry_run,
            Operation::Delete(options) => options.is_dry_run(),
            Operation::Connect => false,
        }
    }

    pub(super) fn namespace(&self) -> &str {
        &self.request.key.namespace
    }

    /// Returns the object's name. It is empty for the deletion of a collection, and before a name has been generated.
    pub(super) fn name<'o>(&'o self, object: Option<&'o Value>) -> &'o str {
        object.filter(|_| self.request.key.name.is_empty()).map_or(&self.request.key.name, Metadata::name)
    }

    /// Whether this is about an object of `resource` itself, in any version, and not one of its subresources.
    pub(super) fn is_for_resource(&self, resource: &ResourceId) -> bool {
        self.request.subresource.is_none() && self.request.kind().stored_as == *resource
    }

    /// The value of an annotation on the namespace of the request.
    pub(super) fn namespace_annotation(&self, cluster: &ClusterView, key: &str) -> Result<Option<String>> {
        let namespace = cluster.reader.get_value(&NAMESPACES.plural, &ObjectKey::cluster(self.namespace()))?;
        let namespace = namespace.ok_or_else(|| Status::not_found(&NAMESPACES, self.namespace()))?;
        Ok(namespace.meta("annotations")[key].as_str().map(str::to_owned))
    }

    /// Whether the request creates an object of `resource`.
    pub(super) fn is_create_of(&self, resource: &ResourceId) -> bool {
        matches!(self.operation, Operation::Create(_)) && self.is_for_resource(resource)
    }

    /// Returns the object that is being deleted, if the request deletes an object of `resource`.
    pub(super) fn deleted_object(&self, resource: &ResourceId) -> Option<&Value> {
        self.old.filter(|_| matches!(self.operation, Operation::Delete(_)) && self.is_for_resource(resource))
    }

    /// Whether the request changes the spec of a pod that has a node. `object` is the validated new object.
    pub(super) fn changes_bound_pod(&self, object: &Value) -> bool {
        *self.request.resource() == PODS
            && object["spec"]["nodeName"].is_string()
            && self.old.is_some_and(|old| old.meta("generation") != object.meta("generation"))
    }

    /// Returns the node of a pod, and refuses the request if that node does not exist.
    pub(super) fn node_of(&self, cluster: &ClusterView, pod: &Value) -> Result<Value> {
        let name = pod["spec"]["nodeName"].as_str().unwrap_or_default();
        let node = cluster.reader.get_value("nodes", &ObjectKey::cluster(name))?;
        node.ok_or_else(|| self.forbidden(pod, format_args!("node {name:?} not found")))
    }

    /// Builds the 403 error with which a plugin rejects `object`.
    pub(crate) fn forbidden(&self, object: &Value, why: impl std::fmt::Display) -> Status {
        let name = if object.name().is_empty() { object.meta_text("generateName") } else { object.name() };
        Status::forbidden(self.request.resource(), name, why)
    }
}
