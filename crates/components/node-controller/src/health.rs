//! The periodic look at all nodes: which have fallen silent, and whose pods should leave.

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

use self::heartbeats::Heartbeats;
use self::zones::{Patient, Zones};
use crate::Config;
use crate::cluster::{Cluster, WORKERS, readiness};

/// The conditions that only an agent can vouch for.
const REPORTED: [&str; 4] = ["Ready", "MemoryPressure", "DiskPressure", "PIDPressure"];

struct Monitor<'a> {
    cluster: &'a Cluster,
    config: &'a Config,
    heartbeats: Heartbeats,
    zones: Zones,
    real: Clock,
    /// When the last look began, on the real clock.
    last_look: Time,
}

pub(crate) async fn run(cluster: &Cluster, config: &Config) {
    let (clock, real) = (&cluster.clock, Clock::system());
    let heartbeats = Heartbeats::follow(cluster).await;
    let mut monitor = Monitor { cluster, config, heartbeats, zones: Zones::default(), last_look: real.now(), real };
    loop {
        // The whole look is judged at this instant, so that a jump before or during it condemns nobody.
        let now = clock.now_after_jump().await;
        let next = now + config.period();
        if monitor.look(now).await { clock.sleep_until(next).await } else { clock.sleep_until_coalesced(next).await }
    }
}

impl Monitor<'_> {
    /// Returns whether a node is on its way to a verdict or a taint, so that the next look must be on time.
    async fn look(&mut self, now: Time) -> bool {
        self.rule_out_other_causes(now).await;
        let nodes = self.cluster.nodes.all();
        let lost: Vec<Arc<Node>> = nodes.iter().filter(|node| self.is_overdue(node, now)).cloned().collect();
        // Zones are weighed after all of these writes, so that they see every loss of this look.
        futures::stream::iter(lost).for_each_concurrent(WORKERS, |node| self.declare_lost(node, now)).await;

        let nodes = self.cluster.nodes.all();
        let patients: Vec<Patient> = nodes.iter().map(|node| Patient { node, late: self.is_late(node, now) }).collect();
        let changes = self.zones.weigh(&patients, self.config, now);
        let is_doubtful = |patient: &Patient| patient.late || readiness(patient.node).is_none();
        let is_pressing = !changes.is_empty() || self.zones.has_queue || patients.iter().any(is_doubtful);
        let cluster = self.cluster;
        let writes = changes.into_iter().map(|(node, taints)| async move {
            tracing::info!(node = node.metadata.name, "adjusting the taints that evict pods");
            let patch = Patch::merge(json!({"spec": {"taints": taints}}));
            (node, cluster.patch_node(node, patch).await)
        });
        for (node, outcome) in join_all(writes.collect::<Vec<_>>()).await {
            if let Err(error) = outcome {
                tracing::debug!(node = node.metadata.name, error = error.to_string(), "will try again");
                self.zones.refund(node);
            } else if !zones::is_tainted(node) {
                cluster.meters.nodes_tainted.inc();
            }
        }
        is_pressing
    }

    /// Silence says nothing about a node while the API server is away, or this process is stalled.
    async fn rule_out_other_causes(&mut self, now: Time) {
        let late = self.cluster.nodes.all().into_iter().find(|node| self.is_late(node, now));
        let reachable = match late {
            Some(node) => self.read_lease(&node).await.is_ok(),
            None => true,
        };
        let before = std::mem::replace(&mut self.last_look, self.real.now());
        if !reachable || self.last_look.since(before) > self.config.node_monitor_grace_period / 2 {
            tracing::debug!("giving every node a new grace period");
            self.heartbeats.forgive(self.cluster.clock.now());
        }
    }

    fn silence(&self, node: &Node, now: Time) -> Duration {
        self.heartbeats.last(&node.metadata.name).map_or(Duration::ZERO, |last| now.since(last))
    }

    /// It is not yet known to be lost, but has used half of its time.
    fn is_late(&self, node: &Node, now: Time) -> bool {
        grace(node, self.config).is_some_and(|grace| self.silence(node, now) > grace / 2)
    }

    fn is_overdue(&self, node: &Node, now: Time) -> bool {
        grace(node, self.config).is_some_and(|grace| self.silence(node, now) > grace)
    }

    async fn read_lease(&self, node: &Node) -> Result<Option<Lease>> {
        self.cluster.client.get_uncached(&ObjectKey::new(Lease::NODE_NAMESPACE, &node.metadata.name)).await
    }

    async fn declare_lost(&self, node: Arc<Node>, now: Time) {
        if let Err(error) = self.try_to_declare_lost(&node, now).await {
            tracing::debug!(node = node.metadata.name, error = error.to_string(), "will try again");
        }
    }

    async fn try_to_declare_lost(&self, node: &Node, now: Time) -> Result<()> {
        // The watch of leases may be behind, or have caught up during the read.
        let lease = self.read_lease(node).await?;
        if lease.is_some_and(|lease| self.heartbeats.is_news(&lease)) || !self.is_overdue(node, now) {
            return Ok(());
        }
        let patch = Patch::strategic(json!({"status": {"conditions": unknown_conditions(node, now)}}));
        let patch = patch.to_status().if_revision(node.metadata.resource_version);
        let written = self.cluster.client.patch(&Node::RESOURCE, &node.key(), patch).await?;
        tracing::warn!(node = node.metadata.name, "no heartbeat within the grace period");
        if node.is_ready() {
            let message = format!("Node {} status is now: NodeNotReady", node.metadata.name);
            self.cluster.recorder.normal(node.reference(), "NodeNotReady", message);
        }
        self.cluster.nodes.wait_for_revision(written.revision).await;
        Ok(())
    }
}

/// How long the node may be silent. `None` if it is lost already.
fn grace(node: &Node, config: &Config) -> Option<Duration> {
    match readiness(node) {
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
    REPORTED.into_iter().chain(optional).map(unknown).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::parse;

    #[test]
    fn a_lost_node_says_which_conditions_it_ever_reported() {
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
