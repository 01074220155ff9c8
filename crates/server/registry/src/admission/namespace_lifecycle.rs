//! The NamespaceLifecycle plugin. It rejects writes in a namespace that does not exist, creates in a terminating
//! namespace, and the deletion of the system namespaces.

use coracle_api::{ObjectKey, Result, Status};
use coracle_json::Value;

use crate::admission::plugin::Plugin;
use crate::admission::{Attributes, ClusterView, Operation};
use crate::errors::namespace_terminating;
use crate::object::Metadata;
use crate::resources::NAMESPACES;

const IMMORTAL_NAMESPACES: [&str; 3] = ["default", "kube-system", "kube-public"];

pub(super) struct NamespaceLifecycle;

impl Plugin for NamespaceLifecycle {
    fn mutate(&self, cluster: &ClusterView, attributes: &Attributes, object: &mut Value) -> Result<()> {
        let name = attributes.namespace();
        if name.is_empty() {
            return Ok(());
        }
        let namespace = cluster
            .reader
            .get("namespaces", &ObjectKey::cluster(name))
            .ok_or_else(|| Status::not_found(&NAMESPACES, name))?;
        if matches!(attributes.operation, Operation::Create(_))
            && namespace.summary.field("status.phase") == "Terminating"
        {
            return Err(namespace_terminating(name, |why| attributes.forbidden(object, why)));
        }
        Ok(())
    }

    fn validate(&self, _: &ClusterView, attributes: &Attributes, _: Option<&Value>) -> Result<()> {
        match attributes.deleted_object(&NAMESPACES).filter(|namespace| IMMORTAL_NAMESPACES.contains(&namespace.name()))
        {
            Some(namespace) => Err(attributes.forbidden(namespace, "this namespace may not be deleted")),
            None => Ok(()),
        }
    }
}
