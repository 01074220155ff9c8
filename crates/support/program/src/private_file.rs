//! Files and folders that only their owner can read.

use std::fs::{DirBuilder, File};
use std::io::{self, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::Path;

use anyhow::Context;

/// Whether a file must survive a power cut.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Sync {
    Yes,
    No,
}

pub fn create_private_dir(dir: &Path) -> anyhow::Result<()> {
    let made = DirBuilder::new().recursive(true).mode(0o700).create(dir);
    made.with_context(|| format!("cannot make the folder {}", dir.display()))
}

/// Replaces a file in one step, with one that only its owner can read.
pub fn write_private(path: &Path, contents: &[u8], sync: Sync) -> anyhow::Result<()> {
    let write = || -> io::Result<()> {
        let dir = path.with_file_name(".");
        let mut file = tempfile::NamedTempFile::new_in(&dir)?;
        file.write_all(contents)?;
        if sync == Sync::Yes {
            file.as_file().sync_all()?;
        }
        file.persist(path)?;
        if sync == Sync::Yes { File::open(dir)?.sync_all() } else { Ok(()) }
    };
    write().with_context(|| format!("cannot write {}", path.display()))
}
