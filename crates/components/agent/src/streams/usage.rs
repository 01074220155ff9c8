//! Collects what the node's containers use, which the API server serves as `metrics.k8s.io`.

use std::sync::Arc;

use coracle_objects::Pod;
use coracle_objects::pod::ContainerStatus;
use coracle_proto::v1::{ContainerUsage, NodeUsage, PodUsage};
use futures::future::{join_all, try_join_all};

use crate::agent::Agent;
use crate::runtime::{StreamTarget, Usage};

/// Measures all containers at once, because a runtime may have to watch each for a while.
pub(super) async fn measure_node(agent: &Agent) -> NodeUsage {
    agent.pods.wait_for_sync().await;
    let pods = agent.pods.all();
    let measured = join_all(pods.iter().map(|pod| measure_pod(agent, pod))).await;
    NodeUsage { pods: measured.into_iter().flatten().collect() }
}

/// Returns `None` if the pod runs no container, or if one cannot be measured. A partial sum would mislead an autoscaler.
async fn measure_pod(agent: &Agent, pod: &Arc<Pod>) -> Option<PodUsage> {
    let running: Vec<_> = pod.status.all_container_statuses().filter(|status| status.state.running.is_some()).collect();
    let measurements: Vec<_> = running.into_iter().map(|status| measure_container(agent, pod, status)).collect();
    let metadata = &pod.metadata;
    let log = |error: &anyhow::Error| tracing::debug!(pod = %metadata.key(), "cannot measure its usage: {error:#}");
    let containers = try_join_all(measurements).await.inspect_err(log).ok().filter(|all| !all.is_empty())?;
    Some(PodUsage {
        namespace: metadata.namespace.clone(),
        name: metadata.name.clone(),
        uid: metadata.uid.clone(),
        containers,
    })
}

async fn measure_container(agent: &Agent, pod: &Arc<Pod>, status: &ContainerStatus) -> anyhow::Result<ContainerUsage> {
    let target = StreamTarget { pod, pods: &agent.pods, container: &status.name, instance_id: &status.container_id };
    let Usage { cpu_nanocores, memory_bytes } = agent.streaming_runtime(pod, &status.name).usage(target).await?;
    Ok(ContainerUsage { name: status.name.clone(), cpu_nanocores, memory_bytes })
}
