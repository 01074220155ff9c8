//! Records when each node last sent a heartbeat, which is a renewal of its Lease or a report of its status.
//!
//! The times are taken from this controller's clock. Those that nodes write are never trusted, since their clocks may
//! be wrong.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use coracle_api::{Suspension, Time};
use coracle_client::{Informer, Selection, Subscription};
use coracle_objects::{Condition, ConditionStatus, Lease, Node, Resource, View};
use parking_lot::Mutex;

use crate::context::ControllerContext;

pub(super) struct Heartbeats {
    last_seen: Arc<Mutex<HashMap<String, LastSeen>>>,
    leases: Informer<Lease>,
    _subscriptions: [Subscription; 2],
}

#[derive(Default)]
struct LastSeen {
    /// The time from which the node's silence counts.
    alive: Time,
    /// When the node last renewed its Lease.
    renewed: Option<Time>,
}

impl Heartbeats {
    /// Starts watching nodes and their Leases. A node counts as alive when it is first seen, so that a restart of the
    /// controller gives every node a full grace period.
    pub(super) async fn watch(context: &ControllerContext) -> Self {
        let selection = Selection { namespace: Lease::NODE_NAMESPACE.to_owned(), ..Default::default() };
        let leases = Informer::<Lease>::start(&context.client, Lease::RESOURCE, selection);
        leases.wait_for_sync().await;
        let last_seen = Arc::new(Mutex::new(HashMap::<String, LastSeen>::new()));

        let times = last_seen.clone();
        let clock = context.clock.clone();
        let recorder = context.recorder.clone();
        let statuses = context.nodes.on_change(move |before, after| {
            let Some(node) = after.or(before) else { return };
            let name = &node.metadata.name;
            if after.is_none() {
                times.lock().remove(name);
                recorder.normal(node.reference(), "RemovingNode", format!("No longer monitoring node {name}"));
            } else if before.is_none_or(|before| has_reported(before, node)) {
                times.lock().entry(name.clone()).or_default().alive = clock.now();
            }
            if before.is_none() {
                recorder.normal(node.reference(), "RegisteredNode", format!("Monitoring node {name}"));
            }
        });

        let times = last_seen.clone();
        let clock = context.clock.clone();
        let renewals = leases.on_change(move |before, after| {
            if let Some(lease) = after.filter(|lease| is_renewal(before, lease))
                && let Some(seen) = times.lock().get_mut(&lease.metadata.name)
            {
                let now = clock.now();
                *seen = LastSeen { alive: now, renewed: Some(now) };
            }
        });
        Self { last_seen, leases, _subscriptions: [statuses, renewals] }
    }

    pub(super) fn last(&self, node: &str) -> Option<Time> {
        self.last_seen.lock().get(node).map(|seen| seen.alive)
    }

    /// Gives every node a new grace period.
    pub(super) fn reset_all(&self, now: Time) {
        self.last_seen.lock().values_mut().for_each(|seen| seen.alive = now);
    }

    /// Moves each node's last heartbeat forward, if necessary, so that it is at most `max_silence` before `now`.
    pub(super) fn limit_silence(&self, now: Time, max_silence: Duration) {
        self.last_seen.lock().values_mut().for_each(|seen| seen.alive = seen.alive.max(now - max_silence));
    }

    /// Counts the heartbeats that a suspension has left out as sent, up to `max_silence` before its end or before `now`.
    /// That applies only to the nodes that have renewed their Leases since it began.
    pub(super) fn excuse_suspension(&self, suspension: Suspension, now: Time, max_silence: Duration) {
        let alive = suspension.end.unwrap_or(now) - max_silence;
        for seen in self.last_seen.lock().values_mut().filter(|seen| seen.renewed >= Some(suspension.start)) {
            seen.alive = seen.alive.max(alive);
        }
    }

    /// Returns whether `lease` has a renewal that the watch has not delivered yet.
    pub(super) fn is_unseen_renewal(&self, lease: &Lease) -> bool {
        is_renewal(self.leases.get(&lease.key()).as_ref(), lease)
    }
}

fn is_renewal(before: Option<&Arc<Lease>>, after: &Lease) -> bool {
    before.is_none_or(|before| before.spec.renew_time != after.spec.renew_time)
}

/// Returns whether the agent has reported. A change to Unknown is the controller's own write, and so no sign of life.
fn has_reported(before: &Node, after: &Node) -> bool {
    let [before, after] = [before, after].map(|node| Condition::find(&node.status.conditions, "Ready"));
    before != after && after.is_some_and(|ready| ready.status != ConditionStatus::Unknown)
}
