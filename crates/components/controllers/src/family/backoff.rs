//! Slows an owner whose new pods a node rejects or evicts at once, as when they are pinned to a node that is full.
//!
//! Kubernetes replaces such pods for ever, as fast as its rate limit allows. Here that would keep the cluster from ever
//! being idle, and so stall an advance of the clock. The delay doubles without a limit, and ends when it may have helped.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use coracle_api::{Clock, ObjectKey, Time};
use coracle_client::{Context, Subscription, WorkQueue};
use coracle_objects::pod::Phase;
use coracle_objects::{Condition, Node, Pod};
use parking_lot::Mutex;

use super::{Family, Owner, controller_key};

/// So many replacements are made without a delay.
const FREE_ROUNDS: u32 = 3;
/// A pod that is lost this long after the last try begins a new streak.
const STREAK_TIMEOUT: Duration = Duration::from_secs(10);
/// An evicted pod that is older has had a life. Its creation time may be a second early.
const MAX_EVICTED_AGE: Duration = Duration::from_secs(2);

pub(crate) struct ReplacementBackoff {
    streaks: Streaks,
    _changes: [Subscription; 3],
}

#[derive(Clone)]
struct Streaks {
    by_owner: Arc<Mutex<HashMap<ObjectKey, Streak>>>,
    queue: WorkQueue,
    clock: Clock,
}

#[derive(Default)]
struct Streak {
    rounds: u32,
    /// Set from a round's first loss until the next try, so that a round counts once however many pods it loses.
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
    is_rejected || is_evicted && now.since(pod.metadata.creation_timestamp) <= MAX_EVICTED_AGE
}

impl Streaks {
    fn see_pod<O: Owner>(&self, before: &Pod, after: Option<&Pod>) {
        let latest = after.unwrap_or(before);
        let now = self.clock.now();
        if is_rejected_or_evicted(latest, now) {
            let is_lost = before.is_active() && after.is_none_or(|pod| !pod.is_active());
            if let Some(owner) = controller_key::<O>(&latest.metadata).filter(|_| is_lost) {
                self.count_loss(owner, &latest.spec.node_name, now);
            }
        } else if !before.is_finished() {
            let is_resized = latest.metadata.generation != before.metadata.generation && latest.is_active();
            if is_resized || after.is_none_or(Pod::is_finished) {
                self.retry(|streak| streak.node == before.spec.node_name);
            }
        }
    }

    fn count_loss(&self, owner: ObjectKey, node: &str, now: Time) {
        let mut by_owner = self.by_owner.lock();
        let streak = by_owner.entry(owner).or_default();
        if !streak.is_counted {
            let rounds = if now.since(streak.retry_at) > STREAK_TIMEOUT { 0 } else { streak.rounds.saturating_add(1) };
            let seconds = rounds.checked_sub(FREE_ROUNDS).map_or(0, |doublings| 2_i64.saturating_pow(doublings));
            *streak = Streak { rounds, is_counted: true, retry_at: now.plus_seconds(seconds), node: node.to_owned() };
        }
    }

    fn retry(&self, may_fit: impl Fn(&Streak) -> bool) {
        for (owner, streak) in self.by_owner.lock().iter_mut().filter(|(_, streak)| may_fit(streak)) {
            streak.retry_at = streak.retry_at.min(self.clock.now());
            self.queue.add(owner.clone());
        }
    }
}

impl ReplacementBackoff {
    pub(crate) fn new<O: Owner>(context: &Context, family: &Family<O, Pod>) -> Self {
        let streaks = Streaks { by_owner: Arc::default(), queue: family.queue.clone(), clock: family.clock.clone() };
        let [for_pods, for_nodes, for_owners] = [(); 3].map(|()| streaks.clone());
        let pods = family.children.on_change(move |before, after| {
            before.into_iter().for_each(|before| for_pods.see_pod::<O>(before, after.map(Arc::as_ref)));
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
        let owners = family.owners.on_change(move |before, after| {
            let is_changed = |old: &&Arc<O>| after.is_none_or(|new| new.meta().generation != old.meta().generation);
            if let Some(owner) = before.filter(is_changed)
                && for_owners.by_owner.lock().remove(&owner.key()).is_some()
            {
                for_owners.queue.add(owner.key());
            }
        });
        Self { streaks, _changes: [pods, nodes, owners] }
    }

    /// For an owner that lacks pods: when it may create them, or `None` if it may now.
    pub(crate) fn wait_until(&self, owner: &ObjectKey, now: Time) -> Option<Time> {
        let mut by_owner = self.streaks.by_owner.lock();
        let streak = by_owner.get_mut(owner)?;
        if streak.retry_at > now {
            return Some(streak.retry_at);
        }
        streak.is_counted = false;
        None
    }
}
