//! The built-in controllers, like `kube-controller-manager`: workloads, endpoints, volumes, namespaces and garbage
//! collection.
//!
//! [`run`] starts the controllers that a [`Config`] selects, and `table` lists them all. Each is a module with a `run`
//! function, which puts the keys of changed objects in a work queue and reconciles them. Its decisions are pure
//! functions of cached objects and the time, and it writes through a `CachedClient`.
//!
//! The controllers are ordinary API clients: they must not know the registry or the store. This crate is internal: see
//! `docs/stability.md`.
#![doc(hidden)]

mod admission_policy;
mod autoscaler;
mod availability;
mod cached_client;
mod certificates;
mod cluster_role_aggregation;
mod config;
mod counts;
mod cron_job;
mod daemon_set;
mod deployment;
mod device_taint_eviction;
mod discovery;
mod disruption;
mod endpoints;
mod expectations;
#[cfg(test)]
mod fixtures;
mod garbage_collector;
mod job;
mod label_index;
mod load_balancer;
mod namespace;
mod namespace_defaults;
mod pod_gc;
mod pod_selector;
mod replica_set;
mod requests;
mod resource_claim;
mod resource_quota;
mod root_ca_publisher;
mod selector_index;
mod service_account;
mod service_account_token;
mod service_cidr;
mod setup;
mod shared_informers;
mod stateful_set;
mod storage_migration;
mod summaries;
mod table;
mod template;
mod volume;
mod workload;

use std::sync::Arc;

use coracle_client::Context;
use futures::future::BoxFuture;
use tokio::task::JoinSet;

pub use self::config::Config;
pub use self::setup::AutoscalerSettings;
use self::setup::Setup;

/// Runs the controllers that `config` selects until the future is dropped. `root_ca` is the certificate authority, in
/// PEM, that is published in each namespace.
pub fn run(context: Context, config: Config, root_ca: String) -> BoxFuture<'static, anyhow::Result<()>> {
    Box::pin(run_controllers(context, config, root_ca))
}

/// Waits until a pod can be created in the `default` namespace, which needs its service account. Returns at once if
/// `config` does not run the controller that makes it.
pub async fn ready(context: &Context, config: &Config) {
    if config.runs("serviceaccount-controller") {
        service_account::wait_for_default_account(context).await;
    }
}

async fn run_controllers(context: Context, config: Config, root_ca: String) -> anyhow::Result<()> {
    let Config { cluster_signing_duration, load_balancer_range, terminated_pod_gc_threshold, .. } = config;
    let setup = Arc::new(Setup {
        context,
        cluster_signing_duration,
        load_balancer_range,
        terminated_pod_gc_threshold,
        root_ca,
        autoscaler: config.autoscaler,
    });
    let mut running = JoinSet::new();
    for controller in table::CONTROLLERS.iter().filter(|controller| config.runs(controller.name)) {
        tracing::debug!(controller = controller.name, "starting");
        running.spawn((controller.run)(setup.clone()));
    }
    // A controller ends only by panicking, which stops them all.
    while let Some(ended) = running.join_next().await {
        ended?;
    }
    std::future::pending().await
}
