//! Deletes an unhealthy node whose machine has left the inventory.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use coracle_api::{ObjectKey, Result};
use coracle_client::{DeleteOptions, Next, Patch};
use coracle_objects::{Node, Resource, View};
use parking_lot::Mutex;
use serde_json::json;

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

pub(crate) async fn run(cluster: &Cluster, inventory: &dyn Inventory, period: Duration) {
    let readings = Arc::new(Mutex::new(Readings { inventory: inventory.name(), latest: None, previous: None }));
    let queue = cluster.queue("retirement");
    let consider = {
        let (readings, queue) = (readings.clone(), queue.clone());
        move |node: &Arc<Node>| {
            if readings.lock().action(node).is_some() {
                queue.add(node.key());
            }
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
            cluster.clock.doze_until(next).await;
        }
    };
    tokio::join!(read, queue.run(WORKERS, |key| reconcile(cluster, &readings, key)));
}

async fn reconcile(cluster: &Cluster, readings: &Mutex<Readings>, key: ObjectKey) -> Result<Next> {
    let Some(node) = cluster.nodes.get(&key) else { return Ok(Next::OnChange) };
    let (action, inventory) = {
        let readings = readings.lock();
        (readings.action(&node), readings.inventory)
    };
    match action {
        Some(Action::Mark) => {
            let patch = Patch::merge(json!({"metadata": {"annotations": {MANAGED_BY: inventory}}}));
            cluster.client.patch(&Node::RESOURCE, &key, patch.if_uid(&node.metadata.uid)).await?;
        }
        Some(Action::Delete) => {
            let options = DeleteOptions { if_revision: node.metadata.resource_version.0, ..Default::default() };
            if cluster.client.delete(&Node::RESOURCE, &key, options).await?.is_some() {
                let message = format!("Deleting node {key}, because its machine has left the inventory");
                tracing::info!("{message}");
                cluster.meters.nodes_deleted.inc();
                cluster.recorder.normal(node.reference(), "DeletingNode", message);
            }
        }
        None => {}
    }
    Ok(Next::OnChange)
}

#[cfg(test)]
mod tests {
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
