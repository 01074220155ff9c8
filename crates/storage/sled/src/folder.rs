//! The data folder itself: the paths in it, its lock, its permissions, and making its directory entries durable.

use std::fs::{self, DirBuilder, File, Permissions, TryLockError};
use std::io;
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::{Path, PathBuf};

use rustix::fs::{RenameFlags, renameat_with};

use crate::database::DATA_FILE;
use crate::error::OpenErrorKind;

const SLED_DIR: &str = "sled";
const SLED_COPY_DIR: &str = "sled.before";

/// A data folder that this process has locked.
pub(crate) struct Folder {
    path: PathBuf,
    /// The lock is on the directory itself. A lock file would be a change to a folder that may yet be refused.
    handle: File,
    /// How many directories were created for this folder, counting itself.
    created_dirs: usize,
}

impl Folder {
    /// Creates the folder and its parents if they are missing, and locks it.
    pub(crate) fn lock(path: &Path) -> Result<Self, OpenErrorKind> {
        let path = std::path::absolute(path)?;
        let created_dirs = path.ancestors().take_while(|ancestor| !ancestor.exists()).count();
        create_private_dir(&path)?;
        let handle = File::open(&path)?;
        match handle.try_lock() {
            Ok(()) => Ok(Self { path, handle, created_dirs }),
            Err(TryLockError::WouldBlock) => Err(OpenErrorKind::InUse),
            Err(TryLockError::Error(cause)) => Err(cause.into()),
        }
    }

    pub(crate) fn stamp_path(&self) -> PathBuf {
        self.path.join("stamp")
    }

    pub(crate) fn wal_path(&self) -> PathBuf {
        self.path.join("journal")
    }

    pub(crate) fn sled_dir(&self) -> PathBuf {
        self.path.join(SLED_DIR)
    }

    fn copy_dir(&self) -> PathBuf {
        self.path.join(SLED_COPY_DIR)
    }

    /// Makes the folder's own entries durable.
    pub(crate) fn sync(&self) -> io::Result<()> {
        self.handle.sync_all()
    }

    /// Syncs the parent of each directory that [`Self::lock`] created. Only then does a new directory survive a power cut.
    pub(crate) fn sync_new_parents(&self) -> io::Result<()> {
        self.path.ancestors().skip(1).take(self.created_dirs).try_for_each(sync_path)
    }

    /// Replaces sled's directory, if there is one, with an empty one.
    pub(crate) fn recreate_sled_dir(&self) -> io::Result<()> {
        remove_dir_if_exists(&self.sled_dir())?;
        create_private_dir(&self.sled_dir())
    }

    /// Restricts sled's files to their owner, and syncs its configuration and its directory. sled does neither.
    /// Calling this once is enough, because sled creates files only while it opens.
    pub(crate) fn restrict_and_sync_sled_files(&self) -> io::Result<()> {
        for entry in fs::read_dir(self.sled_dir())? {
            let entry = entry?;
            let mode = if entry.file_type()?.is_dir() { 0o700 } else { 0o600 };
            fs::set_permissions(entry.path(), Permissions::from_mode(mode))?;
        }
        sync_path(&self.sled_dir().join("conf"))?;
        sync_path(&self.sled_dir())
    }

    /// Calls `open`, and puts sled's files back as they were if it fails. While sled opens, it overwrites whatever it
    /// cannot read, which would destroy what could still be rescued from a damaged folder.
    pub(crate) fn with_rollback<T>(&self, open: impl FnOnce() -> Result<T, OpenErrorKind>) -> Result<T, OpenErrorKind> {
        if !self.sled_dir().join(DATA_FILE).try_exists()? {
            return Err(OpenErrorKind::Damaged("sled/db is missing".into()));
        }
        let copy = self.copy_dir();
        self.remove_copy_dir()?;
        if let Err(error) = copy_dir(&self.sled_dir(), &copy) {
            tracing::warn!(%error, "opening the data folder without a safety copy");
            self.remove_copy_dir()?;
            return open();
        }
        let opened = open();
        if opened.is_err()
            && let Err(error) = self.exchange_with_copy()
        {
            tracing::error!(%error, copy = %copy.display(), "could not put sled's files back; move this copy to safety");
            return opened;
        }
        self.remove_copy_dir()?;
        opened
    }

    /// Returns an empty directory for a copy of the database. The next start removes one that a crash has left.
    pub(crate) fn create_copy_dir(&self) -> io::Result<PathBuf> {
        self.remove_copy_dir()?;
        create_private_dir(&self.copy_dir())?;
        Ok(self.copy_dir())
    }

    pub(crate) fn remove_copy_dir(&self) -> io::Result<()> {
        remove_dir_if_exists(&self.copy_dir())
    }

    /// Makes the copy durable, and exchanges it with sled's directory in one atomic step.
    pub(crate) fn exchange_with_copy(&self) -> io::Result<()> {
        fs::read_dir(self.copy_dir())?.try_for_each(|entry| sync_path(&entry?.path()))?;
        sync_path(&self.copy_dir())?;
        renameat_with(&self.handle, SLED_COPY_DIR, &self.handle, SLED_DIR, RenameFlags::EXCHANGE)?;
        self.sync()
    }
}

impl Drop for Folder {
    /// Unlocks explicitly. Closing the handle would not release the lock while a child process that is being spawned
    /// still shares the descriptor.
    fn drop(&mut self) {
        let _ = self.handle.unlock();
    }
}

fn create_private_dir(path: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(path)
}

fn sync_path(path: &Path) -> io::Result<()> {
    File::open(path)?.sync_all()
}

fn remove_dir_if_exists(path: &Path) -> io::Result<()> {
    if path.try_exists()? { fs::remove_dir_all(path) } else { Ok(()) }
}

fn copy_dir(from: &Path, to: &Path) -> io::Result<()> {
    create_private_dir(to)?;
    fs::read_dir(from)?.try_for_each(|entry| {
        let entry = entry?;
        let target = to.join(entry.file_name());
        if entry.file_type()?.is_dir() {
            copy_dir(&entry.path(), &target)
        } else {
            fs::copy(entry.path(), target).map(drop)
        }
    })
}
