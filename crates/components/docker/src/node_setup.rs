//! What a node needs in Docker before its first pod, and keeping its proxy up to date.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use bollard::container::AttachContainerResults;
use bollard::models::{ContainerCreateBody, ContainerSummaryStateEnum, HostConfig};
use bollard::query_parameters::AttachContainerOptions;
use coracle_api::Clock;
use coracle_client::{Backoff, Informer, Subscription};
use coracle_objects::View;
use futures::StreamExt;
use ipnet::Ipv4Net;
use tokio::io::AsyncWriteExt;
use tokio::net::TcpListener;
use tokio::sync::Notify;

use crate::engine::{IMAGE, NODE, SUBNET, UID, label};
use crate::network::{self, Plan};
use crate::node_state::Shared;
use crate::proxy::{self, Sources, Table};
use crate::sandbox_container::hostname;
use crate::sandbox_image::{self, Program};

/// Changes that come closer together than this reach the proxy as one.
const BATCH: Duration = Duration::from_millis(50);

pub(crate) struct Site {
    pub(crate) plan: Plan,
    pub(crate) program: Program,
    /// Takes pods' connections to the API server, which may listen where only the agent can reach it.
    relay: TcpListener,
}

impl Site {
    pub(crate) async fn build(shared: &Shared, subnet: Ipv4Net) -> anyhow::Result<Self> {
        let (engine, plan) = (&shared.engine, Plan::new(shared.cluster.pod_cidr, subnet)?);
        let own = sandbox_image::own_container(engine).await?;
        plan.create_network(engine).await?;
        let program = Program::find(engine, own.as_ref()).await?;
        // A subnet passes to another node only when its own was deleted, and that node's pods with it.
        for container in engine.containers(&[]).await? {
            let has = |key, value: &str| label(&container.labels, key) == value;
            if has(NODE, &shared.node) != has(SUBNET, &subnet.to_string()) {
                engine.remove(&container.id.unwrap_or_default()).await?;
            }
        }
        let address = plan.join(engine, own.as_ref()).await?;
        let relay = TcpListener::bind((address, 0)).await.with_context(|| {
            format!(
                "cannot listen at {address}, on the pods' network. The agent must run on the Docker engine's own \
                 Linux host or in one of its containers, as it does in docker-compose.yml"
            )
        })?;
        let site = Self { plan, program, relay };
        site.start_proxy(shared).await.context("cannot start the node's proxy")?;
        Ok(site)
    }

    /// The name of the node's container.
    pub(crate) fn proxy(shared: &Shared) -> String {
        format!("{}_{}", shared.engine.prefix(), shared.node)
    }

    /// Keeps one that runs this program already, so that its connections outlive a restart of the agent.
    async fn start_proxy(&self, shared: &Shared) -> anyhow::Result<()> {
        let (engine, Plan { node, subnet, .. }) = (&shared.engine, self.plan);
        let version = format!("{} {}", self.program.image, shared.cluster.service_cidr);
        for container in engine.containers(&[(NODE, &shared.node), (UID, "")]).await? {
            if container.state == Some(ContainerSummaryStateEnum::RUNNING) && label(&container.labels, IMAGE) == version
            {
                return Ok(());
            }
            engine.remove(&container.id.unwrap_or_default()).await?;
        }
        let labels =
            engine.labels(&[(NODE, &shared.node), (SUBNET, &subnet.to_string()), (UID, ""), (IMAGE, &version)]);
        let task = ["proxy", &shared.cluster.service_cidr.to_string(), &node.to_string()];
        let host = HostConfig {
            network_mode: Some(engine.prefix()),
            ipc_mode: Some("private".to_owned()),
            ..Default::default()
        };
        let body = ContainerCreateBody {
            hostname: Some(hostname(&shared.node)),
            open_stdin: Some(true),
            networking_config: Some(network::placed(engine, node.to_string())),
            ..self.program.container(&task, labels, &["NET_ADMIN", "NET_BIND_SERVICE"], host)
        };
        engine.launch(Self::proxy(shared), body).await.map(drop)
    }

    pub(crate) async fn serve(&self, shared: &Shared) {
        tokio::join!(self.keep_proxy(shared), self.relay(shared));
    }

    async fn relay(&self, shared: &Shared) {
        loop {
            match self.relay.accept().await {
                Ok((client, SocketAddr::V4(from))) if self.plan.network.contains(from.ip()) => {
                    tokio::spawn(proxy::splice(client, api_server_addresses(&shared.cluster.servers)));
                }
                Ok(_) => {}
                Err(_) => Backoff::default().wait().await,
            }
        }
    }

    async fn keep_proxy(&self, shared: &Shared) {
        fn follow<T: View>(informer: &Informer<T>, changed: &Arc<Notify>) -> Subscription {
            let changed = changed.clone();
            informer.on_change(move |_, _| changed.notify_one())
        }
        let (changed, mut backoff) = (Arc::default(), Backoff::default());
        let _following =
            [follow(&shared.services, &changed), follow(&shared.slices, &changed), follow(&shared.pods, &changed)];
        tokio::join!(shared.services.wait_for_sync(), shared.slices.wait_for_sync());
        loop {
            if let Err(error) = self.feed(shared, &changed).await {
                tracing::warn!(node = shared.node, "cannot update the node's proxy; will keep trying: {error:#}");
            }
            backoff.wait().await;
        }
    }

    /// Sends the proxy each new table, until it stops.
    async fn feed(&self, shared: &Shared, changed: &Notify) -> anyhow::Result<()> {
        self.start_proxy(shared).await?;
        let options = AttachContainerOptions { stream: true, stdin: true, stderr: true, ..Default::default() };
        let attached = shared.engine.api.attach_container(&Self::proxy(shared), Some(options)).await?;
        let (AttachContainerResults { mut output, mut input }, mut sent) = (attached, None);
        loop {
            let table = Table::of(&Sources {
                node: &shared.node,
                node_ip: self.plan.node,
                api_server: self.relay.local_addr()?,
                services: &shared.services.all(),
                slices: &shared.slices.all(),
                pods: &shared.pods.all(),
            });
            if sent.as_ref() != Some(&table) {
                input.write_all(format!("\n{}\n", serde_json::to_string(&table)?).as_bytes()).await?;
                input.flush().await?;
                sent = Some(table);
                Clock::system().sleep(BATCH).await;
            }
            tokio::select! {
                () = changed.notified() => {}
                said = output.next() => {
                    let said = said.context("it has stopped")??.to_string();
                    tracing::warn!(node = shared.node, "the node's proxy says: {}", said.trim());
                }
            }
        }
    }
}

/// Returns each of these URLs as `HOST:PORT`.
fn api_server_addresses(servers: &[String]) -> Vec<String> {
    let uris = servers.iter().filter_map(|server| server.parse::<http::Uri>().ok());
    uris.filter_map(|uri| Some(format!("{}:{}", uri.host()?, uri.port_u16().unwrap_or(443)))).collect()
}
