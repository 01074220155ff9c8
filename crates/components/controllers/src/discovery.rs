//! Describes the kinds that the server serves, for the controllers that work on objects of any kind.

use std::time::Duration;

use coracle_api::{Gate, ResourceId, Result};
use coracle_client::{Client, Context, InformerFactory, ResourceInfo, Subscription, UntypedInformer};
use coracle_objects::{ReplicaSet, ReplicationController, Resource, StatefulSet};

pub(crate) const DEFINITIONS: ResourceId = ResourceId::of("apiextensions.k8s.io", "v1", "customresourcedefinitions");
const API_SERVICES: ResourceId = ResourceId::of("apiregistration.k8s.io", "v1", "apiservices");
/// The label of the APIServices that the server creates for its own groups.
const AUTOMANAGED: &str = "kube-aggregator.kubernetes.io/automanaged";
/// The built-in kinds that have a `scale` subresource.
const SCALABLE: [(&str, ResourceId); 4] = [
    ("Deployment", ResourceId::of("apps", "v1", "deployments")),
    (ReplicaSet::KIND, ReplicaSet::RESOURCE),
    (ReplicationController::KIND, ReplicationController::RESOURCE),
    (StatefulSet::KIND, StatefulSet::RESOURCE),
];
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

/// Finds the resource of a kind, in the most preferred version that has a `scale` subresource if any has one. Only the
/// group in `api_version` counts.
pub(crate) async fn resource_of_kind(client: &Client, api_version: &str, kind: &str) -> Result<Option<ResourceId>> {
    let group = ResourceId::split_api_version(api_version).0;
    if let Some((_, resource)) = SCALABLE.into_iter().find(|(name, resource)| *name == kind && resource.group == group)
    {
        return Ok(Some(resource));
    }
    let mut served = client.discover().await?;
    served.retain(|info| info.kind == kind && info.resource.as_ref().is_some_and(|resource| resource.group == group));
    let found = served.into_iter().min_by_key(|info| info.subresources.iter().all(|name| name != "scale"));
    Ok(found.map(|info| ServedKind::from(info).resource))
}

/// Calls `handler` whenever a change to an APIService may have changed the kinds that are served.
pub(crate) fn on_api_service_change(informers: &InformerFactory, handler: impl Fn() + Send + 'static) -> Subscription {
    informers.metadata(API_SERVICES).on_change(move |before, after| {
        let is_added_by_server =
            before.is_none() && after.is_some_and(|it| it.metadata.labels.contains_key(AUTOMANAGED));
        if !is_added_by_server {
            handler();
        }
    })
}

/// Never returns unless the gate is on and the beta resource is enabled. A controller may not end, so it stays idle.
pub(crate) async fn wait_unless_served(context: &Context, resource: &ResourceId, gate: Gate) {
    if !(context.profile.has(gate) && context.profile.enables_api(resource)) {
        std::future::pending().await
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
