//! Docker as a [`RuntimeProvider`], which a program hands to the agent or to the host.

use std::sync::Arc;

use coracle_agent::RuntimeConfig;
use coracle_agent::runtime::{ClusterInfo, NodeContext, Runtime, RuntimeFuture, RuntimeProvider};
use ipnet::Ipv4Net;

use crate::cleanup::ClaimData;
use crate::engine::Engine;
use crate::runtime::DockerRuntime;
use crate::{cleanup, network};

/// Runs pods in the Docker engine that `DOCKER_HOST` names, or else in the local one.
pub struct DockerProvider {
    config: RuntimeConfig,
}

impl DockerProvider {
    /// Creates a provider whose runtimes admit what `config` allows. It does not contact Docker yet.
    pub fn new(config: RuntimeConfig) -> Self {
        Self { config }
    }
}

fn require_linux() -> anyhow::Result<()> {
    if cfg!(target_os = "linux") {
        return Ok(());
    }
    anyhow::bail!("--runtime docker needs Linux, because each pod's sandbox runs a copy of this program")
}

impl RuntimeProvider for DockerProvider {
    fn check_available(&self) -> RuntimeFuture<'_> {
        Box::pin(async {
            require_linux()?;
            Engine::connect("").await.map(drop)
        })
    }

    fn reserve_pod_network<'a>(&'a self, authority: &'a str, range: Ipv4Net) -> RuntimeFuture<'a, Ipv4Net> {
        Box::pin(network::reserve_network(authority, range))
    }

    fn connect<'a>(&'a self, cluster: Arc<ClusterInfo>, node: NodeContext<'a>) -> RuntimeFuture<'a, Box<dyn Runtime>> {
        Box::pin(async move {
            require_linux()?;
            let runtime = DockerRuntime::connect(self.config.clone(), cluster, node).await?;
            Ok(Box::new(runtime) as Box<dyn Runtime>)
        })
    }

    fn clean_up<'a>(&'a self, authority: &'a str) -> RuntimeFuture<'a> {
        Box::pin(cleanup::clean_up(authority, ClaimData::Remove))
    }

    fn clean_up_pods<'a>(&'a self, authority: &'a str) -> RuntimeFuture<'a> {
        Box::pin(cleanup::clean_up(authority, ClaimData::Keep))
    }
}
