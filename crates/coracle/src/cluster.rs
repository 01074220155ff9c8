//! A cluster that belongs to one test.

mod backends;
mod builder;
#[cfg(feature = "kube")]
mod kube_client;
mod thread;

use std::fmt;
use std::ops::Deref;
use std::path::{Path, PathBuf};

use tempfile::TempDir;

pub use self::builder::Builder;
use self::thread::{Started, Thread};
use crate::{Controls, Error, Result};
use coracle_host::write_kubeconfig;

/// An isolated, in-memory cluster on a loopback port, run by one thread of its own.
///
/// It has every method of [`Controls`]. Dropping it frees its port, thread, folder and memory.
///
/// # Panics
/// When it is dropped, if [`verify`](Controls::verify) would fail: a test with a mistyped fault must not pass.
#[must_use = "the cluster stops when this is dropped"]
pub struct Cluster {
    started: Started,
    _thread: Thread,
    dir: TempDir,
}

impl Cluster {
    /// Starts a cluster with three simulated nodes, and returns once a pod would run on it.
    pub async fn start() -> Result<Self> {
        Self::builder().start().await
    }

    /// Describes a cluster other than the default.
    pub fn builder() -> Builder {
        Builder::default()
    }

    /// The path of a kubeconfig for the user `admin`.
    pub fn kubeconfig(&self) -> &Path {
        &self.started.kubeconfig
    }

    /// Writes a kubeconfig for an administrator named `user`, by which faults and the journal can pick a client out.
    pub fn kubeconfig_as(&self, user: &str) -> Result<PathBuf> {
        Ok(write_kubeconfig(self.dir.path(), &(self.started.admins)(user))?)
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        if let Err(error) = Error::check_mistakes(&(self.started.mistakes)())
            && !std::thread::panicking()
        {
            let wait = self.last_failed_wait.lock().take().map(|wait| format!("\n\nBefore that, a wait {wait}"));
            panic!("{error}{}", wait.unwrap_or_default());
        }
    }
}

impl Deref for Cluster {
    type Target = Controls;

    fn deref(&self) -> &Controls {
        &self.started.controls
    }
}

impl fmt::Debug for Cluster {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_struct("Cluster").field("kubeconfig", &self.kubeconfig()).finish_non_exhaustive()
    }
}
