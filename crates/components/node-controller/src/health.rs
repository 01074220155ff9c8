//! The node health monitor. It periodically marks silent nodes as unreachable, and taints unhealthy ones so that their
//! pods are evicted.
//!
//! # Advancing the clock
//!
//! An advance stops at every alarm, so an alarm for each check would make a simulated day take 17,280 steps. The
//! monitor sets one only while a node is late or waits for its taint. A node may have died just before an advance,
//! however, so [`stop_once_in_each_advance`] sets one more, at a time when such a node must be late.
//!
//! An advance also suspends heartbeats: each agent sends one, and the next when the advance ends. A node that has sent
//! that one counts as alive in between. Once every node is accounted for, the monitor waits for the end too, so the
//! later pauses cost nothing for each node.

mod heartbeats;
mod zones;

use std::sync::Arc;
use std::time::Duration;

use coracle_api::{Clock, ObjectKey, Result, Time};
use coracle_client::Patch;
use coracle_objects::{Condition, ConditionStatus, Lease, Node, Resource, View};
use futures::StreamExt;
use futures::future::join_all;
use serde_json::json;
use tokio::sync::Notify;

use self::heartbeats::Heartbeats;
use self::zones::{NodeHealth, Zones};
use crate::config::Config;
use crate::context::{ControllerContext, WORKERS, ready_status};

/// The conditions that the agent reports. They all become Unknown when it stops.
const AGENT_CONDITIONS: [&str; 4] = ["Ready", "MemoryPressure", "DiskPressure", "PIDPressure"];

struct Monitor<'a> {
    context: &'a ControllerContext,
    config: &'a Config,
    heartbeats: Heartbeats,
    zones: Zones,
    real_clock: Clock,
    /// When the last check began, on the real clock.
    last_check_real_time: Time,
}

pub(crate) async fn run(context: &ControllerContext, config: &Config) {
    let heartbeats = Heartbeats::watch(context).await;
    let real_clock = Clock::system();
    let last_check_real_time = real_clock.now();
    let monitor = Monitor { context, config, heartbeats, zones: Zones::default(), real_clock, last_check_real_time };
    tokio::join!(monitor.run(), stop_once_in_each_advance(&context.clock, detection_delay(config)));
}

/// Returns how long after a node's last heartbeat a check is sure to have found the node late.
fn detection_delay(config: &Config) -> Duration {
    config.node_monitor_grace_period / 2 + config.monitor_period()
}

/// Sets an alarm for `delay` after the start of each advance. The monitor's overdue check runs when the advance stops.
async fn stop_once_in_each_advance(clock: &Clock, delay: Duration) {
    let mut advances = clock.subscribe_to_advances();
    let mut alarm: Option<Time> = None;
    loop {
        tokio::select! {
            Ok(()) = advances.changed() => alarm = advances.borrow().map(|start| start + delay),
            () = clock.sleep_until(alarm.unwrap_or_default()), if alarm.is_some() => alarm = None,
        }
    }
}

impl Monitor<'_> {
    async fn run(mut self) {
        let clock = &self.context.clock;
        let advances = clock.subscribe_to_advances();
        let node_changed = Arc::new(Notify::new());
        let _subscription = self.context.nodes.on_change_without_replay({
            let node_changed = node_changed.clone();
            move |before, after| {
                if before.zip(after).is_none_or(|(old, new)| matters_to_health(old, new)) {
                    node_changed.notify_one();
                }
            }
        });
        // The start of the latest advance, if the last check showed that every node has sent a heartbeat since then.
        let mut all_alive_since = None;
        loop {
            // The whole check uses this one time, so that a jump of the clock during it makes no node overdue.
            let now = clock.now_after_jump().await;
            if let Some(suspension) = clock.suspension() {
                // An agent of this process sends five heartbeats in a grace period, so a quarter covers the gap.
                self.heartbeats.excuse_suspension(suspension, now, self.config.node_monitor_grace_period / 4);
            }
            if all_alive_since.is_some() && all_alive_since == *advances.borrow() {
                // The advance may have skipped hours, and on a busy server this check can come before the agents'
                // heartbeats. Their nodes then count only as late, which gives them several more checks.
                self.heartbeats.limit_silence(now, detection_delay(self.config));
            }
            let needs_alarm = self.check_nodes(now).await;
            let half_grace_period = self.config.node_monitor_grace_period / 2;
            all_alive_since = advances.borrow().filter(|start| !needs_alarm && now.since(*start) > half_grace_period);

            let next_check = now + self.config.monitor_period();
            if needs_alarm {
                clock.sleep_until(next_check).await;
            } else {
                clock.sleep_until_coalesced(next_check).await;
            }
            if all_alive_since.is_some() {
                tokio::select! {
                    () = clock.wait_while_suspended(now) => {}
                    () = node_changed.notified() => {}
                }
            }
        }
    }

    /// Checks every node once. Returns whether a node is on its way to being marked unreachable or tainted, in which
    /// case an advance of the clock must not skip the next check.
    async fn check_nodes(&mut self, now: Time) -> bool {
        self.excuse_silence_during_outage(now).await;
        let nodes = self.context.nodes.all();
        let overdue: Vec<Arc<Node>> = nodes.iter().filter(|node| self.is_overdue(node, now)).cloned().collect();
        // The zones' health is computed after all these writes, so that it includes every node that this check marks.
        futures::stream::iter(overdue).for_each_concurrent(WORKERS, |node| self.mark_unreachable(node, now)).await;

        let nodes = self.context.nodes.all();
        let node_health: Vec<NodeHealth> =
            nodes.iter().map(|node| NodeHealth { node, is_late: self.is_late(node, now) }).collect();
        let changes = self.zones.plan_taint_changes(&node_health, self.config, now);
        let is_undecided = |health: &NodeHealth| health.is_late || ready_status(health.node).is_none();
        let needs_alarm = !changes.is_empty() || self.zones.has_waiting_nodes || node_health.iter().any(is_undecided);
        let context = self.context;
        let writes = changes.into_iter().map(|(node, taints)| async move {
            tracing::info!(node = node.metadata.name, "adjusting the taints that evict pods");
            let patch = Patch::merge(json!({"spec": {"taints": taints}}));
            (node, context.patch_node(node, patch).await)
        });
        for (node, outcome) in join_all(writes.collect::<Vec<_>>()).await {
            if let Err(error) = outcome {
                tracing::debug!(node = node.metadata.name, error = error.to_string(), "will try again");
                self.zones.release_budget(node);
            } else if !zones::is_tainted(node) {
                context.metrics.nodes_tainted.inc();
            }
        }
        needs_alarm
    }

    /// Gives every node a new grace period if the API server is unreachable or this process was stalled. The missing
    /// heartbeats then say nothing about the nodes.
    async fn excuse_silence_during_outage(&mut self, now: Time) {
        let is_late = self.context.nodes.all().into_iter().find(|node| self.is_late(node, now));
        let reachable = match is_late {
            Some(node) => self.read_lease(&node).await.is_ok(),
            None => true,
        };
        let before = std::mem::replace(&mut self.last_check_real_time, self.real_clock.now());
        if !reachable || self.last_check_real_time.since(before) > self.config.node_monitor_grace_period / 2 {
            tracing::debug!("giving every node a new grace period");
            self.heartbeats.reset_all(self.context.clock.now());
        }
    }

    fn silence(&self, node: &Node, now: Time) -> Duration {
        self.heartbeats.last(&node.metadata.name).map_or(Duration::ZERO, |last| now.since(last))
    }

    /// Returns whether the node has been silent for half of its grace period, and is not yet marked unreachable.
    fn is_late(&self, node: &Node, now: Time) -> bool {
        grace_period(node, self.config).is_some_and(|grace_period| self.silence(node, now) > grace_period / 2)
    }

    fn is_overdue(&self, node: &Node, now: Time) -> bool {
        grace_period(node, self.config).is_some_and(|grace_period| self.silence(node, now) > grace_period)
    }

    async fn read_lease(&self, node: &Node) -> Result<Option<Lease>> {
        self.context.client.get_uncached(&ObjectKey::new(Lease::NODE_NAMESPACE, &node.metadata.name)).await
    }

    async fn mark_unreachable(&self, node: Arc<Node>, now: Time) {
        if let Err(error) = self.try_to_mark_unreachable(&node, now).await {
            tracing::debug!(node = node.metadata.name, error = error.to_string(), "will try again");
        }
    }

    async fn try_to_mark_unreachable(&self, node: &Node, now: Time) -> Result<()> {
        // The Lease is read from the server, because the watch may be behind. The watch may also catch up during the
        // read, so the node's silence is tested again.
        let lease = self.read_lease(node).await?;
        if lease.is_some_and(|lease| self.heartbeats.is_unseen_renewal(&lease)) || !self.is_overdue(node, now) {
            return Ok(());
        }
        let patch = Patch::strategic(json!({"status": {"conditions": unknown_conditions(node, now)}}));
        let patch = patch.to_status().if_revision(node.metadata.resource_version);
        let written = self.context.client.patch(&Node::RESOURCE, &node.key(), patch).await?;
        tracing::warn!(node = node.metadata.name, "no heartbeat within the grace period");
        if node.is_ready() {
            let message = format!("Node {} status is now: NodeNotReady", node.metadata.name);
            self.context.recorder.normal(node.reference(), "NodeNotReady", message);
        }
        self.context.nodes.wait_for_revision(written.revision).await;
        Ok(())
    }
}

/// Returns whether a node has changed in what a check reads: its readiness, its taints or the labels of its zone.
fn matters_to_health(old: &Node, new: &Node) -> bool {
    ready_status(old) != ready_status(new)
        || old.spec.taints != new.spec.taints
        || old.metadata.labels != new.metadata.labels
}

/// Returns how long the node may be silent, or `None` if it is already marked unreachable.
fn grace_period(node: &Node, config: &Config) -> Option<Duration> {
    match ready_status(node) {
        None => Some(config.node_startup_grace_period),
        Some(ConditionStatus::Unknown) => None,
        Some(_) => Some(config.node_monitor_grace_period),
    }
}

fn unknown_conditions(node: &Node, now: Time) -> Vec<Condition> {
    let present = &node.status.conditions;
    let optional = Condition::find(present, "OutOfDisk").map(|_| "OutOfDisk");
    let unknown = |r#type| {
        let (reason, message, last_heartbeat_time) = match Condition::find(present, r#type) {
            Some(old) => ("NodeStatusUnknown", "Kubelet stopped posting node status.", old.last_heartbeat_time),
            None => {
                ("NodeStatusNeverUpdated", "Kubelet never posted node status.", Some(node.metadata.creation_timestamp))
            }
        };
        Condition { last_heartbeat_time, ..Condition::new(r#type, ConditionStatus::Unknown, reason, message) }
            .with_transition_time(present, now)
    };
    AGENT_CONDITIONS.into_iter().chain(optional).map(unknown).collect()
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;
    use crate::fixtures::parse;

    #[tokio::test]
    async fn each_advance_gets_one_alarm() {
        let clock = Clock::frozen(Time::default());
        let delay = Duration::from_secs(30);
        let mut task = stop_once_in_each_advance(&clock, delay).boxed();
        let mut next_alarm = || {
            assert!((&mut task).now_or_never().is_none());
            clock.next_deadline(clock.now())
        };
        assert_eq!(next_alarm(), None);
        for _ in 0..2 {
            clock.announce_advance();
            assert_eq!(next_alarm(), Some(clock.now() + delay));
            clock.advance(delay);
            assert_eq!(next_alarm(), None);
        }
    }

    #[test]
    fn an_unreachable_node_says_which_conditions_it_ever_reported() {
        let conditions =
            json!([{"type": "Ready", "status": "True"}, {"type": "NetworkUnavailable", "status": "False"}]);
        let unknown = unknown_conditions(&parse(json!({"status": {"conditions": conditions}})), Time::default());
        let reasons: Vec<_> = unknown.iter().map(|each| (each.r#type.as_str(), each.reason.as_str())).collect();
        let never = "NodeStatusNeverUpdated";
        assert_eq!(
            reasons,
            [
                ("Ready", "NodeStatusUnknown"),
                ("MemoryPressure", never),
                ("DiskPressure", never),
                ("PIDPressure", never)
            ]
        );
    }
}
