//! The reasons for which a data folder cannot be opened.

use std::io;
use std::path::{Path, PathBuf};

/// A data folder that cannot be opened, and the reason.
#[derive(Debug, thiserror::Error)]
#[error("the data folder {} {kind}", .dir.display())]
pub struct OpenError {
    /// The folder, as the caller named it.
    pub dir: PathBuf,
    /// What is wrong with it.
    pub kind: OpenErrorKind,
}

impl OpenError {
    pub(crate) fn new(dir: &Path, kind: OpenErrorKind) -> Self {
        Self { dir: dir.into(), kind }
    }
}

/// What is wrong with a data folder. Each message completes the sentence "the data folder X ...".
#[derive(Debug, thiserror::Error)]
pub enum OpenErrorKind {
    /// Another process holds the folder's lock.
    #[error("is in use by another process")]
    InUse,
    /// A development build from before the first release wrote the folder.
    #[error("has format {0}, which was never released and is not supported; move it away to start a new cluster")]
    UnreleasedFormat(u32),
    /// A later release wrote the folder.
    #[error("has format {0}, which needs a newer Coracle")]
    NewerFormat(u32),
    /// A file is missing or unreadable, or acknowledged writes have been lost.
    #[error("is damaged: {0}")]
    Damaged(String),
    /// The operating system reported an error.
    #[error("cannot be opened: {0}")]
    Io(#[from] io::Error),
}

impl From<sled::Error> for OpenErrorKind {
    /// sled also reports contents that it cannot parse as I/O errors, but those have no OS error code.
    fn from(error: sled::Error) -> Self {
        match error {
            sled::Error::Io(cause) if cause.raw_os_error().is_some() => Self::Io(cause),
            other => Self::Damaged(format!("sled cannot read it: {other}")),
        }
    }
}
