//! Two older answers to a write in a namespace that does not exist: refuse it, or make the namespace.

use std::sync::Weak;

use coracle_api::{ObjectKey, Result, Status};
use coracle_json::Value;
use futures::future::BoxFuture;

use crate::admission::plugin::{Deferred, Plugin, Reinvoke};
use crate::admission::{ClusterView, Operation, Review};
use crate::resources::NAMESPACES;

pub(super) struct NamespaceExists;

impl Plugin for NamespaceExists {
    fn validate(&self, cluster: &ClusterView, review: &Review, _: Option<&Value>) -> Result<()> {
        if is_missing(cluster, review) { Err(Status::not_found(&NAMESPACES, review.namespace())) } else { Ok(()) }
    }
}

fn is_missing(cluster: &ClusterView, review: &Review) -> bool {
    let name = review.namespace();
    !name.is_empty() && cluster.reader.get(&NAMESPACES.plural, &ObjectKey::cluster(name)).is_none()
}

/// Creates a namespace through the whole write path. That path comes after admission, so the plugin sees only this.
pub(crate) trait NamespaceCreator: Send + Sync {
    /// Creates a namespace that has nothing but this name.
    fn create_namespace<'a>(&'a self, name: &'a str) -> BoxFuture<'a, Result<()>>;
}

pub(super) struct NamespaceAutoProvision {
    /// Weak, because the creator owns the admission chain that owns this plugin.
    pub(super) creator: Weak<dyn NamespaceCreator>,
}

impl Plugin for NamespaceAutoProvision {
    fn mutate_async<'a>(
        &'a self,
        cluster: &'a ClusterView,
        review: &'a Review<'a>,
        _: &'a mut Value,
        _: Reinvoke<'a>,
    ) -> Deferred<'a> {
        if !matches!(review.operation, Operation::Create(_)) || review.is_dry_run() || !is_missing(cluster, review) {
            return Ok(None);
        }
        let creator = self.creator.upgrade().ok_or_else(|| Status::internal("the server is stopping"))?;
        Ok(Some(Box::pin(async move {
            match creator.create_namespace(review.namespace()).await {
                Err(error) if !error.is_already_exists() => Err(review.forbid(&Value::Null, error.message)),
                _ => Ok(()),
            }
        })))
    }
}
