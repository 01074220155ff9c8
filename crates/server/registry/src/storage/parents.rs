//! Keeps a new object from outliving its namespace or its definition.
//!
//! Admission can take seconds, in which either may be deleted and emptied. So a create looks them up before admission,
//! and the store checks them again as it commits.

use std::sync::{Arc, LazyLock};

use coracle_api::{ObjectKey, Result, Status};
use coracle_custom::DEFINITIONS;
use coracle_store::Parent;

use crate::catalog::ResourceInfo;
use crate::errors::{namespace_terminating, no_such_route};
use crate::resources::NAMESPACES;
use crate::storage::Reader;

static NAMESPACE_COLLECTION: LazyLock<Arc<str>> = LazyLock::new(|| NAMESPACES.to_string().into());
static DEFINITION_COLLECTION: LazyLock<Arc<str>> = LazyLock::new(|| DEFINITIONS.to_string().into());

/// The collection and the key of each parent of a new object: its definition if it is custom, and `namespace`.
pub(super) fn keys(
    served: &ResourceInfo,
    namespace: Option<&str>,
) -> impl Iterator<Item = (Arc<str>, ObjectKey)> + use<> {
    let namespace = namespace.map(|name| (NAMESPACE_COLLECTION.clone(), ObjectKey::cluster(name)));
    let definition =
        served.kind.custom.then(|| (DEFINITION_COLLECTION.clone(), ObjectKey::cluster(&*served.collection)));
    definition.into_iter().chain(namespace)
}

/// Looks up a parent, and fails with 404 if it does not exist.
pub(super) fn find(reader: &Reader, collection: Arc<str>, key: &ObjectKey) -> Result<Parent> {
    match reader.get(&collection, key) {
        Some(record) => Ok(Parent { collection, record }),
        None if collection == *NAMESPACE_COLLECTION => Err(Status::not_found(&NAMESPACES, &key.name)),
        None => Err(no_such_route()),
    }
}

/// Builds the error for a create whose parent, in the collection `parent`, was deleted before the commit.
pub(super) fn parent_deleted_error(served: &ResourceInfo, key: &ObjectKey, parent: &str) -> Status {
    let forbid = |why: String| Status::forbidden(&served.kind.resource, &key.name, why);
    if parent == &**NAMESPACE_COLLECTION {
        return namespace_terminating(&key.namespace, forbid);
    }
    forbid("create not allowed while custom resource definition is terminating".to_owned())
}
