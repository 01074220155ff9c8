//! The part of an informer that does not depend on the type of its objects.

use std::sync::{Arc, Weak};

use coracle_api::{ObjectKey, ResourceId, Revision};
use coracle_proto::v1::WatchRequest;
use tokio_util::task::AbortOnDropHandle;

use super::cache::{Cache, Handler, HandlerId, Query, Replay};
use super::interner::Interner;
use super::object::{Decoder, SharedObject};
use super::progress::RevisionWait;
use super::reflector;
use crate::client::Client;

/// A cache and the watch that fills it. The watch runs until the last clone is dropped.
///
/// Every [`Informer`](crate::Informer) dereferences to this. Code that only waits for a cache or reads metadata should
/// take this type, so that it is not compiled again for each kind.
#[derive(Clone)]
pub struct UntypedInformer(Arc<Running>);

struct Running {
    cache: Arc<Cache>,
    _reflector: AbortOnDropHandle<()>,
}

impl UntypedInformer {
    pub(super) fn start(
        client: &Client,
        resource: ResourceId,
        request: WatchRequest,
        decoder: Decoder,
        interner: Option<Arc<Interner>>,
    ) -> Self {
        let cache = Arc::new(Cache::new(decoder, interner));
        let reflector = reflector::spawn(client.clone(), resource, request, cache.clone());
        Self(Arc::new(Running { cache, _reflector: reflector }))
    }

    /// Waits until the first list has arrived and every handler has seen it.
    pub fn wait_for_sync(&self) -> RevisionWait<'_> {
        self.wait_for_revision(Revision(1))
    }

    /// Returns whether the first list has arrived.
    pub fn has_synced(&self) -> bool {
        self.revision() > Revision(0)
    }

    /// Returns the revision that the cache and its handlers have reached.
    pub fn revision(&self) -> Revision {
        self.0.cache.progress().get()
    }

    /// Waits until the cache shows the write that returned `revision`. That write must be to an object that this
    /// informer watches, because nothing else is sure to move the cache that far.
    pub fn wait_for_revision(&self, revision: Revision) -> RevisionWait<'_> {
        self.0.cache.progress().wait_for(revision)
    }

    /// Returns the cached object with this key.
    pub fn get_untyped(&self, key: &ObjectKey) -> Option<SharedObject> {
        self.cache().get(key)
    }

    /// Returns every cached object, ordered by key.
    pub fn all_untyped(&self) -> Vec<SharedObject> {
        let mut objects = Vec::new();
        self.cache().for_each(Query::All, &mut |object| objects.push(object));
        objects
    }

    /// Like [`Informer::on_change`](crate::Informer::on_change), for a handler that reads only metadata.
    pub fn on_untyped_change(
        &self,
        handler: impl Fn(Option<&SharedObject>, Option<&SharedObject>) + Send + 'static,
    ) -> Subscription {
        self.subscribe(Box::new(handler), Replay::Yes)
    }

    /// Like [`Self::on_untyped_change`], but does not call `handler` for the objects that are already cached.
    pub fn on_untyped_change_without_replay(
        &self,
        handler: impl Fn(Option<&SharedObject>, Option<&SharedObject>) + Send + 'static,
    ) -> Subscription {
        self.subscribe(Box::new(handler), Replay::No)
    }

    pub(super) fn cache(&self) -> &Cache {
        &self.0.cache
    }

    pub(super) fn subscribe(&self, handler: Handler, replay: Replay) -> Subscription {
        Subscription { informer: self.clone(), handler: self.0.cache.add_handler(handler, replay) }
    }

    pub(super) fn downgrade(&self) -> WeakInformer {
        WeakInformer(Arc::downgrade(&self.0))
    }
}

/// A reference to an informer that does not keep its watch running.
pub(super) struct WeakInformer(Weak<Running>);

impl WeakInformer {
    pub(super) fn upgrade(&self) -> Option<UntypedInformer> {
        self.0.upgrade().map(UntypedInformer)
    }

    pub(super) fn is_running(&self) -> bool {
        self.0.strong_count() > 0
    }
}

/// Keeps a handler registered, and its informer running, until it is dropped.
#[must_use = "dropping a subscription removes its handler"]
pub struct Subscription {
    informer: UntypedInformer,
    handler: HandlerId,
}

impl Drop for Subscription {
    fn drop(&mut self) {
        self.informer.cache().remove_handler(self.handler);
    }
}
