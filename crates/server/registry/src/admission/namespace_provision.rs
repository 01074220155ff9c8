//! Two older plugins for a write in a namespace that does not exist. NamespaceExists rejects the write, and
//! NamespaceAutoProvision creates the namespace.

use std::sync::Weak;

use coracle_api::{ObjectKey, Result, Status};
use coracle_json::Value;
use futures::future::BoxFuture;

use crate::admission::plugin::{AsyncResult, Plugin};
use crate::admission::reinvocation::Reinvocation;
use crate::admission::{Attributes, ClusterView, Operation};
use crate::resources::NAMESPACES;

pub(super) struct NamespaceExists;

impl Plugin for NamespaceExists {
    fn validate(&self, cluster: &ClusterView, attributes: &Attributes, _: Option<&Value>) -> Result<()> {
        if is_missing(cluster, attributes) {
            Err(Status::not_found(&NAMESPACES, attributes.namespace()))
        } else {
            Ok(())
        }
    }
}

fn is_missing(cluster: &ClusterView, attributes: &Attributes) -> bool {
    let name = attributes.namespace();
    !name.is_empty() && cluster.reader.get(&NAMESPACES.plural, &ObjectKey::cluster(name)).is_none()
}

/// Creates a namespace through the whole write path. The verbs depend on admission, so this trait lets the plugin call
/// them without a circular import.
pub(crate) trait NamespaceCreator: Send + Sync {
    /// Creates a namespace with this name and no other fields.
    fn create_namespace<'a>(&'a self, name: &'a str) -> BoxFuture<'a, Result<()>>;
}

pub(super) struct NamespaceAutoProvision {
    /// This is a weak reference, because the creator owns the admission chain that owns this plugin.
    pub(super) creator: Weak<dyn NamespaceCreator>,
}

impl Plugin for NamespaceAutoProvision {
    fn mutate_async<'a>(
        &'a self,
        cluster: &'a ClusterView,
        attributes: &'a Attributes<'a>,
        _: &'a mut Value,
        _reinvocation: &'a mut Reinvocation,
    ) -> AsyncResult<'a> {
        if !matches!(attributes.operation, Operation::Create(_))
            || attributes.is_dry_run()
            || !is_missing(cluster, attributes)
        {
            return Ok(None);
        }
        let creator = self.creator.upgrade().ok_or_else(|| Status::internal("the server is stopping"))?;
        Ok(Some(Box::pin(async move {
            match creator.create_namespace(attributes.namespace()).await {
                Err(error) if !error.is_already_exists() => Err(attributes.forbidden(&Value::Null, error.message)),
                _ => Ok(()),
            }
        })))
    }
}
