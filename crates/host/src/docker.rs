//! What a one-process cluster adds when its containers are real.

use std::sync::Arc;

use coracle_agent::{Cluster, RuntimeKind};
use coracle_apiserver::Server;

use super::Config;

/// Removes all that the cluster made in Docker when it is dropped, however the cluster ends.
pub(super) struct Tenancy(String);

fn uses_docker(config: &Config) -> bool {
    config.agent.runtime == RuntimeKind::Docker && !config.api_only
}

impl Tenancy {
    /// A cluster's ID in Docker comes from its certificate authority. Two clusters that shared one would remove each
    /// other's containers.
    pub(super) fn configure(config: &mut Config) {
        config.apiserver.needs_own_authority = uses_docker(config);
    }

    /// Tells the agents about their cluster. `None` if they will not use Docker.
    pub(super) async fn begin(config: &mut Config, server: &Server) -> anyhow::Result<Option<Self>> {
        if !uses_docker(config) {
            return Ok(None);
        }
        coracle_agent::find_docker().await?;
        let tenancy = Self(server.authority().to_owned());
        // A cluster on disk must keep the subnets that its nodes have.
        if config.apiserver.memory {
            let range = &mut config.node_controller.cluster_cidr;
            *range = coracle_agent::reserve_network(server.authority(), *range).await?;
            config.validate()?;
        }
        config.agent.cluster = Some(Arc::new(Cluster {
            authority: server.authority().to_owned(),
            servers: vec![server.url().to_owned()],
            pods: config.node_controller.cluster_cidr,
            services: config.apiserver.service_cluster_ip_range,
        }));
        Ok(Some(tenancy))
    }
}

impl Drop for Tenancy {
    fn drop(&mut self) {
        let clean_up = || {
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
            runtime.block_on(coracle_agent::clean_up(&self.0))
        };
        if let Ok(Err(error)) = std::thread::scope(|scope| scope.spawn(clean_up).join()) {
            tracing::warn!("cannot remove the cluster's containers from Docker: {error:#}");
        }
    }
}
