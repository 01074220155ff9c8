//! Objects live only in namespaces that exist, none is added to one that is going, and some namespaces never go.

use coracle_api::{ObjectKey, Result, Status};
use coracle_json::Value;

use crate::admission::plugin::Plugin;
use crate::admission::{ClusterView, Operation, Review};
use crate::errors::namespace_terminating;
use crate::object::Metadata;
use crate::resources::NAMESPACES;

const PERMANENT: [&str; 3] = ["default", "kube-system", "kube-public"];

pub(super) struct NamespaceLifecycle;

impl Plugin for NamespaceLifecycle {
    fn mutate(&self, cluster: &ClusterView, review: &Review, object: &mut Value) -> Result<()> {
        let name = review.namespace();
        if name.is_empty() {
            return Ok(());
        }
        let namespace = cluster
            .reader
            .get("namespaces", &ObjectKey::cluster(name))
            .ok_or_else(|| Status::not_found(&NAMESPACES, name))?;
        if matches!(review.operation, Operation::Create(_)) && namespace.summary.field("status.phase") == "Terminating"
        {
            return Err(namespace_terminating(name, |why| review.forbid(object, why)));
        }
        Ok(())
    }

    fn validate(&self, _: &ClusterView, review: &Review, _: Option<&Value>) -> Result<()> {
        match review.deleted(&NAMESPACES).filter(|namespace| PERMANENT.contains(&namespace.name())) {
            Some(namespace) => Err(review.forbid(namespace, "this namespace may not be deleted")),
            None => Ok(()),
        }
    }
}
