//! A server's `--dir`: the lock on it, and keeping its keys out of git.

use std::fs::{File, TryLockError};
use std::path::Path;

use anyhow::{Context, bail};
use coracle_private_files::{create_private_dir, git_ignore_in, git_work_tree};

use crate::config::Config;
use crate::credentials;

pub(crate) const DATA: &str = "data";
/// The last is a file that a kill left half written.
const PRIVATE_ENTRIES: [&str; 6] =
    [credentials::FILE, DATA, "data.restoring", "kubeconfig", "*.kubeconfig", ".tmp??????"];

pub(crate) fn hide_from_git(dir: &Path) -> anyhow::Result<()> {
    git_ignore_in(dir, &PRIVATE_ENTRIES)
}

/// Keeps the servers of other clusters out of the folder, where they would replace this one's kubeconfigs.
pub(crate) struct FolderLock(File);

impl FolderLock {
    /// Makes the folder if it is missing. Servers on etcd may share one, since they serve the same cluster.
    pub(crate) fn take(config: &Config, is_on_etcd: bool) -> anyhow::Result<Self> {
        let dir = &config.dir;
        create_private_dir(dir)?;
        let data = dir.join(DATA);
        let in_use = if data.is_dir() { &data } else { dir };
        let try_lock = |path: &Path| {
            let file = File::open(path).with_context(|| format!("cannot open {}", path.display()))?;
            match if is_on_etcd { file.try_lock_shared() } else { file.try_lock() } {
                Ok(()) => Ok(Self(file)),
                Err(TryLockError::WouldBlock) => {
                    bail!("{} is in use by another server; choose another folder with --dir", in_use.display())
                }
                Err(TryLockError::Error(cause)) => {
                    Err(cause).with_context(|| format!("cannot lock {}", path.display()))
                }
            }
        };
        let lock = try_lock(dir)?;
        // A server of an older release locks only its data.
        if data.is_dir() {
            try_lock(&data)?;
        }
        // The token of a cluster in memory ends with its process, so a repository that is made later does not matter.
        if !config.memory || git_work_tree(dir).is_some() {
            hide_from_git(dir)?;
        }
        Ok(lock)
    }
}

impl Drop for FolderLock {
    /// Closing would not be enough while a child that is being spawned shares the descriptor.
    fn drop(&mut self) {
        let _ = self.0.unlock();
    }
}
