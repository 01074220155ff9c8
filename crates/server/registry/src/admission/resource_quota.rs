//! Holds writes to their namespace's resource quotas.
//!
//! Writes that use a quota take turns: check, commit, charge. The charge comes after the commit so that whoever sees
//! a charge can also list the object that it is for. Both run in a task of their own, which holds the turn, so a
//! client that disconnects cannot leave an object uncharged.

use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;

use coracle_api::{ObjectKey, Result, Status};
use coracle_json::{Value, json};
use coracle_objects::{Resource, ResourceList, View};
use coracle_quota::{CountedObject, ResourceQuota};
use coracle_store::{Change, CommitError, Store, Write};
use futures::FutureExt;
use serde::Deserialize;
use tokio::sync::Mutex;

use super::Registry;
use super::stored::{Commit, Submitted};
use crate::admission::{RESOURCE_QUOTA, Review};
use crate::object::{self, Object};

/// A lock for each namespace. A few namespaces share each one, so that there is nothing to clean up.
#[derive(Default)]
pub(super) struct Turns {
    hasher: RandomState,
    locks: [Arc<Mutex<()>>; 32],
}

impl Turns {
    fn of(&self, namespace: &str) -> Arc<Mutex<()>> {
        self.locks[self.hasher.hash_one(namespace) as usize % self.locks.len()].clone()
    }
}

impl Registry {
    /// [`Self::submit`], unless that would exceed a quota.
    pub(super) async fn submit_within_quota(&self, review: &Review<'_>, commit: Commit<'_>) -> Result<Submitted> {
        if self.charges(review, commit.object)?.is_empty() || commit.dry_run {
            return self.submit(&review.request.served, commit).await;
        }
        Box::pin(self.submit_and_charge(review, commit)).await
    }

    async fn submit_and_charge(&self, review: &Review<'_>, commit: Commit<'_>) -> Result<Submitted> {
        let turn = self.quota_turns.of(&review.request.key.namespace).lock_owned().await;
        let charges = self.charges(review, commit.object)?;
        let (expect, outcome) = match self.submit(&review.request.served, commit).await? {
            Submitted::Waiting { expect, outcome } => (expect, outcome),
            settled @ Submitted::Settled(_) => return Ok(settled),
        };
        let store = self.store.clone();
        let task = tokio::spawn(async move {
            let outcome = outcome.await;
            // Kubernetes charges before it writes, so a create whose name is taken costs quota until the next count.
            for (quota, used) in charges.iter().filter(|_| matches!(outcome, Ok(_) | Err(CommitError::AlreadyExists))) {
                if let Err(error) = raise_usage(&store, quota, used).await {
                    tracing::warn!(%quota, %error, "cannot charge a quota; its controller will count the object");
                }
            }
            drop(turn);
            outcome
        });
        Ok(Submitted::Waiting { expect, outcome: task.map(|ended| ended.unwrap_or(Err(CommitError::Closed))).boxed() })
    }

    /// Each quota that the write uses, with the figures that it raises.
    fn charges(&self, review: &Review, object: &Value) -> Result<Vec<(ObjectKey, ResourceList)>> {
        let request = review.request;
        let may_use = request.kind().namespaced && matches!(request.subresource_name(), "" | "resize");
        if !may_use || !self.admission.runs(RESOURCE_QUOTA) {
            return Ok(Vec::new());
        }
        let quotas = self.peek_all(&ResourceQuota::RESOURCE.plural, Some(&request.key.namespace))?;
        if quotas.is_empty() {
            return Ok(Vec::new());
        }
        let subject = |object| CountedObject::read(&request.served.collection, object).map_err(Status::internal);
        let (old, new) = (review.old.map(subject).transpose()?, subject(object)?);
        let mut charges = Vec::new();
        for quota in quotas {
            let quota = ResourceQuota::deserialize(&quota).map_err(Status::internal)?;
            let used = quota.admit(old.as_ref(), &new, self.clock.now()).map_err(|why| review.forbid(object, why))?;
            charges.extend((!used.is_empty()).then(|| (quota.key(), used)));
        }
        Ok(charges)
    }
}

/// Raises figures to these, and does not add, because the controller may have counted the object already.
async fn raise_usage(store: &Store, key: &ObjectKey, used: &ResourceList) -> Result<()> {
    let collection: Arc<str> = ResourceQuota::RESOURCE.to_string().into();
    while let Some(record) = store.get(&collection, key) {
        let expect = Some(record.revision);
        let mut quota = Object(record).value()?;
        let held = ResourceQuota::deserialize(&quota).map_err(Status::internal)?.status.used;
        for (name, amount) in used.iter().filter(|(name, amount)| held.get(*name).is_some_and(|held| held < amount)) {
            quota["status"]["used"][name] = json!(amount);
        }
        let change = Change::Put(object::encode(&quota));
        match store.commit(Write { collection: collection.clone(), key: key.clone(), expect, change }).await {
            Err(CommitError::Conflict | CommitError::NotFound) => {}
            outcome => return outcome.map(drop).map_err(Status::internal),
        }
    }
    Ok(())
}
