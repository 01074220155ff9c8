//! The back end of a new store, whose files a thread creates while the server prepares its first writes.
//!
//! Creating the files takes about ten syncs, which is as long as all the rest of a start. An empty store has nothing to
//! read, so only the first commit has to wait for them.

use std::io;
use std::path::Path;
use std::thread::{self, JoinHandle};

use coracle_store::{Backend, Mutation};

use crate::backend::SledBackend;
use crate::error::OpenError;
use crate::folder::Folder;

/// If the files cannot be created, the first commit fails with the reason. Dropping this waits for the thread, so that
/// the folder is unlocked afterwards.
pub(crate) struct NewBackend {
    creating: Option<JoinHandle<Result<SledBackend, OpenError>>>,
    created: Option<SledBackend>,
}

impl NewBackend {
    /// `dir` is the folder as the caller named it, for an error message.
    pub(crate) fn spawn(dir: &Path, folder: Folder) -> io::Result<Self> {
        let dir = dir.to_owned();
        let create = move || SledBackend::create(folder).map_err(|kind| OpenError::new(&dir, kind));
        Ok(Self { creating: Some(thread::Builder::new().name("store-create".into()).spawn(create)?), created: None })
    }
}

impl Backend for NewBackend {
    fn commit(&mut self, batch: &[Mutation]) -> io::Result<()> {
        if let Some(Ok(created)) = self.creating.take().map(JoinHandle::join) {
            self.created = Some(created.map_err(io::Error::other)?);
        }
        self.created.as_mut().ok_or_else(|| io::Error::other("the store's files were not created"))?.commit(batch)
    }
}

impl Drop for NewBackend {
    fn drop(&mut self) {
        let _ = self.creating.take().map(JoinHandle::join);
    }
}
