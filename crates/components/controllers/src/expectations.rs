//! Keeps a controller from acting on a cache that lacks its own writes.
//!
//! Kubernetes' controllers count the creates and deletes that they expect to see. Here each write simply waits until
//! the cache has reached its revision. A write without a response has no revision, so it is only noted, and the next
//! reconcile compares the cache with a fresh list before it trusts it.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use coracle_api::{ObjectKey, Reason, ResourceId, Result, Revision, Status};
use coracle_client::{Client, DeleteOptions, Patch, RawObject, SharedObject, UntypedInformer};
use coracle_objects::ObjectMeta;
use serde_json::Value;
use tokio::time::timeout;

/// How long a write may take to reach the cache, in real time.
const CACHE_TIMEOUT: Duration = Duration::from_secs(30);

/// Makes one controller's writes to one resource, and tracks whether the cache shows them all.
pub(crate) struct Expectations {
    client: Client,
    resource: ResourceId,
    informer: UntypedInformer,
    /// How many writes may have happened without the cache showing them.
    uncertain_writes: AtomicU64,
    /// How many of those a list has since accounted for. The lock lets concurrent reconciles share one list.
    verified_writes: tokio::sync::Mutex<u64>,
}

impl Expectations {
    pub(crate) fn new(client: &Client, resource: ResourceId, informer: &UntypedInformer) -> Arc<Self> {
        Arc::new(Self {
            client: client.clone(),
            resource,
            informer: informer.clone(),
            // A cache that synced before this controller started may lack the last writes of its predecessor.
            uncertain_writes: AtomicU64::new(informer.has_synced().into()),
            verified_writes: tokio::sync::Mutex::new(0),
        })
    }

    /// Waits until the cache has synced, and shows every write whose outcome was uncertain.
    pub(crate) async fn wait_until_satisfied(&self) -> Result<()> {
        self.informer.wait_for_sync().await;
        let mut verified = self.verified_writes.lock().await;
        let uncertain = self.uncertain_writes.load(Ordering::SeqCst);
        if *verified < uncertain {
            // This is rare, and the box keeps its state out of every reconcile's future.
            Box::pin(self.wait_until_cache_matches_server()).await?;
            *verified = uncertain;
        }
        Ok(())
    }

    /// A list shows no revision for a deletion, so the cache must also lose the objects that the list lacks.
    async fn wait_until_cache_matches_server(&self) -> Result<()> {
        let mut deleted = self.informer.all_untyped();
        let live = self.client.revisions(&self.resource).await?;
        deleted.retain(|object| !live.contains_key(&object.metadata().uid));
        let newest = live.into_values().max().unwrap_or_default();
        let is_cached = |old: &SharedObject| {
            let cached = self.informer.get_untyped(&old.metadata().key());
            cached.is_some_and(|cached| cached.metadata().uid == old.metadata().uid)
        };
        let catch_up = async {
            loop {
                let reached = self.informer.revision();
                if reached >= newest && !deleted.iter().any(is_cached) {
                    return;
                }
                self.informer.wait_for_revision(Revision(reached.0 + 1)).await;
            }
        };
        timeout(CACHE_TIMEOUT, catch_up).await.map_err(|_| self.cache_is_behind())
    }

    pub(crate) async fn create(&self, namespace: &str, object: &Value) -> Result<RawObject> {
        self.wait_until_cached(self.client.create(&self.resource, namespace, object).await).await
    }

    pub(crate) async fn patch(&self, object: &ObjectMeta, patch: Patch) -> Result<RawObject> {
        self.wait_until_cached(self.client.patch(&self.resource, &object.key(), patch.if_uid(&object.uid)).await).await
    }

    pub(crate) async fn delete(&self, key: ObjectKey, options: DeleteOptions) -> Result<()> {
        if let Some(outcome) = self.client.delete(&self.resource, &key, options).await.transpose() {
            self.wait_until_cached(outcome).await?;
        }
        Ok(())
    }

    async fn wait_until_cached(&self, outcome: Result<RawObject>) -> Result<RawObject> {
        match &outcome {
            Ok(object) => {
                let cached = self.informer.wait_for_revision(object.revision);
                timeout(CACHE_TIMEOUT, cached).await.map_err(|_| self.cache_is_behind())?;
            }
            Err(error) if matches!(error.reason, Reason::ServiceUnavailable | Reason::Timeout) => {
                self.uncertain_writes.fetch_add(1, Ordering::SeqCst);
            }
            Err(_) => {}
        }
        outcome
    }

    /// Notes that the cache may lack a write, and returns the error with which the reconcile is retried.
    fn cache_is_behind(&self) -> Status {
        self.uncertain_writes.fetch_add(1, Ordering::SeqCst);
        Status::new(Reason::Timeout, format_args!("the cache of {} is behind the server", self.resource))
    }
}
