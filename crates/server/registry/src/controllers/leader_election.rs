//! Coordinated leader election: chooses the holder of a Lease from among its LeaseCandidates.
//!
//! Before an election, each candidate gets a `pingTime`, and has five seconds to answer by renewing itself. The winner
//! gets a Lease that is free. If the Lease is in use, the winner becomes its `preferredHolder`, and the holder resigns.

mod agenda;

use std::iter::{from_fn, once};
use std::sync::Arc;

use coracle_api::{ObjectKey, ResourceId, Result, Status, Time};
use coracle_json::{Value, json};
use coracle_kinds::ValueExt;
use coracle_store::{Event, EventKind, Filter, Record, WatchEnd};
use semver::{BuildMetadata, Version};

use self::agenda::Agenda;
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
    'relist: loop {
        let watch = |resource: ResourceId| registry.reader().list_and_watch(&resource.to_string(), Filter::default());
        let (listing, mut candidates) = watch(CANDIDATES);
        let (_, mut leases) = watch(LEASES);
        let mut agenda = Agenda::default();
        listing.items.into_iter().for_each(|record| note_candidate(&mut agenda, record, true));
        loop {
            let now = clock.now();
            if now >= next_deletion {
                next_deletion = now.plus_seconds(CANDIDATE_LIFETIME_SECONDS);
                if let Err(error) = delete_expired(&registry, now).await {
                    tracing::warn!(%error, "cannot delete expired LeaseCandidates");
                }
            }
            for lease in agenda.due(now) {
                // After a conflict, the watch starts the next attempt.
                if let Err(error) = hold_election(&registry, &agenda, &lease, now).await {
                    tracing::debug!(%lease, %error, "cannot go on with an election");
                }
                agenda.schedule(&lease, now.plus_seconds(ELECTION_SECONDS));
            }
            let wake_at = agenda.next_time().map_or(next_deletion, |time| time.min(next_deletion));
            let end = tokio::select! {
                first = candidates.next() => first.map(|first| {
                    for Event { kind, record } in once(first).chain(from_fn(|| candidates.try_next())) {
                        note_candidate(&mut agenda, record, kind != EventKind::Deleted);
                    }
                }),
                event = leases.next() => event.map(|event| agenda.schedule(&event.record.key, now)),
                () = clock.sleep_until_coalesced(wake_at) => Ok(()),
            };
            match end {
                Ok(()) => {}
                Err(WatchEnd::Lagged) => continue 'relist,
                Err(WatchEnd::Closed) => return,
            }
        }
    }
}

fn note_candidate(agenda: &mut Agenda, record: Arc<Record>, exists: bool) {
    if let Ok(candidate) = Object(record.clone()).value() {
        let lease = ObjectKey::new(&record.key.namespace, candidate.text("spec.leaseName"));
        agenda.set_candidate(&lease, &record.key, exists);
    }
}

async fn delete_expired(registry: &Registry, now: Time) -> Result<()> {
    let collection = CANDIDATES.to_string();
    for record in registry.reader().all(&collection, None) {
        if !was_renewed_within(&Object(record.clone()).value()?, CANDIDATE_LIFETIME_SECONDS, now) {
            let deleted =
                registry.storage().delete_record(collection.as_str().into(), record.key.clone(), record.revision);
            deleted.await.map_err(Status::internal)?;
        }
    }
    Ok(())
}

async fn hold_election(registry: &Registry, agenda: &Agenda, key: &ObjectKey, now: Time) -> Result<()> {
    let mut candidates = Vec::new();
    for candidate in agenda.candidates(key) {
        candidates.extend(registry.reader().get_value(&CANDIDATES.to_string(), candidate)?);
    }
    // The agenda can be behind the store, in which a name may now belong to a candidate for another Lease.
    candidates.retain(|each| each.text("spec.leaseName") == key.name.as_str());
    candidates.retain(|each| was_renewed_within(each, CANDIDATE_LIFETIME_SECONDS, now));
    let lease = registry.reader().get_value(&LEASES.to_string(), key)?;
    let mut result = Ok(());
    for (resource, object) in next_writes(key, lease, &candidates, now) {
        result = result.and(write(registry, resource, object).await);
    }
    result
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
