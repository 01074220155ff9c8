//! Choosing what a test's cluster has.

use std::path::{Path, PathBuf};

use anyhow::Context;
use clap::Parser;

use super::{Cluster, Thread};
use crate::{Error, Result, Snapshot};
use coracle_host::Config;

/// The description of a [`Cluster`].
#[derive(Clone, Debug, Default)]
#[must_use = "nothing runs until `start` is awaited"]
pub struct Builder {
    flags: Vec<String>,
    manifests: Vec<PathBuf>,
    snapshots: Vec<Snapshot>,
}

#[derive(Parser)]
#[command(no_binary_name = true, args_override_self = true, disable_help_flag = true)]
struct Flags {
    #[command(flatten)]
    config: Config,
}

impl Builder {
    /// How many simulated nodes to run: `node01`, `node02` and so on. The default is three.
    pub fn nodes(self, count: u16) -> Self {
        self.flag(format!("--nodes={count}"))
    }

    /// Runs the API server alone, as envtest does: no controllers, no nodes, no service-account admission.
    pub fn api_only(self) -> Self {
        self.flag("--api-only")
    }

    /// Adds a file or a folder to [apply](crate::Controls::apply) at the start. Definitions in any of them go first.
    pub fn manifests(mut self, path: impl AsRef<Path>) -> Self {
        self.manifests.push(path.as_ref().to_owned());
        self
    }

    /// Adds one flag of `coracle up`, such as `--event-ttl=5m`. A later flag overrides an earlier one.
    ///
    /// `--runtime=docker` and `--machine-inventory-docker` need this crate's `docker` feature.
    pub fn flag(mut self, flag: impl Into<String>) -> Self {
        self.flags.push(flag.into());
        self
    }

    /// [Restores](crate::Controls::restore) a snapshot as the cluster starts, before any manifests.
    pub fn snapshot(mut self, snapshot: Snapshot) -> Self {
        self.snapshots.push(snapshot);
        self
    }

    /// Starts the cluster, and returns once it is ready.
    pub async fn start(self) -> Result<Cluster> {
        let dir = tempfile::Builder::new().prefix("coracle-").tempdir().context("cannot make a temporary folder")?;
        let own = ["--memory".as_ref(), "--port=0".as_ref(), "--dir".as_ref(), dir.path().as_os_str()];
        let flags = Flags::try_parse_from(own.into_iter().chain(self.flags.iter().map(AsRef::as_ref)));
        let (thread, started) = Thread::start(flags.map_err(bad_flag)?.config).await?;
        for snapshot in &self.snapshots {
            started.controls.restore(snapshot).await?;
        }
        let cluster = Cluster { started, _thread: thread, dir };
        cluster.apply_paths(&self.manifests).await?;
        Ok(cluster)
    }
}

/// Leaves out the usage, which describes a command line that the caller does not have.
fn bad_flag(error: clap::Error) -> Error {
    let text = error.to_string();
    let cause = text.split("\n\nUsage:").next().unwrap_or_default();
    Error::new(cause.trim_start_matches("error: ").trim_end())
}
