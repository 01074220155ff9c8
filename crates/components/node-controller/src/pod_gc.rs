//! Deletes the pods that no agent will: those whose node does not exist, or is tainted as out of service.

use std::time::Duration;

use coracle_api::{ObjectKey, Result};
use coracle_client::Requeue;
use coracle_objects::{Node, Pod, View};

use crate::context::{ControllerContext, WORKERS};

/// How long a pod may wait for a node that has not registered yet.
const NODE_REGISTRATION_TIMEOUT: Duration = Duration::from_secs(40);
const OUT_OF_SERVICE_TAINT: &str = "node.kubernetes.io/out-of-service";

fn is_out_of_service(node: &Node) -> bool {
    !node.is_ready() && node.spec.taints.iter().any(|taint| taint.key == OUT_OF_SERVICE_TAINT)
}

/// The pods of a deleted node are kept for `recreation_delay`, in case the node is created again.
pub(crate) async fn run(context: &ControllerContext, recreation_delay: Duration) {
    let [missing_nodes, stuck_pods] = ["orphans", "out-of-service"].map(|name| context.queue(name));
    let _deleted = context.nodes.on_change({
        let missing_nodes = missing_nodes.clone();
        let clock = context.clock.clone();
        move |before, after| {
            if let (Some(node), None) = (before, after) {
                missing_nodes.add_at(node.key(), clock.now() + recreation_delay);
            }
        }
    });
    let _shut_down = context
        .nodes
        .on_change(context.enqueue_pods_of_node(&stuck_pods, |_, after| after.is_some_and(is_out_of_service)));
    let _pods = context.pods.on_change({
        let missing_nodes = missing_nodes.clone();
        let stuck_pods = stuck_pods.clone();
        let nodes = context.nodes.clone();
        let clock = context.clock.clone();
        move |_, after| {
            let Some((pod, name)) = after.and_then(|pod| Some((pod, ObjectKey::cluster(pod.node()?)))) else { return };
            match nodes.get(&name) {
                None if !is_force_deleted(pod) => missing_nodes.add_at(name, clock.now() + NODE_REGISTRATION_TIMEOUT),
                Some(node) if is_out_of_service(&node) => stuck_pods.add(pod.key()),
                _ => {}
            }
        }
    });
    tokio::join!(
        missing_nodes.run(WORKERS, |node| delete_pods_of_missing_node(context, node)),
        stuck_pods.run(WORKERS, |pod| finish_deletion(context, pod)),
    );
}

/// Returns whether the pod has already been force-deleted, so that only a finalizer still holds it.
fn is_force_deleted(pod: &Pod) -> bool {
    pod.is_finished() && pod.metadata.deletion_grace_period_seconds == Some(0)
}

async fn delete_pods_of_missing_node(context: &ControllerContext, node: ObjectKey) -> Result<Requeue> {
    let pods = context.pods_by_node.get(&node.name);
    if pods.is_empty() || context.client.get_uncached::<Node>(&node).await?.is_some() {
        return Ok(Requeue::OnChange);
    }
    let mut outcome = Ok(());
    for pod in pods.iter().filter(|pod| !is_force_deleted(pod)) {
        tracing::info!(pod = %pod.key(), %node, "deleting a pod whose node does not exist");
        let disruption_condition = context.disruption_condition(pod, "DeletionByPodGC", "PodGC: node no longer exists");
        outcome = outcome.and(context.force_delete_pod(pod, &[disruption_condition]).await);
    }
    outcome.map(|()| Requeue::OnChange)
}

/// Force-deletes a terminating pod whose node is out of service.
async fn finish_deletion(context: &ControllerContext, key: ObjectKey) -> Result<Requeue> {
    if let Some(pod) = context.pods.get(&key)
        && pod.metadata.is_deleting()
        && !is_force_deleted(&pod)
        && context.node_of(&pod).is_some_and(|node| is_out_of_service(&node))
    {
        context.force_delete_pod(&pod, &[]).await?;
    }
    Ok(Requeue::OnChange)
}
