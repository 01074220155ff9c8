//! Keeps a new object from outliving its namespace or its definition.
//!
//! Admission can take seconds, in which either may be deleted and emptied. So a create looks them up before admission,
//! and the store checks them again as it commits.

use std::sync::{Arc, LazyLock};

use coracle_api::{ObjectKey, Result, Status};
use coracle_custom::DEFINITIONS;
use coracle_store::Parent;

use super::{NAMESPACES, Registry, Request, no_such_route};
use crate::admission::namespace_lifecycle;
use crate::catalog::Served;

static NAMESPACE_COLLECTION: LazyLock<Arc<str>> = LazyLock::new(|| NAMESPACES.to_string().into());
static DEFINITION_COLLECTION: LazyLock<Arc<str>> = LazyLock::new(|| DEFINITIONS.to_string().into());

impl Registry {
    pub(super) fn parents(&self, request: &Request) -> Result<Vec<Parent>> {
        self.parent_keys(&request.served, &request.key.namespace).map(|key| self.parent(key)).collect()
    }

    /// The collection and the key of each parent of a new object in `namespace`.
    pub(crate) fn parent_keys(&self, served: &Served, namespace: &str) -> impl Iterator<Item = (Arc<str>, ObjectKey)> {
        let needs_namespace = served.kind.namespaced && self.admission.runs(namespace_lifecycle::NAME);
        let namespace = needs_namespace.then(|| (NAMESPACE_COLLECTION.clone(), ObjectKey::cluster(namespace)));
        let definition =
            served.kind.custom.then(|| (DEFINITION_COLLECTION.clone(), ObjectKey::cluster(&*served.collection)));
        definition.into_iter().chain(namespace)
    }

    pub(crate) fn parent(&self, (collection, key): (Arc<str>, ObjectKey)) -> Result<Parent> {
        match self.store.get(&collection, &key) {
            Some(record) => Ok(Parent { collection, record }),
            None if collection == *NAMESPACE_COLLECTION => Err(Status::not_found(&NAMESPACES, &key.name)),
            None => Err(no_such_route()),
        }
    }
}

/// The answer to a create whose parent in the collection `parent` was deleted before it was stored.
pub(super) fn refusal(served: &Served, key: &ObjectKey, parent: &str) -> Status {
    let forbid = |why: String| Status::forbidden(&served.kind.resource, &key.name, why);
    if parent == &**NAMESPACE_COLLECTION {
        return namespace_lifecycle::terminating(&key.namespace, forbid);
    }
    forbid("create not allowed while custom resource definition is terminating".to_owned())
}
