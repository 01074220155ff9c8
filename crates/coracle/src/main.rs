//! The `coracle` command.

mod cli;

use std::process::ExitCode;

use clap::Parser;
use coracle::host::Config;

/// A miniature Kubernetes control plane. Start with `coracle up`.
#[derive(Parser)]
#[command(version)]
enum Command {
    /// Run a cluster in this process until Ctrl-C
    ///
    /// Once the cluster is ready, DIR/kubeconfig is written: point kubectl at it. Pods are scheduled and go through
    /// their life cycle on simulated nodes; no container is really run. Objects are kept in DIR across restarts.
    /// RUST_LOG=debug logs more.
    Up(Box<Config>),
}

fn main() -> ExitCode {
    match Command::parse() {
        Command::Up(config) => coracle_program::main(async |stop| cli::up::run(*config, stop).await),
    }
}
