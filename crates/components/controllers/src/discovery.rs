//! The kinds that the server has.

use std::time::Duration;

use coracle_api::ResourceId;
use coracle_client::ResourceInfo;

pub(crate) const DEFINITIONS: ResourceId = ResourceId::of("apiextensions.k8s.io", "v1", "customresourcedefinitions");
/// A watch that had to list again never shows an object that came and went meanwhile. Whatever waits for an object
/// that no cache may hold looks again after this long.
pub(crate) const RECHECK_SECONDS: i64 = 300;
/// How long a kind's first list may hold up the others, in real time.
const FIRST_LIST: Duration = Duration::from_secs(10);

/// One served version of a resource.
#[derive(Clone, Debug)]
pub(crate) struct Kind {
    pub(crate) resource: ResourceId,
    pub(crate) name: String,
    pub(crate) namespaced: bool,
    /// Its objects are stored, and this is the one version through which to watch and delete them.
    pub(crate) is_collectable: bool,
    pub(crate) deletes_collections: bool,
}

impl From<ResourceInfo> for Kind {
    fn from(info: ResourceInfo) -> Self {
        let serves = |verb: &str| info.verbs.iter().any(|each| each == verb);
        let resource = info.resource.clone().unwrap_or_default();
        Self {
            resource: ResourceId::new(resource.group, resource.version, resource.plural),
            name: info.kind.clone(),
            namespaced: info.namespaced,
            is_collectable: info.preferred && ["list", "watch", "delete"].into_iter().all(serves),
            deletes_collections: serves("deletecollection"),
        }
    }
}

/// Waits for first lists, but not for ever: a custom kind whose conversion is broken never has one.
pub(crate) async fn briefly(synced: impl Future<Output = ()>) {
    if tokio::time::timeout(FIRST_LIST, synced).await.is_err() {
        tracing::warn!("going on without a kind that cannot be listed");
    }
}
