//! Prepares Docker for a node's first pod: the cluster's network, the sandbox image and the node's proxy container.

use anyhow::Context;
use ipnet::Ipv4Net;
use tokio::net::TcpListener;

use crate::labels::{NODE, SUBNET, label};
use crate::network::NetworkPlan;
use crate::node_state::{NodeSetup, NodeState};
use crate::proxy_container;
use crate::sandbox_image::{self, SandboxImage};

/// Creates whatever the node with this pod subnet lacks in Docker, and keeps what an earlier agent left.
pub(crate) async fn set_up(node_state: &NodeState, subnet: Ipv4Net) -> anyhow::Result<NodeSetup> {
    let engine = &node_state.engine;
    let plan = NetworkPlan::new(node_state.cluster.pod_cidr, subnet)?;
    let own_container = sandbox_image::own_container(engine).await?;
    plan.create_network(engine).await?;
    let sandbox_image = SandboxImage::find(engine, own_container.as_ref()).await?;
    // Remove the containers of this node that are in another subnet, and those of another node that are in this
    // one. A subnet changes hands only when its Node was deleted, so their pods no longer exist.
    for container in engine.list_containers(&[]).await? {
        let has_label = |key, value: &str| label(&container.labels, key) == value;
        if has_label(NODE, &node_state.node_name) != has_label(SUBNET, &subnet.to_string()) {
            engine.remove(&container.id.unwrap_or_default()).await?;
        }
    }
    let address = plan.join(engine, own_container.as_ref()).await?;
    let api_listener = TcpListener::bind((address, 0)).await.with_context(|| {
        format!(
            "cannot listen at {address}, on the pods' network. The agent must run on the Docker engine's own \
                 Linux host or in one of its containers, as it does in docker-compose.yml"
        )
    })?;
    let setup = NodeSetup { plan, sandbox_image, api_listener };
    proxy_container::ensure_running(&setup, node_state).await.context("cannot start the node's proxy")?;
    Ok(setup)
}
