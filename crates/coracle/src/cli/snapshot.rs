//! `coracle snapshot` and `coracle restore`.

use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::Context;
use coracle::Snapshot;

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

#[derive(clap::Args)]
pub(crate) struct Restore {
    /// A snapshot, or what `kubectl get -o yaml` printed; - for standard input
    file: PathBuf,
    #[command(flatten)]
    target: Target,
}

impl Restore {
    pub(crate) async fn run(self) -> anyhow::Result<()> {
        let snapshot = if self.file.as_os_str() == "-" {
            // On a thread of its own, so that Ctrl-C still ends the command.
            let (sender, text) = tokio::sync::oneshot::channel();
            std::thread::spawn(move || sender.send(io::read_to_string(io::stdin())));
            Snapshot::new(text.await?.context("cannot read standard input")?)
        } else {
            Snapshot::read(&self.file)?
        };
        Ok(self.target.controls().await?.restore(&snapshot).await?)
    }
}
