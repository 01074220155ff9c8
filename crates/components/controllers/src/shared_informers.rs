//! The informers of the controllers that work on objects of any kind.

use std::time::Duration;

use coracle_api::{ResourceId, Revision};
use coracle_client::{Client, InformerFactory, UntypedInformer};
use coracle_objects::{self as objects, Resource};

/// How long to wait for a watch to catch up, in real time.
const CATCH_UP_TIMEOUT: Duration = Duration::from_secs(1);

type InformerLookup = fn(&InformerFactory, &ResourceId) -> Option<UntypedInformer>;

/// The kinds that other controllers cache anyway. Using their informers saves a second watch and a second copy.
const SHARED_INFORMERS: &[InformerLookup] = &[
    shared_informer::<objects::Pod>,
    shared_informer::<objects::Node>,
    shared_informer::<objects::Namespace>,
    shared_informer::<objects::Service>,
    shared_informer::<objects::ReplicaSet>,
    shared_informer::<objects::ReplicationController>,
    shared_informer::<objects::StatefulSet>,
    shared_informer::<objects::PodDisruptionBudget>,
    shared_informer::<objects::PersistentVolume>,
    shared_informer::<objects::PersistentVolumeClaim>,
    shared_informer::<objects::StorageClass>,
    shared_informer::<crate::autoscaler::HorizontalPodAutoscaler>,
    shared_informer::<crate::job::Job>,
    shared_informer::<crate::workload::ControllerRevision>,
];

fn shared_informer<T: Resource>(informers: &InformerFactory, resource: &ResourceId) -> Option<UntypedInformer> {
    (*resource == T::RESOURCE).then(|| UntypedInformer::clone(&informers.of::<T>()))
}

/// Returns the informer that has the metadata of this resource's objects.
pub(crate) fn informer_for(informers: &InformerFactory, resource: &ResourceId) -> UntypedInformer {
    let shared = SHARED_INFORMERS.iter().find_map(|lookup| lookup(informers, resource));
    shared.unwrap_or_else(|| UntypedInformer::clone(&informers.metadata(resource.clone())))
}

/// Waits until a shared informer and its handlers have every object that the server now has in a namespace, and returns
/// whether they do. If not, the caller must list the objects.
pub(crate) async fn catch_up(
    client: &Client,
    informer: &UntypedInformer,
    resource: &ResourceId,
    namespace: &str,
) -> bool {
    let changed = client.changed_revision(resource, namespace).await.unwrap_or_default();
    changed > Revision(0)
        && informer.has_synced()
        && tokio::time::timeout(CATCH_UP_TIMEOUT, informer.wait_for_revision(changed)).await.is_ok()
}
