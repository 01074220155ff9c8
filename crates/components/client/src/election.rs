//! Leader election by Lease, in the protocol that Kubernetes' own components use.
//!
//! It runs on real time, and compares no two machines' clocks: a lease has run out once this process has seen it
//! unchanged for its whole duration.

use std::time::Duration;

use coracle_api::{Clock, ObjectKey, Result, Revision};
use coracle_flags::period;
use coracle_objects::{Lease, Resource};
use serde_json::json;
use tokio::time::{Instant, timeout_at};

use crate::{Client, Object};

/// How long a clean stop waits for the lease to be handed back.
const RELEASE_TIMEOUT: Duration = Duration::from_millis(500);

#[derive(Clone, Debug, clap::Args)]
#[command(next_help_heading = "Leader election", about = None, long_about = None)]
pub struct Election {
    /// Work only while holding a Lease, so that several copies can run and one takes over when another fails
    #[arg(long, action = clap::ArgAction::Set, num_args = 0..=1, require_equals = true, value_name = "BOOL")]
    #[arg(default_value_t = false, default_missing_value = "true")]
    pub leader_elect: bool,
    /// How long the others wait after the leader's last renewal
    #[arg(long, default_value = "15s", value_name = "DURATION", value_parser = period)]
    pub leader_elect_lease_duration: Duration,
    /// How long the leader goes on without a renewal before it exits
    #[arg(long, default_value = "10s", value_name = "DURATION", value_parser = period)]
    pub leader_elect_renew_deadline: Duration,
    /// The time between attempts to take or renew the Lease
    #[arg(long, default_value = "2s", value_name = "DURATION", value_parser = period)]
    pub leader_elect_retry_period: Duration,
    /// The Lease's name [default: the program's, and for an agent its node's too]
    #[arg(long, value_name = "NAME")]
    pub leader_elect_resource_name: Option<String>,
    /// The Lease's namespace
    #[arg(long, default_value = "kube-system", value_name = "NAME")]
    pub leader_elect_resource_namespace: String,
}

struct Candidate<'a> {
    election: &'a Election,
    client: &'a Client,
    key: ObjectKey,
    identity: String,
    /// The lease's newest revision, and when it was first seen.
    observed: Option<(Revision, Instant)>,
}

impl Election {
    /// Runs `work` until it ends or `stop` does, and with elections on, only while leading. Losing the lead is an
    /// error: the work's caches and reservations are no longer to be trusted.
    pub async fn run(
        &self,
        client: &Client,
        default_name: &str,
        work: impl Future<Output = anyhow::Result<()>>,
        stop: impl Future<Output = ()>,
    ) -> anyhow::Result<()> {
        let name = self.leader_elect_resource_name.as_deref().unwrap_or(default_name);
        let key = ObjectKey::new(&self.leader_elect_resource_namespace, name);
        let identity = format!("{default_name}_{:016x}", fastrand::u64(..));
        let mut candidate = Candidate { election: self, client, key, identity, observed: None };
        let lead = async { if self.leader_elect { candidate.lead(work).await } else { work.await } };
        let outcome = tokio::select! {
            outcome = lead => outcome,
            () = stop => Ok(()),
        };
        if self.leader_elect {
            // If this fails, the lease runs out by itself.
            let _ = tokio::time::timeout(RELEASE_TIMEOUT, candidate.release()).await;
        }
        outcome
    }
}

impl Candidate<'_> {
    async fn lead(&mut self, work: impl Future<Output = anyhow::Result<()>>) -> anyhow::Result<()> {
        let Election { leader_elect_lease_duration: lease, leader_elect_renew_deadline: deadline, .. } = *self.election;
        anyhow::ensure!(
            self.election.leader_elect_retry_period < deadline && deadline < lease,
            "--leader-elect-retry-period must be shorter than --leader-elect-renew-deadline, and that shorter than \
             --leader-elect-lease-duration"
        );
        tracing::info!(lease = %self.key, identity = self.identity, "standing by");
        let mut renewed = self.hold().await;
        tracing::info!(lease = %self.key, "leading");
        let keep = async {
            loop {
                let again = async {
                    self.pause().await;
                    self.hold().await
                };
                let Ok(at) = timeout_at(renewed + deadline, again).await else { return };
                renewed = at;
            }
        };
        tokio::select! {
            // After a suspension, the deadline is noticed before any work is done.
            biased;
            () = keep => anyhow::bail!("leader election lost: the Lease was not renewed within {deadline:?}"),
            outcome = work => outcome,
        }
    }

    async fn pause(&self) {
        Clock::system().sleep(self.election.leader_elect_retry_period).await;
    }

    /// Tries until the lease is ours, and returns when the attempt that succeeded began.
    async fn hold(&mut self) -> Instant {
        loop {
            let began = Instant::now();
            match self.attempt().await {
                Ok(true) => return began,
                Err(error) if !error.is_conflict() && !error.is_already_exists() => {
                    tracing::warn!(lease = %self.key, %error, "cannot take or renew the lease");
                }
                _ => {}
            }
            self.pause().await;
        }
    }

    async fn read(&self) -> Result<(Object, Lease)> {
        let object = self.client.get(&Lease::RESOURCE, &self.key).await?;
        object.parse().map(|lease| (object, lease))
    }

    async fn attempt(&mut self) -> Result<bool> {
        let now = Clock::system().now().micros();
        let seconds = self.election.leader_elect_lease_duration.as_millis().div_ceil(1000).min(i32::MAX as u128) as i32;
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
        let (mut lease, is_ours) = (object.value()?, held.holder_identity == self.identity);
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
