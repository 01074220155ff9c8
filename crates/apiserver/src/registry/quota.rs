//! Holds writes to their namespace's resource quotas.
//!
//! Writes that use a quota take turns: check, commit, charge. The charge comes after the commit so that a write
//! which fails costs nothing, and so that whoever sees a charge can also list the object that it is for.

use std::hash::{BuildHasher, RandomState};

use coracle_api::{ObjectKey, Result, Status};
use coracle_json::{Value, json};
use coracle_objects::{Resource, ResourceList, View};
use coracle_quota::{ResourceQuota, Subject};
use serde::Deserialize;
use tokio::sync::Mutex;

use super::stored::{Commit, Submitted};
use super::{Registry, Target, Verb};
use crate::admission::{RESOURCE_QUOTA, Review};
use crate::object::Object;

/// A lock for each namespace. A few namespaces share each one, so that there is nothing to clean up.
#[derive(Default)]
pub(super) struct Turns {
    hasher: RandomState,
    locks: [Mutex<()>; 32],
}

impl Turns {
    fn of(&self, namespace: &str) -> &Mutex<()> {
        &self.locks[self.hasher.hash_one(namespace) as usize % self.locks.len()]
    }
}

impl Registry {
    /// [`Self::submit`], unless that would exceed a quota.
    pub(super) async fn submit_within_quota(&self, review: &Review<'_>, commit: Commit<'_>) -> Result<Submitted> {
        if self.charges(review, commit.object)?.is_empty() || commit.dry_run {
            return self.submit(&review.request.served, commit).await;
        }
        Box::pin(self.put_and_charge(review, commit)).await.map(Submitted::Settled)
    }

    async fn put_and_charge(&self, review: &Review<'_>, commit: Commit<'_>) -> Result<Option<Object>> {
        let (served, object) = (&review.request.served, commit.object);
        let _turn = self.quota_turns.of(&review.request.key.namespace).lock().await;
        let charges = self.charges(review, object)?;
        let Some(stored) = self.put(served, commit).await? else { return Ok(None) };
        for (quota, used) in charges {
            // The object is stored, so the request has succeeded, and the controller will count it.
            if let Err(error) = self.raise_usage(&quota, &used).await {
                tracing::warn!(%quota, %error, "cannot charge a quota");
            }
        }
        Ok(Some(stored))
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
        let subject = |object| Subject::read(&request.served.collection, object).map_err(Status::internal);
        let (old, new) = (review.old.map(subject).transpose()?, subject(object)?);
        let mut charges = Vec::new();
        for quota in quotas {
            let quota = ResourceQuota::deserialize(&quota).map_err(Status::internal)?;
            let used = quota.admit(old.as_ref(), &new, self.clock.now()).map_err(|why| review.forbid(object, why))?;
            charges.extend((!used.is_empty()).then(|| (quota.key(), used)));
        }
        Ok(charges)
    }

    /// Raises figures to these, and does not add, because the controller may have counted the object already.
    async fn raise_usage(&self, key: &ObjectKey, used: &ResourceList) -> Result<()> {
        let served = self.own_request(Verb::Update, Target::object(ResourceQuota::RESOURCE, key.clone()))?.served;
        while let Some(current) = self.load(&served, key).await? {
            let held = ResourceQuota::deserialize(&current.value).map_err(Status::internal)?.status.used;
            let mut quota = current.value.clone();
            for (name, amount) in used.iter().filter(|(name, amount)| held.get(*name).is_some_and(|held| held < amount))
            {
                quota["status"]["used"][name] = json!(amount);
            }
            if self.put(&served, Commit::over(&current, &quota, false)).await?.is_some() {
                break;
            }
        }
        Ok(())
    }
}
