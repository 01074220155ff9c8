//! Shares one informer for each resource among all the components of a process.

use std::any::TypeId;
use std::collections::HashMap;
use std::sync::Arc;

use coracle_api::ResourceId;
use coracle_objects::{PartialObjectMetadata, Resource};
use coracle_proto::v1::{Selection, WatchRequest};
use parking_lot::Mutex;

use super::interner::Interner;
use super::object::{Decoder, decode};
use super::typed::Informer;
use super::untyped::{UntypedInformer, WeakInformer};
use crate::client::Client;

/// Hands out shared informers. Each starts when it is first asked for, and stops when its last user drops it.
#[derive(Clone)]
pub struct InformerFactory {
    client: Client,
    /// The key includes the Rust type, because one resource can be watched through several views.
    informers: Arc<Mutex<HashMap<(ResourceId, TypeId), WeakInformer>>>,
    interners: Arc<Mutex<HashMap<TypeId, Arc<Interner>>>>,
}

impl InformerFactory {
    /// Creates a factory whose shared informers watch through `client`.
    pub fn new(client: Client) -> Self {
        Self { client, informers: Arc::default(), interners: Arc::default() }
    }

    /// Returns the shared informer for all objects of kind `T`.
    pub fn of<T: Resource>(&self) -> Informer<T> {
        Informer::from_untyped(self.get_or_start(T::RESOURCE, TypeId::of::<T>(), decode::<T>, false))
    }

    /// Returns the shared informer for the metadata of any resource's objects.
    pub fn metadata(&self, resource: ResourceId) -> Informer<PartialObjectMetadata> {
        Informer::from_untyped(self.get_or_start(
            resource,
            TypeId::of::<PartialObjectMetadata>(),
            decode::<PartialObjectMetadata>,
            true,
        ))
    }

    /// Starts an informer with its own watch of `selection`, through `client`. An object that is also in the shared
    /// informer of [`Self::of`] is parsed and stored only once.
    pub fn selected<T: Resource>(&self, client: &Client, selection: Selection) -> Informer<T> {
        let request = WatchRequest { selection: Some(selection), ..Default::default() };
        let interner = Some(self.interner(TypeId::of::<T>()));
        Informer::from_untyped(UntypedInformer::start(client, T::RESOURCE, request, decode::<T>, interner))
    }

    fn interner(&self, object_type: TypeId) -> Arc<Interner> {
        self.interners.lock().entry(object_type).or_default().clone()
    }

    fn get_or_start(
        &self,
        resource: ResourceId,
        object_type: TypeId,
        decoder: Decoder,
        metadata_only: bool,
    ) -> UntypedInformer {
        let mut informers = self.informers.lock();
        let id = (resource.clone(), object_type);
        if let Some(informer) = informers.get(&id).and_then(WeakInformer::upgrade) {
            return informer;
        }
        // Metadata informers of different resources have the same type, and no second informer to share with.
        let interner = (!metadata_only).then(|| self.interner(object_type));
        let request = WatchRequest { metadata_only, ..Default::default() };
        let informer = UntypedInformer::start(&self.client, resource, request, decoder, interner);
        informers.retain(|_, informer| informer.is_running());
        informers.insert(id, informer.downgrade());
        informer
    }
}
