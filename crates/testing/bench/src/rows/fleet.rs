//! Node objects with no machine behind them.

use std::time::Duration;

use anyhow::Result;
use serde_json::json;

use super::Trial;
use crate::connection::Connection;
use crate::nodes::{List, NODES};
use crate::progress::Progress;

/// Its value is the row's namespace, which keeps the row's pods off all other nodes.
pub(super) const LABEL: &str = "example.com/bench";
pub(super) const ZONES: usize = 3;
pub(super) const PODS_ON_A_NODE: usize = 110;
const POLL: Duration = Duration::from_millis(500);

fn selection(trial: &Trial<'_>) -> String {
    format!("{NODES}?labelSelector={LABEL}%3D{}", trial.pods.namespace)
}

/// The number of one of these nodes. Its zone is that, modulo [`ZONES`].
pub(super) fn number(trial: &Trial<'_>, node: &str) -> Option<usize> {
    node.strip_prefix(&trial.pods.namespace)?.strip_prefix('-')?.parse().ok()
}

/// Returns once the node controller has lifted the taint that each new node gets.
pub(super) async fn register(trial: &Trial<'_>) -> Result<()> {
    let (owner, count) = (&trial.pods.namespace, trial.plan.nodes.get());
    let create = async |connection: &mut Connection, number| {
        let (name, zone) = (format!("{owner}-{number}"), format!("zone-{}", number % ZONES));
        let labels = json!({LABEL: owner, "kubernetes.io/hostname": name, "topology.kubernetes.io/zone": zone});
        let room = json!({"cpu": "4", "memory": "16Gi", "pods": PODS_ON_A_NODE.to_string()});
        let node = json!({
            "metadata": {"name": name, "labels": labels},
            "status": {"capacity": room, "allocatable": room, "conditions": [{"type": "Ready", "status": "True"}]},
        });
        connection.post(NODES, node.to_string()).await.map(drop)
    };
    trial.load().await?.run("nodes created", 0..count, create).await?;

    let progress = Progress::new("nodes untainted", count);
    let untainted = async {
        let (mut connection, mut polls) = (trial.connection().await?, tokio::time::interval(POLL));
        polls.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
        loop {
            polls.tick().await;
            let List { items } = connection.read(&selection(trial)).await?;
            if progress.reach(items.iter().filter(|node| node.takes_pods()).count()) {
                return Ok(());
            }
        }
    };
    progress.during(untainted).await
}

pub(super) async fn clear(trial: &Trial<'_>) -> Result<()> {
    trial.connection().await?.delete(&selection(trial)).await.map(drop)
}
