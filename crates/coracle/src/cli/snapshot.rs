//! `coracle snapshot`.

use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::Context;

use super::Target;

#[derive(clap::Args)]
pub(crate) struct Take {
    /// Where to write it [default: standard output]
    file: Option<PathBuf>,
    /// Changes nothing: a snapshot is always JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    target: Target,
}

impl Take {
    pub(crate) async fn run(self) -> anyhow::Result<()> {
        let snapshot = self.target.controls().await?.snapshot().await?;
        match self.file.filter(|path| path.as_os_str() != "-") {
            Some(path) => {
                std::fs::write(&path, snapshot.as_str()).with_context(|| format!("cannot write {}", path.display()))
            }
            None => Ok(io::stdout().write_all(snapshot.as_str().as_bytes())?),
        }
    }
}
