//! Two older answers to a write in a namespace that does not exist: refuse it, or make the namespace.

use coracle_api::{ObjectKey, Result, Status};
use coracle_json::{Value, json};
use futures::future::BoxFuture;

use super::{Operation, Review, Step};
use crate::registry::{NAMESPACES, Registry, Target, Verb, WriteOptions};

pub(super) const EXISTS: Step = Step { name: "NamespaceExists", validate: require, ..Step::OPTIONAL };
/// This one writes, so `Admission` calls [`provide`] itself.
pub(super) const AUTOMATIC: Step = Step { name: "NamespaceAutoProvision", ..Step::OPTIONAL };

fn is_missing(registry: &Registry, review: &Review) -> bool {
    let name = review.namespace();
    !name.is_empty() && registry.store.get(&NAMESPACES.plural, &ObjectKey::cluster(name)).is_none()
}

fn require(registry: &Registry, review: &Review, _: Option<&Value>) -> Result<()> {
    if is_missing(registry, review) { Err(Status::not_found(&NAMESPACES, review.namespace())) } else { Ok(()) }
}

/// Boxed, because the namespace's own creation is admitted too.
pub(super) fn provide<'a>(registry: &'a Registry, review: &'a Review) -> BoxFuture<'a, Result<()>> {
    Box::pin(async move {
        if !matches!(review.operation, Operation::Create(_)) || review.is_dry_run() || !is_missing(registry, review) {
            return Ok(());
        }
        let request = registry.own_request(Verb::Create, Target::collection(NAMESPACES, ""))?;
        let namespace = json!({"metadata": {"name": review.namespace()}});
        match registry.create(&request, namespace.into(), &WriteOptions::own()).await {
            Err(error) if !error.is_already_exists() => Err(review.forbid(&Value::Null, error.message)),
            _ => Ok(()),
        }
    })
}
