//! Holds writes to their namespace's resource quotas.
//!
//! A write that uses a quota holds its namespace's lock while it is checked, committed and charged. The charge comes
//! after the commit so that whoever sees a charge can also list the object that it is for. It runs in the commit's own
//! task, so a client that disconnects cannot leave an object uncharged.

use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;

use coracle_api::{ObjectKey, Result, Status};
use coracle_json::{Value, json};
use coracle_objects::{Resource, ResourceList, View};
use coracle_quota::{CountedObject, ResourceQuota};
use coracle_store::{CommitError, Record};
use futures::future::BoxFuture;
use serde::Deserialize;
use tokio::sync::{Mutex, OwnedMutexGuard};

use crate::admission::plugin::{Deferred, Plugin};
use crate::admission::{ClusterView, Review};
use crate::object::{self, Object};
use crate::storage::{CommitGuard, Storage};

pub(super) struct ResourceQuotaPlugin {
    /// For raising a quota's usage, which no other plugin does.
    storage: Arc<Storage>,
    hasher: RandomState,
    /// A few namespaces share each lock, so that there is nothing to clean up.
    namespace_locks: [Arc<Mutex<()>>; 32],
}

impl ResourceQuotaPlugin {
    pub(super) fn new(storage: Arc<Storage>) -> Self {
        Self { storage, hasher: RandomState::new(), namespace_locks: Default::default() }
    }
}

impl Plugin for ResourceQuotaPlugin {
    fn validate_async<'a>(
        &'a self,
        cluster: &'a ClusterView,
        review: &'a Review<'a>,
        object: Option<&'a Value>,
    ) -> Deferred<'a> {
        let Some(object) = object else { return Ok(None) };
        if charges(cluster, review, object)?.is_empty() || review.is_dry_run() {
            return Ok(None);
        }
        Ok(Some(Box::pin(async move {
            let index = self.hasher.hash_one(review.namespace()) as usize % self.namespace_locks.len();
            let namespace_lock = self.namespace_locks[index].clone().lock_owned().await;
            // Another write may have been charged during the wait for the lock.
            let charges = charges(cluster, review, object)?;
            review.hold_until_commit(Box::new(PendingCharges {
                storage: self.storage.clone(),
                charges,
                namespace_lock,
            }));
            Ok(())
        })))
    }
}

/// The charges of a write that has been admitted and not yet committed.
struct PendingCharges {
    storage: Arc<Storage>,
    charges: Vec<(ObjectKey, ResourceList)>,
    namespace_lock: OwnedMutexGuard<()>,
}

impl CommitGuard for PendingCharges {
    fn after_commit(self: Box<Self>, error: Option<&CommitError>) -> Option<BoxFuture<'static, ()>> {
        // Kubernetes charges before it writes, so a create whose name is taken costs quota until the next count.
        if !matches!(error, None | Some(CommitError::AlreadyExists)) {
            return None;
        }
        let Self { storage, charges, namespace_lock } = *self;
        Some(Box::pin(async move {
            for (quota, used) in &charges {
                if let Err(error) = raise_usage(&storage, quota, used).await {
                    tracing::warn!(%quota, %error, "cannot charge a quota; its controller will count the object");
                }
            }
            drop(namespace_lock);
        }))
    }
}

/// Each quota that the write uses, with the figures that it raises.
fn charges(cluster: &ClusterView, review: &Review, object: &Value) -> Result<Vec<(ObjectKey, ResourceList)>> {
    let request = review.request;
    let may_use = request.kind().namespaced && matches!(request.subresource_name(), "" | "resize");
    if !may_use {
        return Ok(Vec::new());
    }
    let quotas = cluster.reader.all_values(&ResourceQuota::RESOURCE.plural, Some(&request.key.namespace))?;
    if quotas.is_empty() {
        return Ok(Vec::new());
    }
    let subject = |object| CountedObject::read(&request.served.collection, object).map_err(Status::internal);
    let (old, new) = (review.old.map(subject).transpose()?, subject(object)?);
    let mut charges = Vec::new();
    for quota in quotas {
        let quota = ResourceQuota::deserialize(&quota).map_err(Status::internal)?;
        let used = quota.admit(old.as_ref(), &new, cluster.clock.now()).map_err(|why| review.forbid(object, why))?;
        charges.extend((!used.is_empty()).then(|| (quota.key(), used)));
    }
    Ok(charges)
}

/// Raises figures to these, and does not add, because the controller may have counted the object already.
async fn raise_usage(storage: &Storage, key: &ObjectKey, used: &ResourceList) -> Result<()> {
    let collection = &ResourceQuota::RESOURCE.to_string();
    let try_update = |record: Option<Arc<Record>>| async move {
        let Some(record) = record else { return Ok(()) };
        let expect = Some(record.revision);
        let mut quota = Object(record).value()?;
        let held = ResourceQuota::deserialize(&quota).map_err(Status::internal)?.status.used;
        for (name, amount) in used.iter().filter(|(name, amount)| held.get(*name).is_some_and(|held| held < amount)) {
            quota["status"]["used"][name] = json!(amount);
        }
        storage.put_record(collection, key, expect, object::encode(&quota), Status::internal).await
    };
    storage.guaranteed_update(collection, key, try_update).await
}
