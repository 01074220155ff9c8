//! An open data folder: creating it, recovering it at start-up, and committing to it.

use std::io;
use std::sync::Arc;

use coracle_store::{Backend, Mutation, Snapshot, SummariseFn};

use crate::checkpointer::Checkpointer;
use crate::compaction::Usage;
use crate::database::Database;
use crate::error::OpenErrorKind;
use crate::folder::Folder;
use crate::load::load;
use crate::memtable::Memtable;
use crate::stamp::Stamp;
use crate::tree_state::TreeState;
use crate::wal::Wal;

/// The fields are dropped in order. The folder must be last, so that its lock is held until sled has closed.
pub(crate) struct SledBackend {
    checkpointer: Checkpointer,
    wal: Wal,
    /// The changes in the WAL's active half.
    memtable: Memtable,
    tree_state: TreeState,
    stamp: Stamp,
    usage: Usage,
    _folder: Arc<Folder>,
}

impl SledBackend {
    /// Creates an empty store in a folder that has none.
    ///
    /// The stamp marks the store as unfinished until the last step. If this is interrupted, the next start therefore
    /// creates the store again instead of reporting damage.
    pub(crate) fn create(folder: Folder) -> Result<Self, OpenErrorKind> {
        folder.sync_new_parents()?;
        let stamp = Stamp::create(&folder)?;
        folder.recreate_sled_dir()?;
        let database = Database::open(&folder.sled_dir())?;
        let mut tree_state = TreeState::new();
        // An empty batch is encoded as just the head entry.
        let mut memtable = Memtable::default();
        memtable.add(tree_state.encode(&[]));
        database.write(memtable.take_batch().unwrap_or_default())?;
        Self::start(folder, stamp, database, tree_state, Usage::of(&Snapshot::EMPTY))
    }

    /// Loads the store that `stamp` belongs to.
    pub(crate) fn recover(
        folder: Folder,
        stamp: Stamp,
        summarise: &SummariseFn<'_>,
    ) -> Result<(Self, Snapshot), OpenErrorKind> {
        let open_and_load =
            || load(Database::open(&folder.sled_dir())?, folder.wal_path(), stamp.acknowledged, summarise);
        let (database, tree_state, snapshot) = folder.with_rollback(open_and_load)?;
        // Readers are about to see what was loaded, which may include commits that were replayed from the WAL or that
        // a killed process never synced. They must be durable before the WAL is emptied.
        database.sync()?;
        Ok((Self::start(folder, stamp, database, tree_state, Usage::of(&snapshot))?, snapshot))
    }

    /// Starts an empty WAL. Everything in `database` must be durable.
    fn start(
        folder: Folder,
        mut stamp: Stamp,
        database: Database,
        tree_state: TreeState,
        usage: Usage,
    ) -> Result<Self, OpenErrorKind> {
        folder.restrict_and_sync_sled_files()?;
        let wal = Wal::create(&folder.wal_path(), &tree_state.head())?;
        folder.sync()?;
        stamp.advance(tree_state.revision)?;
        stamp.sync()?;
        let folder = Arc::new(folder);
        let checkpointer = Checkpointer::spawn(database, folder.clone())?;
        Ok(Self { checkpointer, wal, memtable: Memtable::default(), tree_state, stamp, usage, _folder: folder })
    }
}

impl Backend for SledBackend {
    fn commit(&mut self, batch: &[Mutation]) -> io::Result<()> {
        let previous_head = self.tree_state.head();
        let entries = self.tree_state.encode(batch);
        if Wal::fits_in_empty_half(&entries) {
            if !self.wal.has_room(&entries) {
                // `start` first waits for the checkpoint of the other half, which makes that half safe to overwrite.
                self.checkpointer.start(&mut self.memtable)?;
                self.wal.switch_half(&previous_head);
            }
            self.wal.append(&entries)?;
            self.memtable.add(entries);
        } else {
            // The batch is too large for the WAL, so it goes straight to sled, with the commits before it.
            self.memtable.add(entries);
            self.checkpointer.start(&mut self.memtable)?;
            self.checkpointer.wait()?;
            self.wal.switch_half(&self.tree_state.head());
        }
        if self.usage.add(batch) {
            self.checkpointer.start_compaction(&mut self.memtable)?;
            self.wal.switch_half(&self.tree_state.head());
        }
        self.stamp.advance(self.tree_state.revision)
    }
}

impl Drop for SledBackend {
    /// Starts a last checkpoint. An error loses nothing, because the next start replays the WAL.
    fn drop(&mut self) {
        let _ = self.checkpointer.start(&mut self.memtable);
    }
}
