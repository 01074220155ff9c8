//! The node controller: gives nodes their pod subnets, monitors their health, taints them, evicts their pods, and
//! deletes those whose machines are gone.
//!
//! [`run`] is the entry point. It runs one loop from each module, and they share only caches and a client. An
//! [`Inventory`] tells the controller which machines exist.
//!
//! The controller is an ordinary API client: it must not know the registry, the store, or any container runtime. This
//! crate is internal: see `docs/stability.md`.
#![doc(hidden)]

mod cidr_allocator;
mod config;
mod context;
mod eviction;
#[cfg(test)]
mod fixtures;
mod health;
mod inventory;
mod metrics;
mod node_deletion;
mod node_sync;
mod pod_gc;
mod pod_readiness;
mod taints;

use std::sync::Arc;

use coracle_client::Context;
use futures::future::{BoxFuture, OptionFuture};

use self::cidr_allocator::CidrAllocator;
pub use self::config::Config;
use self::context::ControllerContext;
pub use self::inventory::{Inventory, SimulatedInventory};
use self::node_deletion::NodeDeletion;
use self::node_sync::NodeSync;

/// Runs the controller until the future is dropped. An inventory file that `config` names takes the place of
/// `inventory`.
pub fn run(
    context: Context,
    config: Config,
    inventory: Option<Arc<dyn Inventory>>,
) -> BoxFuture<'static, anyhow::Result<()>> {
    Box::pin(run_loops(context, config, inventory))
}

async fn run_loops(context: Context, config: Config, inventory: Option<Arc<dyn Inventory>>) -> anyhow::Result<()> {
    config.validate()?;
    let inventory = inventory::from_config(&config).or(inventory);
    let context = ControllerContext::start(context).await;
    let node_queue = context.queue("nodes");
    let node_deletion = inventory.as_deref().map(NodeDeletion::new);
    let cidr_allocator = CidrAllocator::new(&context, &config, node_queue.clone());
    let node_sync = NodeSync { context: &context, cidr_allocator, node_deletion: node_deletion.as_ref() };
    tokio::join!(
        // This is polled first, so that a node's first write already has the inventory's annotation.
        OptionFuture::from(node_deletion.as_ref().map(|it| it.run(&context, &node_queue, config.monitor_period()))),
        node_sync.run(&node_queue),
        health::run(&context, &config),
        pod_readiness::run(&context),
        eviction::run(&context),
        pod_gc::run(&context, config.monitor_period()),
    );
    Ok(())
}
