//! One informer for each resource, however many components read it.

use std::any::{Any, TypeId};
use std::collections::HashMap;
use std::sync::{Arc, Weak};

use coracle_api::ResourceId;
use coracle_objects::{Partial, Resource, View};
use coracle_proto::v1::WatchRequest;
use parking_lot::Mutex;

use super::{Informer, Running};
use crate::Client;

type Started = HashMap<(ResourceId, TypeId), Weak<dyn Any + Send + Sync>>;

/// Hands out informers of whole resources, and starts each when it is first wanted.
#[derive(Clone)]
pub struct Informers {
    client: Client,
    started: Arc<Mutex<Started>>,
}

impl Informers {
    pub fn new(client: Client) -> Self {
        Self { client, started: Arc::default() }
    }

    pub fn of<T: Resource>(&self) -> Informer<T> {
        self.shared(T::RESOURCE, false)
    }

    /// The metadata of any resource's objects.
    pub fn metadata(&self, resource: ResourceId) -> Informer<Partial> {
        self.shared(resource, true)
    }

    fn shared<T: View>(&self, resource: ResourceId, metadata_only: bool) -> Informer<T> {
        let (mut started, id) = (self.started.lock(), (resource.clone(), TypeId::of::<T>()));
        if let Some(running) =
            started.get(&id).and_then(Weak::upgrade).and_then(|any| any.downcast::<Running<T>>().ok())
        {
            return Informer(running);
        }
        let informer = Informer::watching(&self.client, resource, WatchRequest { metadata_only, ..Default::default() });
        started.retain(|_, running| running.strong_count() > 0);
        started.insert(id, Arc::<Running<T>>::downgrade(&informer.0));
        informer
    }
}
