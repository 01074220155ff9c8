//! The commands, a module each.

pub(crate) mod envtest;
pub(crate) mod fault;
pub(crate) mod journal;
pub(crate) mod object;
pub(crate) mod run;
pub(crate) mod snapshot;
pub(crate) mod up;

use std::path::PathBuf;
use std::process::ExitCode;

use coracle::Controls;

/// The cluster that a command acts on.
#[derive(Clone, Debug, clap::Args)]
#[command(about = None, long_about = None)]
pub(crate) struct Target {
    /// The cluster's kubeconfig
    #[arg(long, env = "KUBECONFIG", default_value = ".coracle/kubeconfig", value_name = "FILE", global = true)]
    kubeconfig: PathBuf,
}

impl Target {
    pub(crate) async fn controls(&self) -> coracle::Result<Controls> {
        Controls::connect(&self.kubeconfig).await
    }
}

/// Runs a command that acts on a cluster and then ends. Ctrl-C ends it early.
pub(crate) fn once(command: impl Future<Output = anyhow::Result<()>>) -> ExitCode {
    coracle_program::main(async |mut stop| {
        tokio::select! {
            outcome = command => outcome,
            () = stop.requested() => anyhow::bail!("interrupted"),
        }
    })
}
