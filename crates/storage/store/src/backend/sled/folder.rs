//! The data folder: its lock, its permissions, and the durability of its names.

use std::fs::{self, DirBuilder, File, Permissions, TryLockError};
use std::io;
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::{Path, PathBuf};

use rustix::fs::{RenameFlags, renameat_with};

use crate::Problem;

const SLED: &str = "sled";
const SLED_COPY: &str = "sled.before";

pub(super) struct Folder {
    path: PathBuf,
    /// The folder itself bears the lock, so that taking it writes nothing.
    handle: File,
}

impl Folder {
    pub(super) fn lock(path: &Path) -> Result<Self, Problem> {
        let path = std::path::absolute(path)?;
        let missing = path.ancestors().take_while(|ancestor| !ancestor.exists()).count();
        create_private(&path)?;
        path.ancestors().skip(1).take(missing).try_for_each(sync)?;
        let handle = File::open(&path)?;
        match handle.try_lock() {
            Ok(()) => Ok(Self { path, handle }),
            Err(TryLockError::WouldBlock) => Err(Problem::InUse),
            Err(TryLockError::Error(cause)) => Err(cause.into()),
        }
    }

    pub(super) fn stamp(&self) -> PathBuf {
        self.path.join("stamp")
    }

    pub(super) fn journal(&self) -> PathBuf {
        self.path.join("journal")
    }

    pub(super) fn sled(&self) -> PathBuf {
        self.path.join(SLED)
    }

    pub(super) fn log(&self) -> PathBuf {
        self.sled().join("db")
    }

    pub(super) fn sync(&self) -> io::Result<()> {
        self.handle.sync_all()
    }

    pub(super) fn empty_sled(&self) -> io::Result<()> {
        remove(&self.sled())?;
        create_private(&self.sled())
    }

    /// Makes what sled created while opening private, and durable within its own folder. It creates nothing later.
    pub(super) fn settle(&self) -> io::Result<()> {
        for entry in fs::read_dir(self.sled())? {
            let entry = entry?;
            let mode = if entry.file_type()?.is_dir() { 0o700 } else { 0o600 };
            fs::set_permissions(entry.path(), Permissions::from_mode(mode))?;
        }
        sync(&self.sled().join("conf"))?;
        sync(&self.sled())
    }

    /// sled overwrites whatever it cannot read as it opens, so a copy stands by until the contents have been checked.
    pub(super) fn restoring_on_failure<T>(&self, open: impl FnOnce() -> Result<T, Problem>) -> Result<T, Problem> {
        if !self.log().try_exists()? {
            return Err(Problem::Damaged("sled/db is missing".into()));
        }
        let copy = self.path.join(SLED_COPY);
        remove(&copy)?;
        if let Err(error) = copy_tree(&self.sled(), &copy) {
            tracing::warn!(%error, "opening the data folder without a safety copy");
            remove(&copy)?;
            return open();
        }
        let opened = open();
        if opened.is_err()
            && let Err(error) = self.swap_in(&copy)
        {
            tracing::error!(%error, copy = %copy.display(), "could not put sled's files back; move this copy to safety");
            return opened;
        }
        remove(&copy)?;
        opened
    }

    fn swap_in(&self, copy: &Path) -> io::Result<()> {
        fs::read_dir(copy)?.try_for_each(|entry| sync(&entry?.path()))?;
        sync(copy)?;
        renameat_with(&self.handle, SLED_COPY, &self.handle, SLED, RenameFlags::EXCHANGE)?;
        self.sync()
    }
}

impl Drop for Folder {
    /// Closing would not be enough while a child that is being spawned shares the descriptor.
    fn drop(&mut self) {
        let _ = self.handle.unlock();
    }
}

fn create_private(path: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(path)
}

fn sync(path: &Path) -> io::Result<()> {
    File::open(path)?.sync_all()
}

fn remove(path: &Path) -> io::Result<()> {
    if path.try_exists()? { fs::remove_dir_all(path) } else { Ok(()) }
}

fn copy_tree(from: &Path, to: &Path) -> io::Result<()> {
    create_private(to)?;
    fs::read_dir(from)?.try_for_each(|entry| {
        let entry = entry?;
        let target = to.join(entry.file_name());
        if entry.file_type()?.is_dir() {
            copy_tree(&entry.path(), &target)
        } else {
            fs::copy(entry.path(), target).map(drop)
        }
    })
}
