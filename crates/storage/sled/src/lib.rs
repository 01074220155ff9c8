//! The store's back end for one server, which keeps objects in a data folder. Internal: see `docs/stability.md`.
//!
//! A program hands [`Sled`] to the API server as its [`LocalStorage`]. Each commit is appended to a write-ahead log
//! (WAL), and a background thread moves the WAL's commits into a sled database in large batches. The folder is read
//! only once, at start-up.
//!
//! This crate must not know Kubernetes' kinds, the API server or any other back end. `docs/storage.md` describes the
//! files, and lists what sled does not guarantee and how this crate makes up for it.
#![doc(hidden)]

mod backend;
mod checkpointer;
mod compaction;
mod compression;
mod database;
mod error;
mod folder;
mod layout;
mod load;
mod memtable;
mod new_backend;
mod scan;
mod stamp;
mod tree_state;
mod wal;

use std::path::Path;

use coracle_store::{Backend, Config, Dump, LocalStorage, Snapshot, Store, SummariseFn, Summary};

use self::backend::SledBackend;
pub use self::error::{OpenError, OpenErrorKind};
use self::folder::Folder;
use self::new_backend::NewBackend;
use self::stamp::Stamp;

/// How many objects a restore writes in each commit.
const RESTORE_BATCH_OBJECTS: usize = 256;

/// The sled back end. Each of its errors is an [`OpenError`].
#[derive(Clone, Copy, Debug)]
pub struct Sled;

impl LocalStorage for Sled {
    fn open(&self, dir: &Path, config: Config, summarise: &SummariseFn<'_>) -> anyhow::Result<Store> {
        let (backend, snapshot) = open_backend(dir, summarise).map_err(|kind| OpenError::new(dir, kind))?;
        let store = Store::with_backend(backend, snapshot, config);
        Ok(store.map_err(|cause| OpenError::new(dir, cause.into()))?)
    }

    fn restore(&self, dir: &Path, dump: Dump) -> anyhow::Result<()> {
        let opened = open_backend(dir, &|_, _| Summary::default());
        let (mut backend, _) = opened.map_err(|kind| OpenError::new(dir, kind))?;
        let written = dump.into_mutations().chunks(RESTORE_BATCH_OBJECTS).try_for_each(|batch| backend.commit(batch));
        Ok(written.map_err(|cause| OpenError::new(dir, cause.into()))?)
    }
}

/// Locks the folder, and then loads the store in it or starts to create an empty one.
fn open_backend(dir: &Path, summarise: &SummariseFn<'_>) -> Result<(Box<dyn Backend>, Snapshot), OpenErrorKind> {
    let folder = Folder::lock(dir)?;
    let Some(stamp) = Stamp::read(&folder)? else {
        return Ok((Box::new(NewBackend::spawn(dir, folder)?), Snapshot::EMPTY));
    };
    let (backend, snapshot) = SledBackend::recover(folder, stamp, summarise)?;
    Ok((Box::new(backend), snapshot))
}
