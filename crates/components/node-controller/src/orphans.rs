//! Removes the pods that no agent will: those of a node that does not exist, or that is out of service.

use std::time::Duration;

use coracle_api::{ObjectKey, Result};
use coracle_client::Requeue;
use coracle_objects::{Node, Pod, View};

use crate::cluster::{Cluster, WORKERS};

/// How long a pod may wait for a node that has not registered yet.
const PATIENCE: Duration = Duration::from_secs(40);
const OUT_OF_SERVICE_TAINT: &str = "node.kubernetes.io/out-of-service";

fn is_out_of_service(node: &Node) -> bool {
    !node.is_ready() && node.spec.taints.iter().any(|taint| taint.key == OUT_OF_SERVICE_TAINT)
}

/// A deleted node has `period` in which to be made again.
pub(crate) async fn run(cluster: &Cluster, period: Duration) {
    let [missing, stuck] = ["orphans", "out-of-service"].map(|name| cluster.queue(name));
    let _deleted = cluster.nodes.on_change({
        let (missing, clock) = (missing.clone(), cluster.clock.clone());
        move |before, after| {
            if let (Some(node), None) = (before, after) {
                missing.add_at(node.key(), clock.now() + period);
            }
        }
    });
    let _shut_down =
        cluster.nodes.on_change(cluster.queue_pods(&stuck, |_, after| after.is_some_and(is_out_of_service)));
    let _pods = cluster.pods.on_change({
        let (missing, stuck) = (missing.clone(), stuck.clone());
        let (nodes, clock) = (cluster.nodes.clone(), cluster.clock.clone());
        move |_, after| {
            let Some((pod, name)) = after.and_then(|pod| Some((pod, ObjectKey::cluster(pod.node()?)))) else { return };
            match nodes.get(&name) {
                None if !is_discarded(pod) => missing.add_at(name, clock.now() + PATIENCE),
                Some(node) if is_out_of_service(&node) => stuck.add(pod.key()),
                _ => {}
            }
        }
    });
    tokio::join!(
        missing.run(WORKERS, |node| clear_node(cluster, node)),
        stuck.run(WORKERS, |pod| finish_deletion(cluster, pod)),
    );
}

/// Only a finalizer still holds it.
fn is_discarded(pod: &Pod) -> bool {
    pod.is_finished() && pod.metadata.deletion_grace_period_seconds == Some(0)
}

async fn clear_node(cluster: &Cluster, node: ObjectKey) -> Result<Requeue> {
    let pods = cluster.pods_by_node.get(&node.name);
    if pods.is_empty() || cluster.client.get_uncached::<Node>(&node).await?.is_some() {
        return Ok(Requeue::OnChange);
    }
    let mut outcome = Ok(());
    for pod in pods.iter().filter(|pod| !is_discarded(pod)) {
        tracing::info!(pod = %pod.key(), %node, "deleting a pod whose node does not exist");
        let disruption = cluster.disruption(pod, "DeletionByPodGC", "PodGC: node no longer exists");
        outcome = outcome.and(cluster.discard(pod, &[disruption]).await);
    }
    outcome.map(|()| Requeue::OnChange)
}

async fn finish_deletion(cluster: &Cluster, key: ObjectKey) -> Result<Requeue> {
    if let Some(pod) = cluster.pods.get(&key)
        && pod.metadata.is_deleting()
        && !is_discarded(&pod)
        && cluster.node_of(&pod).is_some_and(|node| is_out_of_service(&node))
    {
        cluster.discard(&pod, &[]).await?;
    }
    Ok(Requeue::OnChange)
}
