//! Runs a node's proxy container from the agent's side: starts it, sends it its routes and DNS records, and passes the
//! pods' connections on to the API server.
//!
//! The container itself has no credentials. The code that runs inside it is in `proxy`.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use bollard::container::AttachContainerResults;
use bollard::models::{ContainerCreateBody, ContainerSummaryStateEnum, HostConfig};
use bollard::query_parameters::AttachContainerOptions;
use coracle_api::Clock;
use coracle_client::{Backoff, Informer, Subscription};
use coracle_containers::pod_dns::hostname;
use coracle_objects::View;
use futures::StreamExt;
use tokio::io::AsyncWriteExt;
use tokio::sync::Notify;

use crate::labels::{IMAGE, NODE, SUBNET, UID, label};
use crate::network::{self, NetworkPlan};
use crate::node_state::{NodeSetup, NodeState};
use crate::proxy::{self, ProxyTable, TableSources};

/// The least time between two updates of the proxy. Changes that come closer together are sent as one.
const MIN_SYNC_PERIOD: Duration = Duration::from_millis(50);

/// Starts the proxy container. One that already runs this program is kept, so that its connections survive a
/// restart of the agent.
pub(crate) async fn ensure_running(setup: &NodeSetup, node_state: &NodeState) -> anyhow::Result<()> {
    let engine = &node_state.engine;
    let NetworkPlan { node, subnet, .. } = setup.plan;
    let version = format!("{} {}", setup.sandbox_image.image, node_state.cluster.service_cidr);
    for container in engine.list_containers(&[(NODE, &node_state.node_name), (UID, "")]).await? {
        if container.state == Some(ContainerSummaryStateEnum::RUNNING) && label(&container.labels, IMAGE) == version {
            return Ok(());
        }
        engine.remove(&container.id.unwrap_or_default()).await?;
    }
    let labels =
        engine.labels(&[(NODE, &node_state.node_name), (SUBNET, &subnet.to_string()), (UID, ""), (IMAGE, &version)]);
    let task = ["proxy", &node_state.cluster.service_cidr.to_string(), &node.to_string()];
    let host =
        HostConfig { network_mode: Some(engine.prefix()), ipc_mode: Some("private".to_owned()), ..Default::default() };
    let body = ContainerCreateBody {
        hostname: Some(hostname(&node_state.node_name)),
        open_stdin: Some(true),
        networking_config: Some(network::networking_config(engine, node.to_string())),
        ..setup.sandbox_image.container(&task, labels, &["NET_ADMIN", "NET_BIND_SERVICE"], host)
    };
    engine.create_and_start(node_state.proxy_container_name(), body).await.map(drop)
}

/// Keeps the proxy up to date and forwards the pods' connections to the API server. It never returns.
pub(crate) async fn run(setup: &NodeSetup, node_state: &NodeState) {
    tokio::join!(keep_in_sync(setup, node_state), forward_api_connections(setup, node_state));
}

/// Forwards connections to the API server, but only those that come from the pods' network.
async fn forward_api_connections(setup: &NodeSetup, node_state: &NodeState) {
    loop {
        match setup.api_listener.accept().await {
            Ok((client, SocketAddr::V4(from))) if setup.plan.network.contains(from.ip()) => {
                tokio::spawn(proxy::splice(client, proxy::api_server_addresses(&node_state.cluster.servers)));
            }
            Ok(_) => {}
            Err(_) => Backoff::default().wait().await,
        }
    }
}

/// Sends the proxy its tables, and starts it again whenever it stops.
async fn keep_in_sync(setup: &NodeSetup, node_state: &NodeState) {
    fn notify_on_change<T: View>(informer: &Informer<T>, changed: &Arc<Notify>) -> Subscription {
        let changed = changed.clone();
        informer.on_change(move |_, _| changed.notify_one())
    }
    let changed = Arc::default();
    let mut backoff = Backoff::default();
    let _subscriptions = [
        notify_on_change(&node_state.services, &changed),
        notify_on_change(&node_state.endpoint_slices, &changed),
        notify_on_change(&node_state.pods, &changed),
    ];
    tokio::join!(node_state.services.wait_for_sync(), node_state.endpoint_slices.wait_for_sync());
    loop {
        if let Err(error) = send_tables(setup, node_state, &changed).await {
            tracing::warn!(node = node_state.node_name, "cannot update the node's proxy; will keep trying: {error:#}");
        }
        backoff.wait().await;
    }
}

/// Attaches to the proxy's standard input and writes each new table there, until the proxy stops.
async fn send_tables(setup: &NodeSetup, node_state: &NodeState, changed: &Notify) -> anyhow::Result<()> {
    ensure_running(setup, node_state).await?;
    let options = AttachContainerOptions { stream: true, stdin: true, stderr: true, ..Default::default() };
    let attached = node_state.engine.api.attach_container(&node_state.proxy_container_name(), Some(options)).await?;
    let AttachContainerResults { mut output, mut input } = attached;
    let mut sent = None;
    loop {
        let table = ProxyTable::of(&TableSources {
            node: Some(&node_state.node_name),
            node_ip: setup.plan.node,
            api_server: setup.api_listener.local_addr()?,
            services: &node_state.services.all(),
            endpoint_slices: &node_state.endpoint_slices.all(),
            pods: &node_state.pods.all(),
        });
        if sent.as_ref() != Some(&table) {
            // The first newline ends any partial line that an earlier agent left.
            input.write_all(format!("\n{}\n", serde_json::to_string(&table)?).as_bytes()).await?;
            input.flush().await?;
            sent = Some(table);
            Clock::system().sleep(MIN_SYNC_PERIOD).await;
        }
        tokio::select! {
            () = changed.notified() => {}
            message = output.next() => {
                let message = message.context("it has stopped")??.to_string();
                tracing::warn!(node = node_state.node_name, "the node's proxy says: {}", message.trim());
            }
        }
    }
}
