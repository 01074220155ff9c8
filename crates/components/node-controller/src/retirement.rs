//! Deletes an unhealthy node whose machine has left the inventory.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use coracle_api::{ObjectKey, Result};
use coracle_client::{DeleteOptions, Requeue, WorkQueue};
use coracle_objects::{Node, Resource, View};
use parking_lot::Mutex;

use crate::Inventory;
use crate::cluster::{Cluster, WORKERS};

/// Names the inventory that has listed a node. It is on the node so that it outlasts this process.
const MANAGED_BY: &str = "coracle.dev/machine-inventory";

#[derive(Debug, PartialEq)]
enum Action {
    Mark,
    Delete,
}

/// The last two readings, of which a failed one is `None`.
struct Readings {
    inventory: &'static str,
    latest: Option<HashSet<String>>,
    previous: Option<HashSet<String>>,
}

impl Readings {
    fn record(&mut self, machines: Option<HashSet<String>>) {
        self.previous = std::mem::replace(&mut self.latest, machines);
    }

    /// A machine is gone only if both readings lack it, since one may have caught a file half written.
    fn action(&self, node: &Node) -> Option<Action> {
        let name = &node.metadata.name;
        let managed = node.metadata.annotations.get(MANAGED_BY).is_some_and(|by| by == self.inventory);
        if self.latest.as_ref()?.contains(name) {
            return (!managed).then_some(Action::Mark);
        }
        let gone = !self.previous.as_ref()?.contains(name);
        (gone && managed && !node.is_ready() && !node.metadata.is_deleting()).then_some(Action::Delete)
    }
}

pub(crate) struct Retirement<'a> {
    inventory: &'a dyn Inventory,
    readings: Arc<Mutex<Readings>>,
}

impl<'a> Retirement<'a> {
    pub(crate) fn new(inventory: &'a dyn Inventory) -> Self {
        let readings = Readings { inventory: inventory.name(), latest: None, previous: None };
        Self { inventory, readings: Arc::new(Mutex::new(readings)) }
    }

    /// The annotation that a listed node lacks.
    pub(crate) fn mark_owed_to(&self, node: &Node) -> Option<(&'static str, &'static str)> {
        (self.readings.lock().action(node) == Some(Action::Mark)).then(|| (MANAGED_BY, self.inventory.name()))
    }
}

/// Nodes that need the mark go to `upkeep`.
pub(crate) async fn run(cluster: &Cluster, retirement: &Retirement<'_>, upkeep: &WorkQueue, period: Duration) {
    let Retirement { inventory, readings } = retirement;
    let queue = cluster.queue("retirement");
    let consider = {
        let (readings, queue, upkeep) = (readings.clone(), queue.clone(), upkeep.clone());
        move |node: &Arc<Node>| match readings.lock().action(node) {
            Some(Action::Mark) => upkeep.add(node.key()),
            Some(Action::Delete) => queue.add(node.key()),
            None => {}
        }
    };
    let _following = cluster.nodes.on_change({
        let consider = consider.clone();
        move |_, after| after.into_iter().for_each(&consider)
    });
    let read = async {
        let mut last_complaint = None;
        loop {
            let next = cluster.clock.now() + period;
            let machines = inventory.machines().await;
            let complaint = machines.as_ref().err().map(|error| format!("{error:#}"));
            if let Some(error) = complaint.as_ref().filter(|_| complaint != last_complaint) {
                tracing::warn!(error, "cannot read the machine inventory; no node will be deleted");
            }
            last_complaint = complaint;
            readings.lock().record(machines.ok());
            cluster.nodes.all().iter().for_each(&consider);
            cluster.clock.sleep_until_coalesced(next).await;
        }
    };
    tokio::join!(read, queue.run(WORKERS, |key| reconcile(cluster, readings, key)));
}

async fn reconcile(cluster: &Cluster, readings: &Mutex<Readings>, key: ObjectKey) -> Result<Requeue> {
    let Some(node) = cluster.nodes.get(&key) else { return Ok(Requeue::OnChange) };
    if readings.lock().action(&node) == Some(Action::Delete) {
        let options = DeleteOptions { if_revision: node.metadata.resource_version.0, ..Default::default() };
        if cluster.client.delete(&Node::RESOURCE, &key, options).await?.is_some() {
            let message = format!("Deleting node {key}, because its machine has left the inventory");
            tracing::info!("{message}");
            cluster.meters.nodes_deleted.inc();
            cluster.recorder.normal(node.reference(), "DeletingNode", message);
        }
    }
    Ok(Requeue::OnChange)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::parse;

    #[test]
    fn only_an_unhealthy_managed_node_that_stays_unlisted_is_deleted() {
        let (listed, unlisted, failed) = (Some("n"), Some("other"), None);
        for (history, managed_by, ready, expected) in [
            ([unlisted, unlisted], "file", "Unknown", Some(Action::Delete)),
            ([unlisted, unlisted], "file", "True", None),
            ([unlisted, unlisted], "", "Unknown", None),
            ([unlisted, unlisted], "simulated", "Unknown", None),
            ([listed, unlisted], "file", "Unknown", None),
            ([failed, unlisted], "file", "Unknown", None),
            ([unlisted, failed], "file", "Unknown", None),
            ([listed, listed], "file", "Unknown", None),
            ([failed, listed], "", "True", Some(Action::Mark)),
        ] {
            let mut readings = Readings { inventory: "file", latest: None, previous: None };
            history.iter().for_each(|name| readings.record(name.map(|name| HashSet::from([name.to_owned()]))));
            let node = parse(json!({
                "metadata": {"name": "n", "annotations": {MANAGED_BY: managed_by}},
                "status": {"conditions": [{"type": "Ready", "status": ready}]},
            }));
            assert_eq!(readings.action(&node), expected, "{history:?} {managed_by} {ready}");
        }
    }
}
