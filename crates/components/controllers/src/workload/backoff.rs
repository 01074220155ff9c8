//! Slows down an owner whose new pods a node rejects or evicts at once, as when they are pinned to a node that is full.
//!
//! Kubernetes replaces such pods for ever, as fast as its rate limit allows. Here that would keep the cluster from ever
//! being idle, and so stall an advance of the clock. The delay doubles without a limit, and is cut short by any change
//! that may let the pods run: to the owner, to a node, or to the pods on the same node.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use coracle_api::{Clock, ObjectKey, Time};
use coracle_client::{Context, SharedObject, Subscription, UntypedInformer, WorkQueue};
use coracle_objects::pod::Phase;
use coracle_objects::{Condition, Node, Pod};
use parking_lot::Mutex;

use super::owner::OwnerKind;

/// This many rounds of replacements are made at once.
const ROUNDS_WITHOUT_DELAY: u32 = 3;
/// A pod that fails more than this long after the last attempt begins a new streak.
const STREAK_TIMEOUT: Duration = Duration::from_secs(10);
/// An evicted pod that is older than this was not evicted at once. It allows for a machine that is overloaded.
const MAX_EVICTED_AGE: Duration = Duration::from_secs(10);

/// Tracks, for each owner, how many times in a row its new pods have failed at once.
pub(crate) struct ReplacementBackoff {
    streaks: FailureStreaks,
    _subscriptions: [Subscription; 3],
}

#[derive(Clone)]
struct FailureStreaks {
    by_owner: Arc<Mutex<HashMap<ObjectKey, FailureStreak>>>,
    queue: WorkQueue,
    clock: Clock,
}

#[derive(Default)]
struct FailureStreak {
    rounds: u32,
    /// This is set from a round's first failure until the next attempt, so that a round counts once however many pods
    /// fail.
    is_counted: bool,
    retry_at: Time,
    node: String,
}

fn is_rejected_or_evicted(pod: &Pod, now: Time) -> bool {
    let status = &pod.status;
    let is_rejected =
        status.phase == Phase::Failed && !status.reason.is_empty() && status.container_statuses.is_empty();
    let is_evicted = Condition::find(&status.conditions, "DisruptionTarget")
        .is_some_and(|it| ["DeletionByTaintManager", "DeletionByNodeAffinity"].contains(&it.reason.as_str()));
    let age = now.since(pod.metadata.creation_timestamp);
    let mut tolerated_seconds = pod.spec.tolerations.iter().filter_map(|toleration| toleration.toleration_seconds);
    let has_waited = tolerated_seconds.any(|seconds| seconds > 0 && seconds.unsigned_abs() <= age.as_secs());
    is_rejected || is_evicted && age <= MAX_EVICTED_AGE && !has_waited
}

impl FailureStreaks {
    fn on_pod_change(&self, owner_kind: &OwnerKind, before: &Pod, after: Option<&Pod>) {
        let latest = after.unwrap_or(before);
        let now = self.clock.now();
        if is_rejected_or_evicted(latest, now) {
            let has_failed = before.is_active() && after.is_none_or(|pod| !pod.is_active());
            if let Some(owner) = owner_kind.controller_key(&latest.metadata).filter(|_| has_failed) {
                self.record_failure(owner, &latest.spec.node_name, now);
            }
        } else if !before.is_finished() {
            let is_resized = latest.metadata.generation != before.metadata.generation && latest.is_active();
            if is_resized || after.is_none_or(Pod::is_finished) {
                self.retry(|streak| streak.node == before.spec.node_name);
            }
        }
    }

    fn record_failure(&self, owner: ObjectKey, node: &str, now: Time) {
        let mut by_owner = self.by_owner.lock();
        let streak = by_owner.entry(owner).or_default();
        if !streak.is_counted {
            let rounds = if now.since(streak.retry_at) > STREAK_TIMEOUT { 0 } else { streak.rounds.saturating_add(1) };
            let seconds =
                rounds.checked_sub(ROUNDS_WITHOUT_DELAY).map_or(0, |doublings| 2_i64.saturating_pow(doublings));
            *streak =
                FailureStreak { rounds, is_counted: true, retry_at: now.plus_seconds(seconds), node: node.to_owned() };
        }
    }

    /// Ends the delay of each owner for which `may_fit` returns true, and queues it.
    fn retry(&self, may_fit: impl Fn(&FailureStreak) -> bool) {
        for (owner, streak) in self.by_owner.lock().iter_mut().filter(|(_, streak)| may_fit(streak)) {
            streak.retry_at = streak.retry_at.min(self.clock.now());
            self.queue.add(owner.clone());
        }
    }
}

impl ReplacementBackoff {
    pub(super) fn new(context: &Context, owner_kind: OwnerKind, owners: &UntypedInformer, queue: &WorkQueue) -> Self {
        let streaks = FailureStreaks { by_owner: Arc::default(), queue: queue.clone(), clock: context.clock.clone() };
        let [for_pods, for_nodes, for_owners] = [(); 3].map(|()| streaks.clone());
        let pods = context.informers.of::<Pod>().on_change(move |before, after| {
            before.into_iter().for_each(|before| for_pods.on_pod_change(&owner_kind, before, after.map(Arc::as_ref)));
        });
        let nodes = context.informers.of::<Node>().on_change(move |before, after| {
            let is_same = before.zip(after).is_some_and(|(old, new)| {
                (&old.spec, &old.metadata.labels, &old.status.allocatable)
                    == (&new.spec, &new.metadata.labels, &new.status.allocatable)
            });
            if !is_same {
                for_nodes.retry(|_| true);
            }
        });
        let owners = owners.on_untyped_change(move |before, after| {
            let is_changed =
                |old: &&SharedObject| after.is_none_or(|new| new.metadata().generation != old.metadata().generation);
            if let Some(owner) = before.filter(is_changed)
                && for_owners.by_owner.lock().remove(&owner.metadata().key()).is_some()
            {
                for_owners.queue.add(owner.metadata().key());
            }
        });
        Self { streaks, _subscriptions: [pods, nodes, owners] }
    }

    /// Returns when an owner that lacks pods may create them, or `None` if it may now. In that case a new round begins.
    pub(crate) fn retry_time(&self, owner: &ObjectKey, now: Time) -> Option<Time> {
        let mut by_owner = self.streaks.by_owner.lock();
        let streak = by_owner.get_mut(owner)?;
        if streak.retry_at > now {
            return Some(streak.retry_at);
        }
        streak.is_counted = false;
        None
    }
}
