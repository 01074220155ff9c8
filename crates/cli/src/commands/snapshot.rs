//! `coracle snapshot`, which saves a cluster's objects as JSON.

use std::path::PathBuf;

use super::flags::ClusterFlags;
use super::output;

#[derive(clap::Args)]
pub(crate) struct SnapshotCommand {
    /// Where to write it [default: standard output]
    file: Option<PathBuf>,
    /// Has no effect: a snapshot is always JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    cluster: ClusterFlags,
}

impl SnapshotCommand {
    pub(crate) async fn run(self) -> anyhow::Result<()> {
        let snapshot = self.cluster.controls().await?.snapshot().await?;
        output::write_private(self.file.as_deref(), snapshot.as_str())
    }
}
