//! The sled database, wrapped so that a write is really durable and a panic in sled becomes an error.

use std::fs::File;
use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;

use crate::error::OpenErrorKind;

/// The file in a database's directory in which sled keeps all data.
pub(crate) const DATA_FILE: &str = "db";
/// Reads never reach sled, so its cache needs room only for the pages that are being written.
const CACHE_BYTES: u64 = 4 << 20;
/// sled's flusher reclaims at most one mostly unused segment each time it runs. At the default of twice a second it
/// falls behind the writes, and the file keeps growing.
const FLUSH_INTERVAL_MILLIS: u64 = 100;

/// The fields are dropped in order. The tree must be first, because dropping the file waits for sled to close.
pub(crate) struct Database {
    pub(crate) tree: sled::Db,
    data_file: DataFile,
}

impl Database {
    pub(crate) fn open(dir: &Path) -> Result<Self, OpenErrorKind> {
        let config =
            sled::Config::new().path(dir).cache_capacity(CACHE_BYTES).flush_every_ms(Some(FLUSH_INTERVAL_MILLIS));
        let opened = catch_unwind(AssertUnwindSafe(|| config.open()));
        let tree = opened.map_err(|_| OpenErrorKind::Damaged("sled cannot recover its log".into()))??;
        Ok(Self { tree, data_file: DataFile(File::open(dir.join(DATA_FILE))?) })
    }

    /// Stores all of the batch or none of it, and makes it durable.
    pub(crate) fn write(&self, batch: sled::Batch) -> io::Result<()> {
        let written = catch_unwind(AssertUnwindSafe(|| {
            self.tree.apply_batch(batch)?;
            self.sync()
        }));
        written.unwrap_or_else(|_| Err(io::Error::other("sled panicked")))
    }

    /// Makes every write so far durable. sled's flush is not enough: on Linux it calls `sync_file_range`, which
    /// neither writes the file's metadata nor flushes the disk's cache, so a power cut could undo it.
    pub(crate) fn sync(&self) -> io::Result<()> {
        self.tree.flush()?;
        self.data_file.0.sync_data()
    }
}

/// A second handle on the [`DATA_FILE`].
struct DataFile(File);

impl Drop for DataFile {
    /// Waits for sled to release its lock on the file. Its threads hold the lock for a moment after the tree is
    /// dropped, and opening the folder again during that moment would fail.
    fn drop(&mut self) {
        let _ = self.0.lock().and_then(|()| self.0.unlock());
    }
}
