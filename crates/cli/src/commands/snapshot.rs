//! `coracle snapshot`, which saves a cluster's objects as JSON.

use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::Context;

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
        let path = self.file.as_deref().filter(|path| path.as_os_str() != "-");
        let name = path.map_or("standard output".into(), Path::to_string_lossy);
        let text = coracle_escape::escape_lines(snapshot.as_str());
        let written = output::open_private(path).and_then(|mut file| file.write_all(text.as_bytes()));
        written.with_context(|| format!("cannot write {name}"))
    }
}
