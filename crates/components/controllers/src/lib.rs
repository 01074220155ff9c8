//! The built-in controllers: ownership, namespaces and workloads. Internal: see `docs/stability.md`.
#![doc(hidden)]

mod admission_policy;
mod aggregation;
mod config;
mod cron_job;
mod daemon_set;
mod deployment;
mod discovery;
mod disruption;
mod endpoints;
mod family;
#[cfg(test)]
mod fixture;
mod furnishing;
mod garbage;
mod job;
mod load_balancer;
mod namespace;
mod objects;
mod pod_garbage;
mod quota;
mod readiness;
mod replicas;
mod selection;
mod stateful_set;
mod table;
mod template;
mod volume;

use std::sync::Arc;

pub use config::Config;
use coracle_client::Context;
pub use furnishing::ready;
use futures::future::BoxFuture;
use tokio::task::JoinSet;

/// How many objects each controller works on at a time.
const WORKERS: usize = 16;

/// What each controller is started with.
struct Setup {
    context: Context,
    config: Config,
    root_ca: String,
}

/// Runs the controllers that `config` selects until it is dropped. `root_ca` is the PEM that each namespace gets.
pub fn run(context: Context, config: Config, root_ca: String) -> BoxFuture<'static, anyhow::Result<()>> {
    Box::pin(work(Arc::new(Setup { context, config, root_ca })))
}

async fn work(setup: Arc<Setup>) -> anyhow::Result<()> {
    let mut running = JoinSet::new();
    for controller in table::CONTROLLERS.iter().filter(|controller| setup.config.runs(controller.name)) {
        tracing::debug!(controller = controller.name, "starting");
        running.spawn((controller.run)(setup.clone()));
    }
    while let Some(ended) = running.join_next().await {
        ended?;
    }
    std::future::pending().await
}
