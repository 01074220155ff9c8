//! A client for one kind that reads from the cache, and whose writes return only once the cache shows them.

use std::ops::Deref;
use std::sync::Arc;

use coracle_api::{ObjectKey, Result};
use coracle_client::{
    Client, Context, DeleteOptions, Informer, Patch, Propagation, RawObject, Subscription, UntypedInformer, WorkQueue,
};
use coracle_objects::Resource;
use serde::Serialize;
use serde_json::{Value, json};

use crate::expectations::Expectations;
use crate::requests::delete_options;

/// Reads and writes objects of kind `T`. It dereferences to their informer.
///
/// Its methods return the futures of [`Expectations`] without wrapping them, so that little is compiled for each kind.
pub(crate) struct CachedClient<T> {
    /// The underlying client, for reads that must not come from the cache.
    pub(crate) client: Client,
    informer: Informer<T>,
    expectations: Arc<Expectations>,
}

impl<T> Clone for CachedClient<T> {
    fn clone(&self) -> Self {
        Self { client: self.client.clone(), informer: self.informer.clone(), expectations: self.expectations.clone() }
    }
}

impl<T> Deref for CachedClient<T> {
    type Target = Informer<T>;

    fn deref(&self) -> &Informer<T> {
        &self.informer
    }
}

impl<T: Resource> CachedClient<T> {
    /// Creates a client that reads from the shared informer.
    pub(crate) fn new(context: &Context) -> Self {
        Self::with_informer(context, context.informers.of())
    }

    pub(crate) fn with_informer(context: &Context, informer: Informer<T>) -> Self {
        let expectations = Expectations::new(&context.client, T::RESOURCE, &informer);
        Self { client: context.client.clone(), informer, expectations }
    }

    /// Queues an object's key whenever the object is added, changed or deleted.
    pub(crate) fn enqueue_changes(&self, queue: &WorkQueue) -> Subscription {
        enqueue_changes(&self.informer, queue.clone())
    }

    /// Waits until the cache shows every earlier write, even one whose response was lost. Call it before counting
    /// objects, or a retry could create the same one again.
    pub(crate) fn wait_for_own_writes(&self) -> impl Future<Output = Result<()>> {
        self.expectations.wait_until_satisfied()
    }

    pub(crate) fn create(&self, namespace: &str, object: &Value) -> impl Future<Output = Result<RawObject>> {
        self.expectations.create(namespace, object)
    }

    /// Patches `object`, and never a later object of the same name.
    pub(crate) fn patch(&self, object: &T, patch: Patch) -> impl Future<Output = Result<RawObject>> {
        self.expectations.patch(object.meta(), patch)
    }

    /// Sends a merge patch that fails with a conflict if the object has changed since the caller read it.
    pub(crate) fn merge_patch(&self, object: &T, body: Value) -> impl Future<Output = Result<RawObject>> {
        self.patch(object, Patch::merge(body).if_revision(object.meta().resource_version))
    }

    /// Like [`Self::merge_patch`], through the status subresource.
    pub(crate) fn merge_patch_status(&self, object: &T, body: Value) -> impl Future<Output = Result<RawObject>> {
        self.patch(object, Patch::merge(body).to_status().if_revision(object.meta().resource_version))
    }

    /// Writes the status `after`, if it differs from `before`, which is the status that `object` has.
    pub(crate) async fn set_status<S: PartialEq + Serialize>(&self, object: &T, before: &S, after: &S) -> Result<()> {
        if before != after {
            self.merge_patch_status(object, json!({"status": after})).await?;
        }
        Ok(())
    }

    /// Deletes `object` and, in the background, what it owns. It is no error if the object is already gone.
    pub(crate) fn delete(&self, object: &T) -> impl Future<Output = Result<()>> {
        self.expectations.delete(object.key(), delete_options(object.meta(), Propagation::Background))
    }

    pub(crate) fn delete_with(&self, key: &ObjectKey, options: DeleteOptions) -> impl Future<Output = Result<()>> {
        self.expectations.delete(key.clone(), options)
    }
}

fn enqueue_changes(informer: &UntypedInformer, queue: WorkQueue) -> Subscription {
    informer.on_untyped_change(move |before, after| {
        after.or(before).into_iter().for_each(|object| queue.add(object.metadata().key()));
    })
}
