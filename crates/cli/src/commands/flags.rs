//! The flags and value parsers that several subcommands share.

use std::path::PathBuf;

use coracle::Controls;
use coracle_kubeconfig::Kubeconfig;

/// The cluster that a command acts on.
#[derive(Clone, Debug, clap::Args)]
#[command(about = None, long_about = None)]
pub(super) struct ClusterFlags {
    /// The cluster's kubeconfig [default: the files of KUBECONFIG, .coracle/kubeconfig or ~/.kube/config]
    #[arg(long, value_name = "FILE", global = true)]
    kubeconfig: Option<PathBuf>,
    /// The kubeconfig's context [default: its current one]
    #[arg(long, value_name = "NAME", global = true)]
    context: Option<String>,
}

impl ClusterFlags {
    pub(super) async fn controls(&self) -> coracle::Result<Controls> {
        Controls::connect_with(self.kubeconfig.as_deref(), self.context.as_deref()).await
    }

    pub(super) fn kubeconfig(&self) -> anyhow::Result<Kubeconfig> {
        Kubeconfig::find(self.kubeconfig.as_deref(), self.context.as_deref())
    }
}

/// Parses a flag's `KEY=VALUE`.
pub(super) fn parse_key_value(text: &str) -> Result<(String, String), &'static str> {
    text.split_once('=').map(|(key, value)| (key.to_owned(), value.to_owned())).ok_or("expected KEY=VALUE")
}
