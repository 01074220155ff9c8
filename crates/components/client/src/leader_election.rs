//! Leader election by Lease, with the protocol that Kubernetes' own components use.
//!
//! It runs on real time, and never compares two machines' clocks: a Lease has expired once this process has seen it
//! unchanged for its whole duration.

use std::time::Duration;

use coracle_api::{Clock, ObjectKey, Result, Revision};
use coracle_objects::{Lease, Resource};
use futures::future::BoxFuture;
use serde_json::json;
use tokio::time::{Instant, timeout_at};

use crate::client::{Client, RawObject};

/// How long a clean stop waits for the lease to be handed back.
const RELEASE_TIMEOUT: Duration = Duration::from_millis(500);

/// The settings of an election. `retry_period` must be shorter than `renew_deadline`, and that shorter than
/// `lease_duration`, or two copies could work at once.
#[derive(Clone, Debug)]
pub struct LeaderElection {
    /// The namespace of the Lease.
    pub lease_namespace: String,
    /// The name of the Lease, which all copies of a component share.
    pub lease_name: String,
    /// The start of this copy's `holderIdentity`. A random suffix makes it unique.
    pub candidate: String,
    /// How long the other copies wait after the leader's last renewal.
    pub lease_duration: Duration,
    /// How long the leader goes on without a renewal before it gives up.
    pub renew_deadline: Duration,
    /// The time between attempts to acquire or renew the Lease.
    pub retry_period: Duration,
}

struct Candidate<'a> {
    election: &'a LeaderElection,
    client: &'a Client,
    key: ObjectKey,
    identity: String,
    /// The lease's newest revision, and when it was first seen.
    observed: Option<(Revision, Instant)>,
}

impl LeaderElection {
    /// Waits to become the leader, and runs `work` until it ends or `stop` completes. Then releases the Lease.
    ///
    /// Losing the Lease is an error, because the work's caches and reservations can no longer be trusted.
    pub fn run<'a>(
        &'a self,
        client: &'a Client,
        work: BoxFuture<'a, anyhow::Result<()>>,
        stop: BoxFuture<'a, ()>,
    ) -> BoxFuture<'a, anyhow::Result<()>> {
        let key = ObjectKey::new(&self.lease_namespace, &self.lease_name);
        let identity = format!("{}_{:016x}", self.candidate, fastrand::u64(..));
        let mut candidate = Candidate { election: self, client, key, identity, observed: None };
        Box::pin(async move {
            let outcome = tokio::select! {
                outcome = candidate.lead(work) => outcome,
                () = stop => Ok(()),
            };
            // If the release fails, the Lease expires by itself.
            let _ = tokio::time::timeout(RELEASE_TIMEOUT, candidate.release()).await;
            outcome
        })
    }
}

impl Candidate<'_> {
    async fn lead(&mut self, work: BoxFuture<'_, anyhow::Result<()>>) -> anyhow::Result<()> {
        let deadline = self.election.renew_deadline;
        tracing::info!(lease = %self.key, identity = self.identity, "standing by");
        let mut renewed = self.acquire_or_renew().await;
        tracing::info!(lease = %self.key, "leading");
        let keep_renewing = async {
            loop {
                let renewal = async {
                    self.wait_to_retry().await;
                    self.acquire_or_renew().await
                };
                let Ok(at) = timeout_at(renewed + deadline, renewal).await else { return };
                renewed = at;
            }
        };
        tokio::select! {
            // A process that was suspended must notice the missed deadline before it does any more work.
            biased;
            () = keep_renewing => anyhow::bail!("leader election lost: the Lease was not renewed within {deadline:?}"),
            outcome = work => outcome,
        }
    }

    async fn wait_to_retry(&self) {
        Clock::system().sleep(self.election.retry_period).await;
    }

    /// Tries until the lease is ours, and returns when the attempt that succeeded began.
    async fn acquire_or_renew(&mut self) -> Instant {
        loop {
            let started = Instant::now();
            match self.try_acquire_or_renew().await {
                Ok(true) => return started,
                Err(error) if !error.is_conflict() && !error.is_already_exists() => {
                    tracing::warn!(lease = %self.key, %error, "cannot take or renew the lease");
                }
                _ => {}
            }
            self.wait_to_retry().await;
        }
    }

    async fn read(&self) -> Result<(RawObject, Lease)> {
        let object = self.client.get(&Lease::RESOURCE, &self.key).await?;
        object.parse().map(|lease| (object, lease))
    }

    /// Makes one attempt. Returns `false` if another copy holds a Lease that has not expired.
    async fn try_acquire_or_renew(&mut self) -> Result<bool> {
        let now = Clock::system().now().micros();
        let seconds = self.election.lease_duration.as_millis().div_ceil(1000).min(i32::MAX as u128) as i32;
        let mut spec = json!({
            "holderIdentity": self.identity,
            "leaseDurationSeconds": seconds,
            "acquireTime": now,
            "renewTime": now,
            "leaseTransitions": 0,
        });
        let (object, held) = match self.read().await {
            Err(error) if error.is_not_found() => {
                let lease = json!({"metadata": {"name": self.key.name}, "spec": spec});
                return self.client.create(&Lease::RESOURCE, &self.key.namespace, &lease).await.map(|_| true);
            }
            read => read.map(|(object, lease)| (object, lease.spec))?,
        };
        let unchanged = self.observed.filter(|(revision, _)| *revision == object.revision);
        let since = self.observed.insert(unchanged.unwrap_or((object.revision, Instant::now()))).1;
        let mut lease = object.value()?;
        let is_ours = held.holder_identity == self.identity;
        if is_ours {
            spec["acquireTime"] = lease["spec"]["acquireTime"].take();
        } else if !held.holder_identity.is_empty()
            && since.elapsed().as_secs() < held.lease_duration_seconds.unsigned_abs()
        {
            return Ok(false);
        }
        spec["leaseTransitions"] = held.lease_transitions.saturating_add((!is_ours).into()).into();
        lease["spec"] = spec;
        self.client.update(&Lease::RESOURCE, &self.key, "", &lease).await.map(|_| true)
    }

    async fn release(&self) -> Result<()> {
        let (object, held) = self.read().await?;
        if held.spec.holder_identity == self.identity {
            let mut lease = object.value()?;
            lease["spec"]["holderIdentity"] = "".into();
            self.client.update(&Lease::RESOURCE, &self.key, "", &lease).await?;
        }
        Ok(())
    }
}
