//! Chooses the informer for a controller that reads only the metadata of objects of any kind.

use coracle_api::ResourceId;
use coracle_client::{InformerFactory, UntypedInformer};
use coracle_objects::{self as objects, Resource};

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
