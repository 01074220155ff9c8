//! When each node was last heard from, on this controller's clock. The times that nodes write are never trusted.

use std::collections::HashMap;
use std::sync::Arc;

use coracle_api::Time;
use coracle_client::{Informer, Selection, Subscription};
use coracle_objects::{Condition, ConditionStatus, Lease, Node, Resource, View};
use parking_lot::Mutex;

use crate::cluster::Cluster;

pub(super) struct Heartbeats {
    heard: Arc<Mutex<HashMap<String, Time>>>,
    leases: Informer<Lease>,
    _following: [Subscription; 2],
}

impl Heartbeats {
    /// Every node counts as heard from when it is first seen, so a restart of the controller condemns none.
    pub(super) async fn follow(cluster: &Cluster) -> Self {
        let selection = Selection { namespace: Lease::NODE_NAMESPACE.to_owned(), ..Default::default() };
        let leases = Informer::<Lease>::start(&cluster.client, Lease::RESOURCE, selection);
        leases.wait_for_sync().await;
        let heard = Arc::new(Mutex::new(HashMap::new()));

        let (times, clock, recorder) = (heard.clone(), cluster.clock.clone(), cluster.recorder.clone());
        let statuses = cluster.nodes.on_change(move |before, after| {
            let Some(node) = after.or(before) else { return };
            let name = &node.metadata.name;
            if after.is_none() {
                times.lock().remove(name);
                recorder.normal(node.reference(), "RemovingNode", format!("No longer monitoring node {name}"));
            } else if before.is_none_or(|before| has_reported(before, node)) {
                times.lock().insert(name.clone(), clock.now());
            }
            if before.is_none() {
                recorder.normal(node.reference(), "RegisteredNode", format!("Monitoring node {name}"));
            }
        });

        let (times, clock) = (heard.clone(), cluster.clock.clone());
        let renewals = leases.on_change(move |before, after| {
            if let Some(lease) = after.filter(|lease| is_renewal(before, lease)) {
                let name = &lease.metadata.name;
                times.lock().get_mut(name).into_iter().for_each(|time| *time = clock.now());
            }
        });
        Self { heard, leases, _following: [statuses, renewals] }
    }

    pub(super) fn last(&self, node: &str) -> Option<Time> {
        self.heard.lock().get(node).copied()
    }

    pub(super) fn forgive(&self, now: Time) {
        self.heard.lock().values_mut().for_each(|time| *time = now);
    }

    /// Whether this is a renewal that the watch has yet to bring.
    pub(super) fn is_news(&self, lease: &Lease) -> bool {
        is_renewal(self.leases.get(&lease.key()).as_ref(), lease)
    }
}

fn is_renewal(before: Option<&Arc<Lease>>, after: &Lease) -> bool {
    before.is_none_or(|before| before.spec.renew_time != after.spec.renew_time)
}

/// The controller's own verdict of Unknown is no sign of life.
fn has_reported(before: &Node, after: &Node) -> bool {
    let [before, after] = [before, after].map(|node| Condition::find(&node.status.conditions, "Ready"));
    before != after && after.is_some_and(|ready| ready.status != ConditionStatus::Unknown)
}
