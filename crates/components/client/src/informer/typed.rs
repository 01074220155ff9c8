//! The typed interface of an informer. It is compiled for each kind, so it does nothing but delegate and downcast.

use std::marker::PhantomData;
use std::ops::Deref;
use std::sync::Arc;

use coracle_api::{ObjectKey, ResourceId, Revision};
use coracle_objects::View;
use coracle_proto::v1::{Selection, WatchRequest};

use super::cache::{Query, Replay};
use super::object::{SharedObject, decode, downcast, downcast_ref};
use super::untyped::{Subscription, UntypedInformer};
use crate::client::Client;

type TypedHandler<T> = Box<dyn Fn(Option<&Arc<T>>, Option<&Arc<T>>) + Send>;

/// A cache of one resource's objects, parsed as `T`. Its watch runs until the last clone is dropped.
///
/// The methods that wait for the cache are those of [`UntypedInformer`], to which this dereferences.
pub struct Informer<T> {
    untyped: UntypedInformer,
    object_type: PhantomData<fn() -> T>,
}

impl<T> Clone for Informer<T> {
    fn clone(&self) -> Self {
        Self { untyped: self.untyped.clone(), object_type: PhantomData }
    }
}

impl<T> Deref for Informer<T> {
    type Target = UntypedInformer;

    fn deref(&self) -> &UntypedInformer {
        &self.untyped
    }
}

impl<T: View> Informer<T> {
    /// Starts an informer that is not shared. Unless you need a selection, prefer the shared informers of the
    /// [`InformerFactory`](crate::InformerFactory).
    pub fn start(client: &Client, resource: ResourceId, selection: Selection) -> Self {
        let request = WatchRequest { selection: Some(selection), ..Default::default() };
        Self::from_untyped(UntypedInformer::start(client, resource, request, decode::<T>, None))
    }

    /// Wraps an informer that was started with the decoder for `T`.
    pub(super) fn from_untyped(untyped: UntypedInformer) -> Self {
        Self { untyped, object_type: PhantomData }
    }

    /// Returns the cached object with this key.
    pub fn get(&self, key: &ObjectKey) -> Option<Arc<T>> {
        self.cache().get(key).map(downcast)
    }

    /// Returns every cached object, ordered by key.
    pub fn all(&self) -> Vec<Arc<T>> {
        self.list(Query::All)
    }

    /// Returns the cached objects of one namespace, ordered by name.
    pub fn in_namespace(&self, namespace: &str) -> Vec<Arc<T>> {
        self.list(Query::Namespace(namespace))
    }

    fn list(&self, query: Query<'_>) -> Vec<Arc<T>> {
        let mut objects = Vec::new();
        self.cache().for_each(query, &mut |object| objects.push(downcast(object)));
        objects
    }

    /// Indexes each object under the values that `index_values` returns for it. Callers that pass the same name
    /// share the index that the first of them defined.
    pub fn index(&self, name: &'static str, index_values: fn(&T) -> Vec<String>) -> Index<T> {
        self.cache().add_index(name, Box::new(move |object| index_values(downcast_ref(object))));
        Index { informer: self.clone(), name }
    }

    /// Calls `handler` with `(None, object)` for each object that is already cached, and then with `(before, after)`
    /// for each change, once the cache shows it.
    ///
    /// When an object is replaced by another of the same name, the handler sees a deletion and then an addition. A
    /// handler may read any informer. It must be quick, and it must not add or drop a subscription, which would
    /// deadlock.
    pub fn on_change(&self, handler: impl Fn(Option<&Arc<T>>, Option<&Arc<T>>) + Send + 'static) -> Subscription {
        self.add_handler(Box::new(handler), Replay::Yes)
    }

    /// Like [`Self::on_change`], but does not call `handler` for the objects that are already cached.
    pub fn on_change_without_replay(
        &self,
        handler: impl Fn(Option<&Arc<T>>, Option<&Arc<T>>) + Send + 'static,
    ) -> Subscription {
        self.add_handler(Box::new(handler), Replay::No)
    }

    fn add_handler(&self, handler: TypedHandler<T>, replay: Replay) -> Subscription {
        let untyped_handler = move |before: Option<&SharedObject>, after: Option<&SharedObject>| {
            handler(before.cloned().map(downcast).as_ref(), after.cloned().map(downcast).as_ref());
        };
        self.subscribe(Box::new(untyped_handler), replay)
    }

    /// Waits until the cache has synced and `condition` returns a value. It is called again after each change.
    pub async fn wait_for<R>(&self, mut condition: impl FnMut(&Self) -> Option<R>) -> R {
        let mut checked = Revision(0);
        loop {
            self.wait_for_revision(Revision(checked.0 + 1)).await;
            checked = self.revision();
            if let Some(value) = condition(self) {
                return value;
            }
        }
    }
}

/// Looks up an informer's objects by something other than their key. See [`Informer::index`].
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
    /// Returns the objects that are indexed under `value`, ordered by key.
    pub fn get(&self, value: &str) -> Vec<Arc<T>> {
        self.informer.list(Query::Indexed { index: self.name, value })
    }

    /// Like [`Self::get`], but looks each object up only when it is asked for. The cache may change between two.
    pub fn iter(&self, value: &str) -> impl Iterator<Item = Arc<T>> {
        let next = move |after: Option<ObjectKey>| {
            self.informer.cache().next_indexed(self.name, value, after.as_ref()).map(downcast::<T>)
        };
        std::iter::successors(next(None), move |last| next(Some(last.key())))
    }

    /// Returns whether no object is indexed under any value.
    pub fn is_empty(&self) -> bool {
        self.informer.cache().is_index_empty(self.name)
    }

    /// Returns how many objects are indexed under `value`.
    pub fn count(&self, value: &str) -> usize {
        self.informer.cache().count_indexed(self.name, value)
    }
}
