//! The `coracle` command.

use std::process::ExitCode;

use clap::Parser;
use coracle::{Cluster, Config};
use coracle_program::Stop;

/// A miniature Kubernetes control plane. Start with `coracle up`.
#[derive(Parser)]
#[command(version)]
enum Command {
    /// Run a cluster in this process until Ctrl-C
    ///
    /// Once the cluster is ready, DIR/kubeconfig is written: point kubectl at it. Pods are scheduled and go through
    /// their life cycle on simulated nodes; no container is really run. Objects are kept in DIR across restarts.
    /// RUST_LOG=debug logs more.
    Up(Config),
}

fn main() -> ExitCode {
    let Command::Up(config) = Command::parse();
    coracle_program::main(async |stop| up(config, stop).await)
}

async fn up(config: Config, mut stop: Stop) -> anyhow::Result<()> {
    let mut cluster = tokio::select! {
        cluster = Cluster::start(config) => cluster?,
        () = stop.requested() => return Ok(()),
    };
    let kubeconfig = std::path::absolute(cluster.kubeconfig())?;
    tracing::info!("ready at {}; in another shell: export KUBECONFIG={kubeconfig:?}", cluster.url());
    let outcome = tokio::select! {
        error = cluster.failure() => Err(error),
        () = stop.requested() => Ok(()),
    };
    cluster.close().await;
    outcome
}
