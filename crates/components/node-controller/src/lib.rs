//! Subnets, health, taints, eviction and the machine inventory. Internal: see `docs/stability.md`.
#![doc(hidden)]

mod cluster;
mod config;
mod eviction;
mod health;
mod inventory;
mod meters;
mod orphans;
mod readiness;
mod retirement;
mod subnets;
mod taints;
mod upkeep;

use std::sync::Arc;

use coracle_client::Context;
use futures::future::{BoxFuture, OptionFuture};

use self::cluster::Cluster;
pub use self::config::Config;
pub use self::inventory::{Inventory, SimulatedInventory};
use self::retirement::Retirement;
use self::subnets::Allocator;
use self::upkeep::Upkeep;

/// Runs until it is dropped. An inventory file that `config` names takes the place of `inventory`.
pub fn run(
    context: Context,
    config: Config,
    inventory: Option<Arc<dyn Inventory>>,
) -> BoxFuture<'static, anyhow::Result<()>> {
    Box::pin(work(context, config, inventory))
}

async fn work(context: Context, config: Config, inventory: Option<Arc<dyn Inventory>>) -> anyhow::Result<()> {
    config.validate()?;
    let inventory = inventory::named_by(&config).or(inventory);
    let cluster = Cluster::synced(context).await;
    let (nodes, retirement) = (cluster.queue("nodes"), inventory.as_deref().map(Retirement::new));
    let subnets = Allocator::new(&cluster, &config, nodes.clone());
    let upkeep = Upkeep { cluster: &cluster, subnets, retirement: retirement.as_ref() };
    tokio::join!(
        // First, so that an inventory which answers at once has its marks in each node's first write.
        OptionFuture::from(retirement.as_ref().map(|it| retirement::run(&cluster, it, &nodes, config.period()))),
        upkeep.run(&nodes),
        health::run(&cluster, &config),
        readiness::run(&cluster),
        eviction::run(&cluster),
        orphans::run(&cluster, config.period()),
    );
    Ok(())
}

#[cfg(test)]
fn parse<T: serde::de::DeserializeOwned>(json: serde_json::Value) -> T {
    serde_json::from_value(json).unwrap()
}
