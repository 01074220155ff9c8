//! An in-memory cluster that lasts as long as one command.

use std::path::{Path, PathBuf};

use anyhow::Context;
use coracle::{Controls, manifest};
use coracle_host::{Config, Host};
use tempfile::TempDir;

use crate::process::{ShutdownSignal, on_own_thread};

/// The default of `--dir`. It is what `--help` shows, and is replaced by a real folder at the start.
const DEFAULT_DIR: &str = "a temporary folder";

#[derive(clap::Args)]
#[command(mut_arg("port", |flag| flag.default_value("0")), mut_arg("memory", |flag| flag.hide(true)))]
#[command(mut_arg("dir", |flag| flag.default_value(DEFAULT_DIR).help("The folder for the kubeconfig")))]
pub(super) struct TemporaryCluster {
    /// Apply this file, folder or kustomization, or - for standard input, before the command starts; may be repeated
    #[arg(long, short = 'f', value_name = "PATH")]
    manifests: Vec<PathBuf>,
    #[command(flatten)]
    config: Config,
}

impl TemporaryCluster {
    pub(super) fn reads_standard_input(&self) -> bool {
        self.manifests.iter().any(|path| manifest::is_standard_input(path))
    }

    pub(super) async fn start(self, shutdown: &mut ShutdownSignal) -> anyhow::Result<(TempDir, Host)> {
        let Self { manifests, mut config } = self;
        let dir = tempfile::Builder::new().prefix("coracle-").tempdir().context("cannot make a temporary folder")?;
        config.apiserver.memory = true;
        if config.apiserver.dir == Path::new(DEFAULT_DIR) {
            config.apiserver.dir = dir.path().to_owned();
        }
        let start = async {
            let manifests = on_own_thread(move || manifest::read_all(&manifests)).await?;
            let host = crate::backends::start_host(config).await?;
            Controls::connect(host.kubeconfig()).await?.apply_manifests(manifests).await?;
            anyhow::Ok(host)
        };
        tokio::select! {
            host = start => Ok((dir, host?)),
            () = shutdown.requested() => anyhow::bail!("interrupted"),
        }
    }
}
