//! Describes the kinds that the server serves, for the controllers that work on objects of any kind.

use std::time::Duration;

use coracle_api::ResourceId;
use coracle_client::{ResourceInfo, UntypedInformer};

pub(crate) const DEFINITIONS: ResourceId = ResourceId::of("apiextensions.k8s.io", "v1", "customresourcedefinitions");
/// A watch that had to list again never reports an object that was created and deleted meanwhile. So a controller that
/// waits for the deletion of an object which no cache may have seen checks again after this long.
pub(crate) const RECHECK_SECONDS: i64 = 300;
/// How long one kind's first list may delay the work on the others, in real time.
const SYNC_TIMEOUT: Duration = Duration::from_secs(10);

/// One served version of a resource.
#[derive(Clone, Debug)]
pub(crate) struct ServedKind {
    pub(crate) resource: ResourceId,
    pub(crate) name: String,
    pub(crate) namespaced: bool,
    /// Whether its objects are stored, and this is the one version through which they should be watched and deleted.
    pub(crate) is_collectable: bool,
    pub(crate) deletes_collections: bool,
}

impl From<ResourceInfo> for ServedKind {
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

/// Waits for informers to sync, but not for ever: that of a custom kind whose conversion webhook is broken never does.
pub(crate) async fn wait_for_sync_with_timeout(informers: &[UntypedInformer]) {
    let synced = async {
        for informer in informers {
            informer.wait_for_sync().await;
        }
    };
    if tokio::time::timeout(SYNC_TIMEOUT, synced).await.is_err() {
        tracing::warn!("going on without a kind that cannot be listed");
    }
}
