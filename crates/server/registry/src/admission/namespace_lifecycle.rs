//! Objects live only in namespaces that exist, none is added to one that is going, and some namespaces never go.

use coracle_api::{Cause, ObjectKey, Result, Status};
use coracle_json::Value;

use super::{Operation, Review, Step};
use crate::metadata::Metadata;
use crate::registry::{NAMESPACES, Registry};

pub(crate) const NAME: &str = "NamespaceLifecycle";
pub(super) const STEP: Step =
    Step { name: NAME, mutate: require_namespace, validate: keep_system_namespaces, ..Step::NOTHING };

const PERMANENT: [&str; 3] = ["default", "kube-system", "kube-public"];

fn require_namespace(registry: &Registry, review: &Review, object: &mut Value) -> Result<()> {
    let name = review.namespace();
    if name.is_empty() {
        return Ok(());
    }
    let namespace = registry
        .store
        .get("namespaces", &ObjectKey::cluster(name))
        .ok_or_else(|| Status::not_found(&NAMESPACES, name))?;
    if matches!(review.operation, Operation::Create(_)) && namespace.summary.field("status.phase") == "Terminating" {
        return Err(terminating(name, |why| review.forbid(object, why)));
    }
    Ok(())
}

/// The refusal of a create in a namespace that is being deleted. `forbid` makes a 403 from its reason.
pub(crate) fn terminating(name: &str, forbid: impl FnOnce(String) -> Status) -> Status {
    let why = format!("unable to create new content in namespace {name} because it is being terminated");
    let cause =
        Cause::new("NamespaceTerminating", "metadata.namespace", format!("namespace {name} is being terminated"));
    forbid(why).with_cause(cause)
}

fn keep_system_namespaces(_: &Registry, review: &Review, _: Option<&Value>) -> Result<()> {
    match review.deleted(&NAMESPACES).filter(|namespace| PERMANENT.contains(&namespace.name())) {
        Some(namespace) => Err(review.forbid(namespace, "this namespace may not be deleted")),
        None => Ok(()),
    }
}
