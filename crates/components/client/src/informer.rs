//! Caches that follow the API server.

mod cache;
mod progress;
mod reflector;
mod shared;
mod twins;

use std::sync::Arc;

use coracle_api::{ObjectKey, ResourceId, Revision};
use coracle_objects::View;
use coracle_proto::v1::{Selection, WatchRequest};
use tokio_util::task::AbortOnDropHandle;

use self::cache::{Cache, Replay};
pub use self::shared::Informers;
use self::twins::Twins;
use crate::Client;

/// The objects of one resource, kept current by a watch that lasts as long as any clone does.
pub struct Informer<T>(Arc<Running<T>>);

struct Running<T> {
    cache: Arc<Cache<T>>,
    _watch: AbortOnDropHandle<()>,
}

impl<T> Clone for Informer<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<T: View> Informer<T> {
    /// An informer of the caller's own. Prefer the shared ones of [`Informers`] unless you need a selection.
    pub fn start(client: &Client, resource: ResourceId, selection: Selection) -> Self {
        Self::watching(client, resource, WatchRequest { selection: Some(selection), ..Default::default() }, None)
    }

    fn watching(client: &Client, resource: ResourceId, request: WatchRequest, twins: Option<Arc<Twins<T>>>) -> Self {
        let cache = Arc::new(Cache::new(twins));
        let watch = reflector::spawn(client.clone(), resource, request, cache.clone());
        Self(Arc::new(Running { cache, _watch: watch }))
    }

    /// Waits until the first list has arrived and every handler has seen it.
    pub async fn synced(&self) {
        self.caught_up(Revision(1)).await;
    }

    pub fn is_synced(&self) -> bool {
        self.revision() > Revision(0)
    }

    /// The revision that the cache and its handlers have reached.
    pub fn revision(&self) -> Revision {
        self.0.cache.progress.get()
    }

    /// Waits until the cache shows the write that returned `revision`, which must be to an object that it watches.
    pub async fn caught_up(&self, revision: Revision) {
        self.0.cache.progress.reach(revision).await;
    }

    pub fn get(&self, key: &ObjectKey) -> Option<Arc<T>> {
        self.0.cache.contents.read().objects.get(key).cloned()
    }

    /// Every object, ordered by key.
    pub fn all(&self) -> Vec<Arc<T>> {
        self.0.cache.contents.read().objects.values().cloned().collect()
    }

    pub fn in_namespace(&self, namespace: &str) -> Vec<Arc<T>> {
        let contents = self.0.cache.contents.read();
        let from_first = contents.objects.range(ObjectKey::new(namespace, "")..);
        from_first.take_while(|(key, _)| key.namespace == namespace).map(|(_, object)| object.clone()).collect()
    }

    /// Files each object under the values that `values` gives. Callers that use one name share one index.
    pub fn index(&self, name: &'static str, values: fn(&T) -> Vec<String>) -> Index<T> {
        self.0.cache.contents.write().add_index(name, values);
        Index { informer: self.clone(), name }
    }

    /// Calls `handler` with `(None, object)` for each object now cached, then with `(before, after)` for each
    /// change, once the cache shows it. An object that was replaced by another of its name is removed, then added.
    /// A handler may read any informer. It must be quick, and must not add or drop a subscription.
    pub fn on_change(&self, handler: impl Fn(Option<&Arc<T>>, Option<&Arc<T>>) + Send + 'static) -> Subscription {
        self.subscribed(self.0.cache.subscribe(Box::new(handler), Replay::Yes))
    }

    /// The same, without the calls for what is now cached.
    pub fn on_later_change(&self, handler: impl Fn(Option<&Arc<T>>, Option<&Arc<T>>) + Send + 'static) -> Subscription {
        self.subscribed(self.0.cache.subscribe(Box::new(handler), Replay::No))
    }

    fn subscribed(&self, id: u64) -> Subscription {
        let informer = self.clone();
        Subscription(Some(Box::new(move || informer.0.cache.unsubscribe(id))))
    }

    /// Waits until the cache is synced and `ready` gives something, asking again after each change.
    pub async fn wait_for<R>(&self, mut ready: impl FnMut(&Self) -> Option<R>) -> R {
        let mut seen = Revision(0);
        loop {
            self.caught_up(Revision(seen.0 + 1)).await;
            seen = self.revision();
            if let Some(outcome) = ready(self) {
                return outcome;
            }
        }
    }
}

/// A second way to look up an informer's objects.
pub struct Index<T> {
    informer: Informer<T>,
    name: &'static str,
}

impl<T> Clone for Index<T> {
    fn clone(&self) -> Self {
        Self { informer: self.informer.clone(), name: self.name }
    }
}

impl<T: View> Index<T> {
    /// The objects filed under `value`, ordered by key.
    pub fn get(&self, value: &str) -> Vec<Arc<T>> {
        self.informer.0.cache.contents.read().look_up(self.name, value)
    }

    /// Whether nothing is filed under any value.
    pub fn is_empty(&self) -> bool {
        self.informer.0.cache.contents.read().files_nothing(self.name)
    }

    pub fn count(&self, value: &str) -> usize {
        self.informer.0.cache.contents.read().filed(self.name, value).map_or(0, |keys| keys.len())
    }
}

/// Keeps a handler, and its informer, going until it is dropped.
#[must_use = "dropping a subscription removes its handler"]
pub struct Subscription(Option<Box<dyn FnOnce() + Send + Sync>>);

impl Drop for Subscription {
    fn drop(&mut self) {
        if let Some(unsubscribe) = self.0.take() {
            unsubscribe();
        }
    }
}
