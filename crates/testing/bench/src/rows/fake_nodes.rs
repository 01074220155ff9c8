//! Creates Node objects that have no machine behind them, for the scheduler to bind pods to.

use std::time::Duration;

use anyhow::Result;
use serde_json::json;

use super::context::RowContext;
use crate::connection::Connection;
use crate::nodes::{List, NODES};
use crate::progress::Progress;

/// The label of a row's nodes, whose value is the row's namespace. The row's pods select it, to stay off other nodes.
pub(super) const LABEL: &str = "example.com/bench";
pub(super) const ZONES: usize = 3;
pub(super) const MAX_PODS_PER_NODE: usize = 110;
const POLL_INTERVAL: Duration = Duration::from_millis(500);

fn selection(context: &RowContext<'_>) -> String {
    format!("{NODES}?labelSelector={LABEL}%3D{}", context.pods.namespace)
}

/// Returns the number in a fake node's name. The node's zone is that number modulo [`ZONES`].
pub(super) fn number(context: &RowContext<'_>, node: &str) -> Option<usize> {
    node.strip_prefix(&context.pods.namespace)?.strip_prefix('-')?.parse().ok()
}

/// Creates the nodes, and waits until the node controller has removed the taint that each new node gets.
pub(super) async fn register(context: &RowContext<'_>) -> Result<()> {
    let owner = &context.pods.namespace;
    let count = context.flags.nodes.get();
    let create = async |connection: &mut Connection, number| {
        let name = format!("{owner}-{number}");
        let zone = format!("zone-{}", number % ZONES);
        let labels = json!({LABEL: owner, "kubernetes.io/hostname": name, "topology.kubernetes.io/zone": zone});
        let capacity = json!({"cpu": "4", "memory": "16Gi", "pods": MAX_PODS_PER_NODE.to_string()});
        let node = json!({
            "metadata": {"name": name, "labels": labels},
            "status": {"capacity": capacity, "allocatable": capacity, "conditions": [{"type": "Ready", "status": "True"}]},
        });
        connection.post(NODES, node.to_string()).await.map(drop)
    };
    context.load().await?.run("nodes created", 0..count, create).await?;

    let progress = Progress::new("nodes untainted", count);
    let untainted = async {
        let mut connection = context.connection().await?;
        let mut polls = tokio::time::interval(POLL_INTERVAL);
        polls.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
        loop {
            polls.tick().await;
            let List { items } = connection.get_json(&selection(context)).await?;
            if progress.set(items.iter().filter(|node| node.is_schedulable()).count()) {
                return Ok(());
            }
        }
    };
    progress.during(untainted).await
}

pub(super) async fn clean_up(context: &RowContext<'_>) -> Result<()> {
    context.connection().await?.delete(&selection(context)).await.map(drop)
}
