//! Locks the server's `--dir`, and keeps the secrets in it out of git.

use std::fs::{File, TryLockError};
use std::path::Path;

use anyhow::{Context, bail};
use coracle_private_files::{create_private_dir, git_ignore_in, git_work_tree};

use crate::config::Config;
use crate::credentials;

/// The name of the subfolder that holds the stored objects.
pub(crate) const DATA: &str = "data";
/// The entries that git must ignore. The last pattern matches a temporary file that a killed process left behind.
const PRIVATE_ENTRIES: [&str; 6] =
    [credentials::FILE, DATA, "data.restoring", "kubeconfig", "*.kubeconfig", ".tmp??????"];

/// Makes git ignore the credentials, data and kubeconfigs in `dir`.
pub(crate) fn hide_from_git(dir: &Path) -> anyhow::Result<()> {
    git_ignore_in(dir, &PRIVATE_ENTRIES)
}

/// A file lock on the folder. Without it, the server of another cluster could overwrite this one's kubeconfigs.
pub(crate) struct FolderLock(File);

impl FolderLock {
    /// Locks the folder, and creates it if it is missing. Servers on etcd take a shared lock, because they serve the
    /// same cluster.
    pub(crate) fn acquire(config: &Config, is_on_etcd: bool) -> anyhow::Result<Self> {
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
        // A server from an older release locks only the data subfolder, so check that lock too.
        if data.is_dir() {
            try_lock(&data)?;
        }
        // The tokens of an in-memory cluster become invalid when its process exits. They need hiding only from a git
        // repository that already exists.
        if !config.memory || git_work_tree(dir).is_some() {
            hide_from_git(dir)?;
        }
        Ok(lock)
    }
}

impl Drop for FolderLock {
    /// Unlocks explicitly. Closing the file would not release the lock while a child process that is being spawned
    /// shares the descriptor.
    fn drop(&mut self) {
        let _ = self.0.unlock();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_folder_whose_data_an_older_release_has_locked_is_refused() {
        let dir = tempfile::tempdir().unwrap();
        let config = Config { dir: dir.path().to_owned(), ..Config::ephemeral() };
        create_private_dir(&dir.path().join(DATA)).unwrap();
        let older_server = File::open(dir.path().join(DATA)).unwrap();
        older_server.try_lock().unwrap();
        let error = FolderLock::acquire(&config, false).err().unwrap();
        assert!(error.to_string().contains("is in use by another server"), "{error}");
        older_server.unlock().unwrap();
        assert!(FolderLock::acquire(&config, false).is_ok());
    }
}
