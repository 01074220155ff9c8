//! Deletes an unhealthy node whose machine has left the inventory.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use coracle_api::{Clock, ObjectKey, Result, Time};
use coracle_client::{DeleteOptions, Requeue, WorkQueue};
use coracle_objects::{Node, Resource, View};
use parking_lot::Mutex;
use tokio::sync::watch;

use crate::context::{ControllerContext, WORKERS};
use crate::inventory::Inventory;

/// Names the inventory that has listed a node. It is stored on the node so that it survives a restart.
const INVENTORY_ANNOTATION: &str = "coracle.dev/machine-inventory";

#[derive(Debug, PartialEq)]
enum Action {
    Annotate,
    Delete,
}

/// The last two readings of the inventory. A reading that failed is `None`.
struct Readings {
    inventory: &'static str,
    latest: Option<HashSet<String>>,
    previous: Option<HashSet<String>>,
}

impl Readings {
    fn record(&mut self, machines: Option<HashSet<String>>) {
        self.previous = std::mem::replace(&mut self.latest, machines);
    }

    /// A machine counts as gone only if both readings lack it, since one of them may have seen a half-written file.
    fn action(&self, node: &Node) -> Option<Action> {
        let name = &node.metadata.name;
        let managed = node.metadata.annotations.get(INVENTORY_ANNOTATION).is_some_and(|by| by == self.inventory);
        if self.latest.as_ref()?.contains(name) {
            return (!managed).then_some(Action::Annotate);
        }
        let gone = !self.previous.as_ref()?.contains(name);
        (gone && managed && !node.is_ready() && !node.metadata.is_deleting()).then_some(Action::Delete)
    }
}

pub(crate) struct NodeDeletion<'a> {
    inventory: &'a dyn Inventory,
    readings: Arc<Mutex<Readings>>,
}

impl<'a> NodeDeletion<'a> {
    pub(crate) fn new(inventory: &'a dyn Inventory) -> Self {
        let readings = Readings { inventory: inventory.name(), latest: None, previous: None };
        Self { inventory, readings: Arc::new(Mutex::new(readings)) }
    }

    /// Returns the annotation to add, if the node is listed and does not have it yet.
    pub(crate) fn missing_annotation(&self, node: &Node) -> Option<(&'static str, &'static str)> {
        (self.readings.lock().action(node) == Some(Action::Annotate))
            .then(|| (INVENTORY_ANNOTATION, self.inventory.name()))
    }

    /// Reads the inventory every `period` and deletes nodes. Nodes that need the annotation are added to `node_sync`.
    pub(crate) async fn run(&self, context: &ControllerContext, node_sync: &WorkQueue, period: Duration) {
        let Self { inventory, readings } = self;
        let queue = context.queue("node-deletion");
        let enqueue = {
            let readings = readings.clone();
            let queue = queue.clone();
            let node_sync = node_sync.clone();
            move |node: &Arc<Node>| match readings.lock().action(node) {
                Some(Action::Annotate) => node_sync.add(node.key()),
                Some(Action::Delete) => queue.add(node.key()),
                None => {}
            }
        };
        let _subscription = context.nodes.on_change({
            let enqueue = enqueue.clone();
            move |_, after| after.into_iter().for_each(&enqueue)
        });
        let read_periodically = async {
            let mut timer = ReadingTimer::new(&context.clock);
            let mut last_error = None;
            loop {
                let next_reading = context.clock.now() + period;
                let read = async {
                    let machines = inventory.machines().await;
                    let new_error = machines.as_ref().err().map(|error| format!("{error:#}"));
                    if let Some(error) = new_error.as_ref().filter(|_| new_error != last_error) {
                        tracing::warn!(error, "cannot read the machine inventory; no node will be deleted");
                    }
                    last_error = new_error;
                    readings.lock().record(machines.ok());
                    context.nodes.all().iter().for_each(&enqueue);
                };
                // The timer runs during the reading, so that a slow file cannot make an advance miss its alarm.
                tokio::join!(read, timer.sleep_until(next_reading));
            }
        };
        tokio::join!(read_periodically, queue.run(WORKERS, |key| reconcile(context, readings, key)));
    }
}

/// Waits between readings of the inventory.
///
/// An alarm for every reading would make an advance of the clock stop once in each period. But a machine may have
/// been removed just before the advance, so the first two readings in it, which are enough to show that, get alarms.
/// The next reading waits for the end of the advance.
struct ReadingTimer<'a> {
    clock: &'a Clock,
    advances: watch::Receiver<Option<Time>>,
    alarms_left: u8,
}

impl<'a> ReadingTimer<'a> {
    fn new(clock: &'a Clock) -> Self {
        Self { clock, advances: clock.subscribe_to_advances(), alarms_left: 0 }
    }

    async fn sleep_until(&mut self, deadline: Time) {
        let clock = self.clock;
        loop {
            let without_alarm = async {
                clock.sleep_until_coalesced(deadline).await;
                clock.wait_while_suspended(clock.now()).await;
            };
            tokio::select! {
                biased;
                Ok(()) = self.advances.changed() => self.alarms_left = 2,
                () = clock.sleep_until(deadline), if self.alarms_left > 0 => {
                    self.alarms_left -= 1;
                    return;
                }
                () = without_alarm => return,
            }
        }
    }
}

async fn reconcile(context: &ControllerContext, readings: &Mutex<Readings>, key: ObjectKey) -> Result<Requeue> {
    let Some(node) = context.nodes.get(&key) else { return Ok(Requeue::OnChange) };
    if readings.lock().action(&node) == Some(Action::Delete) {
        let options = DeleteOptions { if_revision: node.metadata.resource_version.0, ..Default::default() };
        if context.client.delete(&Node::RESOURCE, &key, options).await?.is_some() {
            let message = format!("Deleting node {key}, because its machine has left the inventory");
            tracing::info!("{message}");
            context.metrics.nodes_deleted.inc();
            context.recorder.normal(node.reference(), "DeletingNode", message);
        }
    }
    Ok(Requeue::OnChange)
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;
    use serde_json::json;

    use super::*;
    use crate::fixtures::parse;

    #[tokio::test]
    async fn only_the_first_two_readings_of_an_advance_have_alarms() {
        let clock = Clock::frozen(Time::default());
        let period = Duration::from_secs(5);
        let mut timer = ReadingTimer::new(&clock);
        for (starts_advance, has_alarm) in [(false, false), (true, true), (false, true), (false, false)] {
            if starts_advance {
                clock.announce_advance();
            }
            let mut sleep = timer.sleep_until(clock.now() + period).boxed();
            assert!((&mut sleep).now_or_never().is_none());
            assert_eq!(clock.next_deadline(clock.now()).is_some(), has_alarm);
            clock.advance(period);
            sleep.await;
        }
    }

    #[test]
    fn only_an_unhealthy_managed_node_that_stays_unlisted_is_deleted() {
        let listed = Some("n");
        let unlisted = Some("other");
        let failed = None;
        for (history, managed_by, ready, expected) in [
            ([unlisted, unlisted], "file", "Unknown", Some(Action::Delete)),
            ([unlisted, unlisted], "file", "True", None),
            ([unlisted, unlisted], "", "Unknown", None),
            ([unlisted, unlisted], "simulated", "Unknown", None),
            ([listed, unlisted], "file", "Unknown", None),
            ([failed, unlisted], "file", "Unknown", None),
            ([unlisted, failed], "file", "Unknown", None),
            ([listed, listed], "file", "Unknown", None),
            ([failed, listed], "", "True", Some(Action::Annotate)),
        ] {
            let mut readings = Readings { inventory: "file", latest: None, previous: None };
            history.iter().for_each(|name| readings.record(name.map(|name| HashSet::from([name.to_owned()]))));
            let node = parse(json!({
                "metadata": {"name": "n", "annotations": {INVENTORY_ANNOTATION: managed_by}},
                "status": {"conditions": [{"type": "Ready", "status": ready}]},
            }));
            assert_eq!(readings.action(&node), expected, "{history:?} {managed_by} {ready}");
        }
    }
}
