//! One kind's cache, with writes that return only once the cache shows them.

use std::collections::BTreeMap;
use std::ops::Deref;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use coracle_api::{ObjectKey, Reason, Result, Status};
use coracle_client::{
    Client, Context, DeleteOptions, Informer, Patch, Propagation, RawObject, Subscription, WorkQueue,
};
use coracle_objects::{ObjectMeta, Resource};
use serde::Serialize;
use serde_json::{Value, json};

/// How long a write may take to reach the cache, in real time.
const PATIENCE: Duration = Duration::from_secs(30);

pub(crate) struct Objects<T> {
    pub(crate) client: Client,
    informer: Informer<T>,
    doubts: Arc<Doubts>,
}

/// Counts the times when a write may have happened that the cache does not show yet.
struct Doubts {
    raised: AtomicU64,
    settled: tokio::sync::Mutex<u64>,
}

impl<T> Clone for Objects<T> {
    fn clone(&self) -> Self {
        Self { client: self.client.clone(), informer: self.informer.clone(), doubts: self.doubts.clone() }
    }
}

impl<T> Deref for Objects<T> {
    type Target = Informer<T>;

    fn deref(&self) -> &Informer<T> {
        &self.informer
    }
}

impl<T: Resource> Objects<T> {
    pub(crate) fn new(context: &Context) -> Self {
        Self::over(context, context.informers.of())
    }

    pub(crate) fn over(context: &Context, informer: Informer<T>) -> Self {
        // A cache that is older than this controller may lag behind the last writes of the one before.
        let doubts = Doubts { raised: AtomicU64::new(informer.has_synced().into()), settled: 0.into() };
        Self { client: context.client.clone(), informer, doubts: Arc::new(doubts) }
    }

    /// Queues each object's key whenever the object changes or goes.
    pub(crate) fn feed(&self, queue: &WorkQueue) -> Subscription {
        let queue = queue.clone();
        self.on_change(move |before, after| after.or(before).into_iter().for_each(|object| queue.add(object.key())))
    }

    /// Waits until the cache shows every earlier write, even one whose reply was lost. Call it before counting.
    pub(crate) async fn settle(&self) -> Result<()> {
        self.wait_for_sync().await;
        let mut settled = self.doubts.settled.lock().await;
        let raised = self.doubts.raised.load(Ordering::SeqCst);
        if *settled < raised {
            let mut deleted = self.all();
            let live = self.client.revisions(&T::RESOURCE).await?;
            deleted.retain(|object| !live.contains_key(&object.meta().uid));
            let newest = live.into_values().max().unwrap_or_default();
            let is_cached = |old: &Arc<T>| self.get(&old.key()).is_some_and(|now| now.meta().uid == old.meta().uid);
            let current = |_: &_| (self.revision() >= newest && !deleted.iter().any(is_cached)).then_some(());
            self.patiently(self.wait_for(current)).await?;
            *settled = raised;
        }
        Ok(())
    }

    pub(crate) async fn create(&self, namespace: &str, object: &Value) -> Result<T> {
        self.shown(self.client.create(&T::RESOURCE, namespace, object).await).await?.parse()
    }

    pub(crate) async fn patch(&self, object: &T, patch: Patch) -> Result<T> {
        let patch = patch.if_uid(&object.meta().uid);
        self.shown(self.client.patch(&T::RESOURCE, &object.key(), patch).await).await?.parse()
    }

    /// A merge patch that is a conflict if the object is no longer as the caller saw it.
    pub(crate) async fn amend(&self, object: &T, body: Value) -> Result<T> {
        self.patch(object, Patch::merge(body).if_revision(object.meta().resource_version)).await
    }

    /// Writes `after` if it differs from `before`, the status that `object` has.
    pub(crate) async fn set_status<S: PartialEq + Serialize>(&self, object: &T, before: &S, after: &S) -> Result<()> {
        if before != after {
            self.amend_status(object, json!({"status": after})).await?;
        }
        Ok(())
    }

    /// [`Self::amend`] through the status subresource.
    pub(crate) async fn amend_status(&self, object: &T, body: Value) -> Result<T> {
        self.patch(object, Patch::merge(body).to_status().if_revision(object.meta().resource_version)).await
    }

    /// Deletes the object and, in the background, what it owns.
    pub(crate) async fn delete(&self, object: &T) -> Result<()> {
        self.delete_with(&object.key(), deletion(object.meta(), Propagation::Background)).await
    }

    pub(crate) async fn delete_with(&self, key: &ObjectKey, options: DeleteOptions) -> Result<()> {
        if let Some(outcome) = self.client.delete(&T::RESOURCE, key, options).await.transpose() {
            self.shown(outcome).await?;
        }
        Ok(())
    }

    async fn shown(&self, outcome: Result<RawObject>) -> Result<RawObject> {
        match &outcome {
            Ok(object) => self.patiently(self.wait_for_revision(object.revision)).await?,
            Err(error) if matches!(error.reason, Reason::ServiceUnavailable | Reason::Timeout) => self.doubt(),
            Err(_) => {}
        }
        outcome
    }

    async fn patiently(&self, wait: impl Future<Output = ()>) -> Result<()> {
        tokio::time::timeout(PATIENCE, wait).await.map_err(|_| {
            self.doubt();
            Status::new(Reason::Timeout, format_args!("the cache of {} is behind the server", T::RESOURCE))
        })
    }

    fn doubt(&self) {
        self.doubts.raised.fetch_add(1, Ordering::SeqCst);
    }
}

/// Deletes this very object, and never a later one of its name.
pub(crate) fn deletion(object: &ObjectMeta, propagation: Propagation) -> DeleteOptions {
    DeleteOptions { propagation: propagation.into(), if_uid: object.uid.clone(), ..Default::default() }
}

/// A create was refused because its namespace is being deleted, so there is no point in trying again.
pub(crate) fn is_namespace_terminating(error: &Status) -> bool {
    error.causes().iter().any(|cause| cause.reason == "NamespaceTerminating")
}

/// The outcome of a write that has nothing left to do if its object is gone.
pub(crate) fn unless_gone<T>(outcome: Result<T>) -> Result<()> {
    match outcome {
        Err(error) if !error.is_not_found() => Err(error),
        _ => Ok(()),
    }
}

/// The merge patch that turns one map into another.
pub(crate) fn replacement<V: Serialize>(before: &BTreeMap<String, V>, after: &BTreeMap<String, V>) -> Value {
    before.keys().chain(after.keys()).map(|name| (name.clone(), json!(after.get(name)))).collect()
}

/// A length, as the API counts.
pub(crate) fn count<T>(items: impl IntoIterator<Item = T>) -> i32 {
    items.into_iter().count().try_into().unwrap_or(i32::MAX)
}

/// A count from the API, as a length. Negative ones are zero.
pub(crate) fn length(count: i32) -> usize {
    count.try_into().unwrap_or(0)
}
