//! Coordinated leader election: chooses the holder of a Lease from among its LeaseCandidates.
//!
//! Before an election, each candidate gets a `pingTime`, and has five seconds to answer by renewing itself. The winner
//! gets a Lease that is free. If the Lease is in use, the winner becomes its `preferredHolder`, and the holder resigns.

use std::collections::BTreeMap;
use std::sync::Arc;

use coracle_api::{ObjectKey, ResourceId, Result, Status, Time};
use coracle_json::{Value, json};
use coracle_kinds::ValueExt;
use coracle_store::{Filter, WatchEnd};
use futures::future::select_all;
use semver::{BuildMetadata, Version};

use crate::attributes::{Target, Verb, WriteOptions};
use crate::dispatch::Registry;
use crate::object::{Metadata, Object};

const CANDIDATES: ResourceId = ResourceId::of("coordination.k8s.io", "v1beta1", "leasecandidates");
const LEASES: ResourceId = ResourceId::of("coordination.k8s.io", "v1", "leases");
const OLDEST_EMULATION_VERSION: &str = "OldestEmulationVersion";
/// How long candidates have to answer a ping, and how long the winner has to take up the Lease.
const ELECTION_SECONDS: i64 = 5;
/// How long a candidate counts after its last renewal. Those that no longer count are deleted at this interval.
const CANDIDATE_LIFETIME_SECONDS: i64 = 30 * 60;

/// Runs until the store closes. It returns at once if LeaseCandidates are not served.
pub async fn run(registry: Arc<Registry>) {
    if registry.internal_request(Verb::List, Target::collection(CANDIDATES, "")).is_err() {
        return;
    }
    let clock = registry.clock();
    let mut next_deletion = clock.now().plus_seconds(CANDIDATE_LIFETIME_SECONDS);
    let watch = |resource: ResourceId| registry.reader().list_and_watch(&resource.to_string(), Filter::default()).1;
    let mut watches = [CANDIDATES, LEASES].map(watch);
    loop {
        let now = clock.now();
        let deletes = now >= next_deletion;
        if deletes {
            next_deletion = now.plus_seconds(CANDIDATE_LIFETIME_SECONDS);
        }
        if let Err(error) = hold_elections(&registry, now, deletes).await {
            tracing::warn!(%error, "cannot elect the holders of Leases");
        }
        let end = tokio::select! {
            (change, ..) = select_all(watches.iter_mut().map(|watch| Box::pin(watch.next()))) => change.err(),
            () = clock.sleep_until_coalesced(now.plus_seconds(ELECTION_SECONDS)) => None,
        };
        match end {
            Some(WatchEnd::Closed) => return,
            Some(_) => watches = [CANDIDATES, LEASES].map(watch),
            None => watches.iter_mut().for_each(|watch| while watch.try_next().is_some() {}),
        }
    }
}

async fn hold_elections(registry: &Registry, now: Time, deletes_expired: bool) -> Result<()> {
    let collection = CANDIDATES.to_string();
    let mut by_lease: BTreeMap<ObjectKey, Vec<Value>> = BTreeMap::new();
    for record in registry.reader().all(&collection, None) {
        let candidate = Object(record.clone()).value()?;
        if was_renewed_within(&candidate, CANDIDATE_LIFETIME_SECONDS, now) {
            let lease = ObjectKey::new(&record.key.namespace, candidate.text("spec.leaseName"));
            by_lease.entry(lease).or_default().push(candidate);
        } else if deletes_expired {
            let deleted =
                registry.storage().delete_record(collection.as_str().into(), record.key.clone(), record.revision);
            deleted.await.map_err(Status::internal)?;
        }
    }
    for (key, candidates) in by_lease {
        let lease = registry.reader().get_value(&LEASES.to_string(), &key)?;
        for (resource, object) in next_writes(&key, lease, &candidates, now) {
            // After a conflict, the watch starts the next attempt.
            if let Err(error) = write(registry, resource, object).await {
                tracing::debug!(lease = %key, %error, "cannot go on with an election");
            }
        }
    }
    Ok(())
}

/// Both kinds are created by an update of a name that does not exist.
async fn write(registry: &Registry, resource: ResourceId, object: Value) -> Result<()> {
    let request = registry.internal_request(Verb::Update, Target::object(resource, object.key()))?;
    registry.update(&request, object.into(), &WriteOptions::own()).await.map(drop)
}

fn was_renewed_within(object: &Value, seconds: i64, now: Time) -> bool {
    object.time("spec.renewTime").is_some_and(|time| time.plus_seconds(seconds) > now)
}

fn is_expired(lease: &Value, now: Time) -> bool {
    !was_renewed_within(lease, lease.int("spec.leaseDurationSeconds"), now)
}

/// Returns the pings to send, or the Lease after the election, or nothing if there is nothing to do yet.
fn next_writes(key: &ObjectKey, lease: Option<Value>, candidates: &[Value], now: Time) -> Vec<(ResourceId, Value)> {
    if lease.as_ref().is_some_and(|lease| !needs_election(lease, candidates, now)) {
        return Vec::new();
    }
    let mut pings = Vec::new();
    let mut answered = Vec::new();
    let mut is_waiting = false;
    for candidate in candidates {
        let unanswered = candidate.time("spec.pingTime").filter(|ping| Some(*ping) > candidate.time("spec.renewTime"));
        match unanswered {
            Some(ping) => is_waiting |= ping.plus_seconds(ELECTION_SECONDS) > now,
            None if was_renewed_within(candidate, ELECTION_SECONDS, now) => answered.push(candidate.clone()),
            None => {
                let mut pinged = candidate.clone();
                pinged.put("spec.pingTime", now.micros());
                pings.push((CANDIDATES, pinged));
            }
        }
    }
    let Some(strategy) = strategy(&answered).filter(|_| pings.is_empty() && !is_waiting) else { return pings };
    let mut elected = lease.clone().unwrap_or_else(|| {
        let spec = json!({"leaseDurationSeconds": ELECTION_SECONDS, "renewTime": now.micros()});
        json!({"metadata": {"namespace": key.namespace.as_str(), "name": key.name.as_str()}, "spec": spec})
    });
    elected.put("spec.strategy", strategy);
    match winner(&answered) {
        Some(winner) if winner == elected.text("spec.holderIdentity") => {}
        Some(winner) if elected.text("spec.holderIdentity").is_empty() || is_expired(&elected, now) => {
            elected.drop_fields(&["spec.preferredHolder", "spec.acquireTime"]);
            elected.put("spec.holderIdentity", winner);
            elected.put("spec.renewTime", now.micros());
            elected.put("spec.leaseDurationSeconds", ELECTION_SECONDS);
        }
        Some(winner) => elected.put("spec.preferredHolder", winner),
        None => {}
    }
    if lease.as_ref() == Some(&elected) { Vec::new() } else { vec![(LEASES, elected)] }
}

fn needs_election(lease: &Value, candidates: &[Value], now: Time) -> bool {
    let holder = lease.text("spec.holderIdentity");
    // A ping at half of a candidate's lifetime makes it renew itself before it expires.
    let is_stale = |candidate| !was_renewed_within(candidate, CANDIDATE_LIFETIME_SECONDS / 2, now);
    holder.is_empty()
        || is_expired(lease, now)
        || candidates.iter().any(is_stale)
        || winner(candidates).is_some_and(|winner| winner != holder)
}

fn version(candidate: &Value, path: &str) -> Option<Version> {
    candidate.text(path).parse().ok().map(|parsed| Version { build: BuildMetadata::EMPTY, ..parsed })
}

/// Returns the strategy of the candidates that have the newest program, unless they disagree.
fn strategy(candidates: &[Value]) -> Option<&str> {
    let newest = candidates.iter().map(|candidate| version(candidate, "spec.binaryVersion")).max()?;
    let deciding = candidates.iter().filter(|candidate| version(candidate, "spec.binaryVersion") == newest);
    let mut strategies = deciding.map(|candidate| candidate.text("spec.strategy"));
    strategies.next().filter(|first| strategies.all(|other| other == *first))
}

/// Returns the name of the best candidate, or `None` if the strategy is one that another controller implements.
fn winner(candidates: &[Value]) -> Option<&str> {
    strategy(candidates).filter(|strategy| *strategy == OLDEST_EMULATION_VERSION)?;
    let ranks = candidates.iter().filter_map(|candidate| {
        let versions = (version(candidate, "spec.emulationVersion")?, version(candidate, "spec.binaryVersion")?);
        Some((versions, candidate.time("metadata.creationTimestamp"), candidate.name()))
    });
    ranks.min().map(|(.., name)| name)
}
