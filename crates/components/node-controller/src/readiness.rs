//! Pods on a lost node are not ready, whatever their agent last said.

use coracle_api::{ObjectKey, Result};
use coracle_client::Requeue;
use coracle_objects::{ConditionStatus, Node, Resource};
use serde_json::json;

use crate::cluster::{Cluster, WORKERS, readiness};

fn is_lost(node: &Node) -> bool {
    readiness(node) == Some(ConditionStatus::Unknown)
}

pub(crate) async fn run(cluster: &Cluster) {
    let queue = cluster.queue("readiness");
    // Only the node's fall counts. Answering each change to a pod would be a fight with an agent that is back.
    let _following = cluster.nodes.on_change(
        cluster.queue_pods(&queue, |before, after| after.is_some_and(is_lost) && !before.is_some_and(is_lost)),
    );
    queue.run(WORKERS, |key| reconcile(cluster, key)).await;
}

async fn reconcile(cluster: &Cluster, key: ObjectKey) -> Result<Requeue> {
    if let Some(pod) = cluster.pods.get(&key)
        && pod.is_ready()
        && cluster.node_of(&pod).is_some_and(|node| is_lost(&node))
    {
        let unready = json!({"type": "Ready", "status": "False", "lastTransitionTime": cluster.clock.now()});
        cluster.patch_pod_status(&pod, json!({"conditions": [unready]})).await?;
        cluster.recorder.warning(pod.reference(), "NodeNotReady", "Node is not ready");
    }
    Ok(Requeue::OnChange)
}
