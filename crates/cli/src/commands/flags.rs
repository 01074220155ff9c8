//! The flags and value parsers that several subcommands share.

use std::path::PathBuf;

use coracle::Controls;

/// The cluster that a command acts on.
#[derive(Clone, Debug, clap::Args)]
#[command(about = None, long_about = None)]
pub(super) struct ClusterFlags {
    /// The cluster's kubeconfig
    #[arg(long, env = "KUBECONFIG", default_value = ".coracle/kubeconfig", value_name = "FILE", global = true)]
    pub(super) kubeconfig: PathBuf,
}

impl ClusterFlags {
    pub(super) async fn controls(&self) -> coracle::Result<Controls> {
        Controls::connect(&self.kubeconfig).await
    }
}

/// Parses a flag's `KEY=VALUE`.
pub(super) fn parse_key_value(text: &str) -> Result<(String, String), &'static str> {
    text.split_once('=').map(|(key, value)| (key.to_owned(), value.to_owned())).ok_or("expected KEY=VALUE")
}
