//! One informer for each resource, however many components read it.

use std::any::{Any, TypeId};
use std::collections::HashMap;
use std::sync::{Arc, Weak};

use coracle_api::ResourceId;
use coracle_objects::{PartialObjectMetadata, Resource, View};
use coracle_proto::v1::{Selection, WatchRequest};
use parking_lot::Mutex;

use super::{Informer, Running, Twins};
use crate::Client;

type Started = HashMap<(ResourceId, TypeId), Weak<dyn Any + Send + Sync>>;

/// Hands out informers of whole resources, and starts each when it is first wanted.
#[derive(Clone)]
pub struct Informers {
    client: Client,
    started: Arc<Mutex<Started>>,
    twins: Arc<Mutex<HashMap<TypeId, Arc<dyn Any + Send + Sync>>>>,
}

impl Informers {
    pub fn new(client: Client) -> Self {
        Self { client, started: Arc::default(), twins: Arc::default() }
    }

    pub fn of<T: Resource>(&self) -> Informer<T> {
        self.shared(T::RESOURCE, false, || self.twins())
    }

    /// An informer with its own watch, through `client`. It and that of [`Self::of`] keep one copy of each object.
    pub fn selected<T: Resource>(&self, client: &Client, selection: Selection) -> Informer<T> {
        let request = WatchRequest { selection: Some(selection), ..Default::default() };
        Informer::watching(client, T::RESOURCE, request, self.twins())
    }

    fn twins<T: Resource>(&self) -> Option<Arc<Twins<T>>> {
        let mut all = self.twins.lock();
        all.entry(TypeId::of::<T>()).or_insert_with(|| Arc::new(Twins::<T>::default())).clone().downcast().ok()
    }

    /// The metadata of any resource's objects.
    pub fn metadata(&self, resource: ResourceId) -> Informer<PartialObjectMetadata> {
        self.shared(resource, true, || None)
    }

    fn shared<T: View>(
        &self,
        resource: ResourceId,
        metadata_only: bool,
        twins: impl FnOnce() -> Option<Arc<Twins<T>>>,
    ) -> Informer<T> {
        let (mut started, id) = (self.started.lock(), (resource.clone(), TypeId::of::<T>()));
        if let Some(running) =
            started.get(&id).and_then(Weak::upgrade).and_then(|any| any.downcast::<Running<T>>().ok())
        {
            return Informer(running);
        }
        let request = WatchRequest { metadata_only, ..Default::default() };
        let informer = Informer::watching(&self.client, resource, request, twins());
        started.retain(|_, running| running.strong_count() > 0);
        started.insert(id, Arc::<Running<T>>::downgrade(&informer.0));
        informer
    }
}
