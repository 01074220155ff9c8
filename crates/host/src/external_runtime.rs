//! What a one-process cluster does at its start and at its end when its containers are real.

use std::sync::Arc;

use coracle_agent::runtime::{ClusterInfo, ExternalRuntime, RuntimeProvider};
use coracle_apiserver::Server;
use ipnet::{IpNet, Ipv4Net};

use crate::config::Config;

/// Removes what the cluster created in the container engine when it is dropped, however the cluster ends.
pub(crate) struct CleanupGuard {
    provider: Arc<dyn RuntimeProvider>,
    /// The cluster's CA certificate, which identifies it in the engine.
    authority: String,
    /// Whether the cluster's objects outlast it. Its claims are then still bound at its next start, and need their data.
    is_on_disk: bool,
}

/// Checks that the engine answers, and chooses the range of pod addresses. Returns the runtime for the agents.
pub(crate) async fn prepare(
    provider: Arc<dyn RuntimeProvider>,
    config: &mut Config,
    server: &Server,
) -> anyhow::Result<(ExternalRuntime, CleanupGuard)> {
    let (pod_cidr, _) = ipv4_ranges(config)?;
    provider.check_available().await?;
    let authority = server.authority().to_owned();
    let guard =
        CleanupGuard { provider: provider.clone(), authority: authority.clone(), is_on_disk: !config.apiserver.memory };
    // Only a cluster in memory may move to a free range. The Nodes of a cluster on disk already have their subnets.
    if config.apiserver.memory {
        config.node_controller.cluster_cidr = provider.reserve_pod_network(&authority, pod_cidr).await?.into();
        config.validate()?;
    }
    Ok((ExternalRuntime { provider, cluster: cluster_info(config, server)? }, guard))
}

/// Returns what a runtime of real containers or programs must know about the cluster.
pub(crate) fn cluster_info(config: &Config, server: &Server) -> anyhow::Result<Arc<ClusterInfo>> {
    let (pod_cidr, service_cidr) = ipv4_ranges(config)?;
    let servers = vec![server.url().to_owned()];
    Ok(Arc::new(ClusterInfo { authority: server.authority().to_owned(), servers, pod_cidr, service_cidr }))
}

/// Returns the range of the pods and the range of the Services.
fn ipv4_ranges(config: &Config) -> anyhow::Result<(Ipv4Net, Ipv4Net)> {
    let pods = config.node_controller.cluster_cidr;
    match (pods.primary(), pods.secondary(), config.apiserver.service_cluster_ip_range.primary()) {
        (IpNet::V4(pods), None, IpNet::V4(services)) => Ok((pods, services)),
        _ => anyhow::bail!(
            "pods that run real programs have only IPv4: --cluster-cidr must be one IPv4 range, and \
             --service-cluster-ip-range must begin with one"
        ),
    }
}

impl Drop for CleanupGuard {
    fn drop(&mut self) {
        // `drop` cannot await, and Tokio forbids blocking on a runtime inside another. So this takes a new thread.
        let clean_up = || {
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
            let Self { provider, authority, is_on_disk } = &*self;
            runtime.block_on(if *is_on_disk { provider.clean_up_pods(authority) } else { provider.clean_up(authority) })
        };
        if let Ok(Err(error)) = std::thread::scope(|scope| scope.spawn(clean_up).join()) {
            tracing::warn!("cannot remove the cluster's containers: {error:#}");
        }
    }
}
