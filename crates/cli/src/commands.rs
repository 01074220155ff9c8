//! The commands, a module each.

pub(crate) mod backup;
pub(crate) mod envtest;
pub(crate) mod fault;
pub(crate) mod hold;
pub(crate) mod journal;
pub(crate) mod node;
pub(crate) mod object;
pub(crate) mod pod;
mod private_output;
pub(crate) mod restore;
pub(crate) mod run;
pub(crate) mod snapshot;
mod throwaway;
pub(crate) mod time;
pub(crate) mod up;
pub(crate) mod verify;

use std::io::Write;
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

/// Reads a flag's `KEY=VALUE`.
fn pair(text: &str) -> Result<(String, String), &'static str> {
    text.split_once('=').map(|(key, value)| (key.to_owned(), value.to_owned())).ok_or("expected KEY=VALUE")
}

/// Prints lines, with their control characters escaped. Unlike `println!`, it does not panic when the reader has gone.
fn print(line: impl std::fmt::Display) -> anyhow::Result<()> {
    Ok(writeln!(std::io::stdout(), "{}", coracle_escape::escape_lines(line))?)
}

/// Runs a command that acts on a cluster and then ends. Ctrl-C ends it early.
pub(crate) fn once(command: impl Future<Output = anyhow::Result<()>>) -> ExitCode {
    crate::process::run(async |mut shutdown| {
        tokio::select! {
            outcome = command => outcome,
            () = shutdown.requested() => anyhow::bail!("interrupted"),
        }
    })
}
