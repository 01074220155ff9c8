//! Gives disk space back. sled reuses the free parts of its file but hardly ever shortens it, so once most of the data
//! has been deleted, the rest is copied to a new database.

use std::io;
use std::path::Path;

use coracle_store::{Mutation, Snapshot};

use crate::database::Database;
use crate::folder::Folder;

/// The objects must have shrunk to this fraction of their peak. So a copy costs less than the deletions before it.
const SHRINK_FACTOR: usize = 4;
/// A store that has never been larger than this is not worth copying.
const MIN_PEAK_BYTES: usize = 4 << 20;
const ENTRIES_PER_BATCH: usize = 512;

/// The size of all objects, now and at its peak since the last compaction.
pub(crate) struct Usage {
    bytes: usize,
    peak_bytes: usize,
}

impl Usage {
    pub(crate) fn of(snapshot: &Snapshot) -> Self {
        let records = snapshot.collections.iter().flat_map(|collection| &collection.records);
        let bytes = records.map(|record| record.body.len()).sum();
        Self { bytes, peak_bytes: bytes }
    }

    /// Counts a batch, and returns whether to compact after it.
    pub(crate) fn add(&mut self, batch: &[Mutation]) -> bool {
        for Mutation { transition, .. } in batch {
            self.bytes += transition.after().map_or(0, |after| after.body.len());
            self.bytes = self.bytes.saturating_sub(transition.before.as_ref().map_or(0, |before| before.body.len()));
        }
        self.peak_bytes = self.peak_bytes.max(self.bytes);
        let is_due = self.peak_bytes >= MIN_PEAK_BYTES && self.bytes < self.peak_bytes / SHRINK_FACTOR;
        if is_due {
            self.peak_bytes = self.bytes;
        }
        is_due
    }
}

/// Replaces the database with a copy, in one atomic step. If the copy fails, as on a full disk, the database stays.
pub(crate) fn compact(database: Database, folder: &Folder) -> io::Result<Database> {
    if let Err(error) = folder.create_copy_dir().and_then(|dir| copy(&database, &dir)) {
        tracing::warn!(%error, "cannot compact the data folder");
        folder.remove_copy_dir()?;
        return Ok(database);
    }
    // sled finds its files by path, so neither database may be open while their directories change places.
    drop(database);
    folder.exchange_with_copy()?;
    let database = Database::open(&folder.sled_dir()).map_err(io::Error::other)?;
    folder.restrict_and_sync_sled_files()?;
    folder.remove_copy_dir()?;
    Ok(database)
}

/// Writes every entry to a new database in `dir`, and checks that it has them all when it is opened again.
fn copy(database: &Database, dir: &Path) -> io::Result<()> {
    let open = || Database::open(dir).map_err(io::Error::other);
    let new = open()?;
    let mut batch = sled::Batch::default();
    for (count, entry) in (1_usize..).zip(database.tree.iter()) {
        let (key, value) = entry?;
        batch.insert(key, value);
        if count.is_multiple_of(ENTRIES_PER_BATCH) {
            new.write(std::mem::take(&mut batch))?;
        }
    }
    new.write(batch)?;
    drop(new);
    if open()?.tree.checksum()? == database.tree.checksum()? {
        Ok(())
    } else {
        Err(io::Error::other("the copy differs from the database"))
    }
}
