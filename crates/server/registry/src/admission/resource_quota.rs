//! The ResourceQuota plugin, which rejects writes that would exceed a quota and records the usage of the others.
//!
//! A write that uses a quota holds its namespace's lock while it is checked, committed and charged. The usage is
//! charged after the commit, so that a client which sees the usage can also list the object. Charging runs in the
//! commit's own task, so a client that disconnects cannot leave an object uncharged.

use std::borrow::Cow;
use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;

use coracle_api::{ObjectKey, Result, Status};
use coracle_json::{Value, json};
use coracle_objects::devices::DeviceClass;
use coracle_objects::{Resource, ResourceList, View};
use coracle_quota::{CountedObject, ExtendedResources, ResourceQuota};
use coracle_store::{CommitError, Record};
use futures::future::BoxFuture;
use serde::Deserialize;
use tokio::sync::{Mutex, OwnedMutexGuard};

use crate::admission::plugin::{AsyncResult, Plugin};
use crate::admission::{Attributes, ClusterView};
use crate::object::{self, Object};
use crate::storage::{CommitGuard, IndexCache, Parsed, Storage};

type Quotas = IndexCache<Parsed<ResourceQuota>>;

pub(super) struct ResourceQuotaPlugin {
    /// Used to update a quota's status. The other plugins only read from the store.
    storage: Arc<Storage>,
    quotas: Quotas,
    hasher: RandomState,
    /// Namespaces are hashed onto a fixed set of locks, so that no lock has to be removed with its namespace.
    namespace_locks: [Arc<Mutex<()>>; 32],
}

impl ResourceQuotaPlugin {
    pub(super) fn new(storage: Arc<Storage>) -> Self {
        Self {
            storage,
            quotas: IndexCache::new("resourcequotas"),
            hasher: RandomState::new(),
            namespace_locks: Default::default(),
        }
    }
}

impl Plugin for ResourceQuotaPlugin {
    fn validate_async<'a>(
        &'a self,
        cluster: &'a ClusterView,
        attributes: &'a Attributes<'a>,
        object: Option<&'a Value>,
    ) -> AsyncResult<'a> {
        let Some(object) = object else { return Ok(None) };
        if compute_charges(&self.quotas, cluster, attributes, object)?.is_empty() || attributes.is_dry_run() {
            return Ok(None);
        }
        Ok(Some(Box::pin(async move {
            let index = self.hasher.hash_one(attributes.namespace()) as usize % self.namespace_locks.len();
            let namespace_lock = self.namespace_locks[index].clone().lock_owned().await;
            // Another write may have been charged during the wait for the lock.
            let charges = compute_charges(&self.quotas, cluster, attributes, object)?;
            attributes.hold_until_commit(Box::new(PendingCharges {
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
        // Kubernetes charges before it writes, so a create whose name is taken also uses quota until the controller
        // recalculates it.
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

/// Returns each quota that the write uses, with the new values for its `status.used`.
fn compute_charges(
    quotas: &Quotas,
    cluster: &ClusterView,
    attributes: &Attributes,
    object: &Value,
) -> Result<Vec<(ObjectKey, ResourceList)>> {
    let request = attributes.request;
    let may_use = request.kind().namespaced && matches!(request.subresource_name(), "" | "resize");
    if !may_use {
        return Ok(Vec::new());
    }
    let quotas = quotas.read(&cluster.reader)?;
    let quotas = quotas.in_namespace(&request.key.namespace)?;
    if quotas.is_empty() {
        return Ok(Vec::new());
    }
    let to_counted = |object| {
        CountedObject::read(&request.served.collection, request.served.builtin_as_stored(object))
            .map_err(Status::internal)
    };
    let old = attributes.old.map(to_counted).transpose()?;
    let new = to_counted(object)?;
    let extended_resources = extended_resources(cluster, &new)?;
    let now = cluster.clock.now();
    let mut charges = Vec::new();
    for quota in quotas {
        let mut quota = Cow::Borrowed(quota);
        // The extended resources change only what counts for a pod or a ResourceClaim.
        if extended_resources.is_some() && matches!(new, CountedObject::Pod(_) | CountedObject::ResourceClaim(_)) {
            quota.to_mut().extended_resources.clone_from(&extended_resources);
        }
        let used = quota.admit(old.as_ref(), &new, now).map_err(|why| attributes.forbidden(object, why))?;
        charges.extend((!used.is_empty()).then(|| (quota.key(), used)));
    }
    Ok(charges)
}

/// Only the usage of a ResourceClaim depends on the DeviceClasses, so they are read only for one.
fn extended_resources(cluster: &ClusterView, object: &CountedObject) -> Result<Option<ExtendedResources>> {
    if !ExtendedResources::are_counted(cluster.profile) {
        return Ok(None);
    }
    let mut classes = Vec::new();
    if matches!(object, CountedObject::ResourceClaim(_)) {
        for class in cluster.reader.all_values(&DeviceClass::RESOURCE.to_string(), None)? {
            classes.push(DeviceClass::parse(&class.to_string()).map_err(Status::internal)?);
        }
    }
    Ok(Some(ExtendedResources::of(&classes)))
}

/// Raises the quota's usage to at least `used`. It does not add, because the controller may already have counted the
/// object.
async fn raise_usage(storage: &Storage, key: &ObjectKey, used: &ResourceList) -> Result<()> {
    let collection = &ResourceQuota::RESOURCE.to_string();
    let try_update = |record: Option<Arc<Record>>| async move {
        let Some(record) = record else { return Ok(()) };
        let expect = Some(record.revision);
        let mut quota = Object(record).value()?;
        let recorded = ResourceQuota::deserialize(&quota).map_err(Status::internal)?.status.used;
        for (name, amount) in
            used.iter().filter(|(name, amount)| recorded.get(*name).is_some_and(|recorded| recorded < amount))
        {
            quota["status"]["used"][name] = json!(amount);
        }
        storage.put_record(collection, key, expect, object::encode(&quota), Status::internal).await
    };
    storage.guaranteed_update(collection, key, try_update).await
}
