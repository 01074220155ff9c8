//! Handles files that hold keys or Secrets.
//!
//! [`create_private_dir`] and [`write_private`] make folders and files that only their owner can read. [`git_ignore_in`]
//! and [`git_exclude`] keep them out of `git add`. This crate does not know what the files contain.
//!
//! This crate is internal: see `docs/stability.md`.
#![doc(hidden)]

mod git;

use std::fs::{DirBuilder, File};
use std::io::{self, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::Path;

use anyhow::Context;

pub use crate::git::{GITIGNORE, git_exclude, git_ignore_in, git_work_tree};

/// Whether a file must survive a power cut.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Fsync {
    /// Flush the file and its folder to disk before returning.
    Yes,
    /// Leave flushing to the operating system.
    No,
}

/// Creates a folder and its missing parents, accessible only to their owner.
pub fn create_private_dir(dir: &Path) -> anyhow::Result<()> {
    let created = DirBuilder::new().recursive(true).mode(0o700).create(dir);
    created.with_context(|| format!("cannot make the folder {}", dir.display()))
}

/// Replaces a file atomically with one that only its owner can read.
pub fn write_private(path: &Path, contents: &[u8], fsync: Fsync) -> anyhow::Result<()> {
    let write = || -> io::Result<()> {
        let dir = path.with_file_name(".");
        let mut file = tempfile::NamedTempFile::new_in(&dir)?;
        file.write_all(contents)?;
        if fsync == Fsync::Yes {
            file.as_file().sync_all()?;
        }
        file.persist(path)?;
        if fsync == Fsync::Yes { File::open(dir)?.sync_all() } else { Ok(()) }
    };
    write().with_context(|| format!("cannot write {}", path.display()))
}
