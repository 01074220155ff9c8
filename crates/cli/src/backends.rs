//! Chooses the storage, the container runtime and the machine inventory. The libraries depend on none of them.

use std::sync::Arc;

use coracle_agent::runtime::RuntimeProvider;
use coracle_agent::{RuntimeConfig, RuntimeKind};
use coracle_docker::{DockerInventory, DockerProvider};
use coracle_exec::ExecProvider;
use coracle_host::{Backends, Host};
use coracle_node_controller::Inventory;
use coracle_sled::Sled;

/// Starts a cluster in this process, with the back ends that its flags name.
pub(crate) async fn start_host(config: coracle_host::Config) -> anyhow::Result<Host> {
    start_host_with(config, Backends::default()).await
}

/// Like [`start_host`], and keeps whatever else `others` has.
pub(crate) async fn start_host_with(mut config: coracle_host::Config, others: Backends) -> anyhow::Result<Host> {
    config.apiserver.local_storage = Some(Arc::new(Sled));
    config.apiserver.descriptions = Some(crate::descriptions::json);
    let programs = match others.programs.clone() {
        None if !config.exec.mappings.is_empty() => Some(Arc::new(ExecProvider::new(&config.exec, None)?) as _),
        given => given,
    };
    let backends = Backends {
        programs,
        runtime: runtime_provider(&config.agent.runtime),
        inventory: inventory(&config.node_controller),
        ..others
    };
    Host::start(config, backends).await
}

/// Returns the engine that `--runtime` names, or `None` for the agent's own simulated containers.
pub(crate) fn runtime_provider(config: &RuntimeConfig) -> Option<Arc<dyn RuntimeProvider>> {
    match config.kind {
        RuntimeKind::Simulated => None,
        RuntimeKind::Docker => Some(Arc::new(DockerProvider::new(config.clone()))),
    }
}

/// Returns the inventory that `--machine-inventory-docker` names. The node controller reads an inventory file itself.
pub(crate) fn inventory(config: &coracle_node_controller::Config) -> Option<Arc<dyn Inventory>> {
    Some(Arc::new(DockerInventory::new(config.machine_inventory_docker.clone()?)))
}
