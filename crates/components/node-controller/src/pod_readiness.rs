//! Marks the pods of an unreachable node as not ready, whatever their agent last reported.

use coracle_api::{ObjectKey, Result};
use coracle_client::Requeue;
use coracle_objects::{ConditionStatus, Node, Resource};
use serde_json::json;

use crate::context::{ControllerContext, WORKERS, ready_status};

fn is_unreachable(node: &Node) -> bool {
    ready_status(node) == Some(ConditionStatus::Unknown)
}

pub(crate) async fn run(context: &ControllerContext) {
    let queue = context.queue("readiness");
    // Pods are queued only when their node becomes unreachable. Reacting to changes of a pod as well would undo the
    // reports of an agent that has come back.
    let _subscription = context.nodes.on_change(context.enqueue_pods_of_node(&queue, |before, after| {
        after.is_some_and(is_unreachable) && !before.is_some_and(is_unreachable)
    }));
    queue.run(WORKERS, |key| reconcile(context, key)).await;
}

async fn reconcile(context: &ControllerContext, key: ObjectKey) -> Result<Requeue> {
    if let Some(pod) = context.pods.get(&key)
        && pod.is_ready()
        && context.node_of(&pod).is_some_and(|node| is_unreachable(&node))
    {
        let unready = json!({"type": "Ready", "status": "False", "lastTransitionTime": context.clock.now()});
        context.patch_pod_status(&pod, json!({"conditions": [unready]})).await?;
        context.recorder.warning(pod.reference(), "NodeNotReady", "Node is not ready");
    }
    Ok(Requeue::OnChange)
}
