//! The back end on disk. `docs/storage.md` lists what sled leaves undone and how each gap is closed here.

mod folder;
mod journal;
mod layout;
mod load;
mod packing;
mod settler;
mod stamp;

use std::fs::File;
use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;

use self::folder::Folder;
use self::journal::{Arrears, Journal};
use self::layout::Ledger;
use self::settler::Settler;
use self::stamp::Stamp;
use super::{Backend, Committed, OpenError, Problem, Snapshot, Summarise};

/// Reads never reach sled, so it needs room only for the pages that are being written.
const CACHE_BYTES: u64 = 4 << 20;
/// sled's flusher reclaims at most one half-dead segment in each turn. At its usual two a second, it falls behind.
const CLEANING_MILLIS: u64 = 100;

/// The order of the fields is the order of closing: the lock goes last.
pub(crate) struct Sled {
    settler: Settler,
    journal: Journal,
    arrears: Arrears,
    ledger: Ledger,
    stamp: Stamp,
    _folder: Folder,
}

impl Sled {
    pub(crate) fn open(dir: &Path, summarise: &Summarise<'_>) -> Result<(Self, Snapshot), OpenError> {
        let opened = Folder::lock(dir).and_then(|folder| match Stamp::read(&folder)? {
            None => Ok((Self::create(folder)?, Snapshot::EMPTY)),
            Some(stamp) => Self::recover(folder, stamp, summarise),
        });
        opened.map_err(|problem| OpenError { dir: dir.into(), problem })
    }

    /// Until its last step the stamp says that the store is unfinished, so an interrupted attempt is started afresh.
    fn create(folder: Folder) -> Result<Self, Problem> {
        let stamp = Stamp::create(&folder)?;
        folder.empty_sled()?;
        let database = Database::open(&folder)?;
        let (mut ledger, mut nothing) = (Ledger::new(), Arrears::default());
        nothing.add(ledger.record(&[]));
        database.store(nothing.take().unwrap_or_default())?;
        Self::begin(folder, stamp, database, ledger)
    }

    fn recover(folder: Folder, stamp: Stamp, summarise: &Summarise<'_>) -> Result<(Self, Snapshot), Problem> {
        let load = || load::everything(Database::open(&folder)?, folder.journal(), stamp.acknowledged, summarise);
        let (database, ledger, snapshot) = folder.restoring_on_failure(load)?;
        // A batch that a kill left unsynced is about to be shown to readers.
        database.sync()?;
        Ok((Self::begin(folder, stamp, database, ledger)?, snapshot))
    }

    /// Starts a new journal, over a database in which everything is durable.
    fn begin(folder: Folder, mut stamp: Stamp, database: Database, ledger: Ledger) -> Result<Self, Problem> {
        folder.settle()?;
        let journal = Journal::create(&folder.journal(), &ledger.head())?;
        folder.sync()?;
        // From here on the folder has the newest format, and an older release refuses it by name.
        stamp.advance(ledger.revision)?;
        stamp.sync()?;
        Ok(Self {
            settler: Settler::start(database)?,
            journal,
            arrears: Arrears::default(),
            ledger,
            stamp,
            _folder: folder,
        })
    }
}

impl Backend for Sled {
    fn commit(&mut self, batch: &[Committed]) -> io::Result<()> {
        let (before, entries) = (self.ledger.head(), self.ledger.record(batch));
        if Journal::could_ever_hold(&entries) {
            if !self.journal.has_room(&entries) {
                self.settler.begin(&mut self.arrears)?;
                self.journal.turn(&before);
            }
            self.journal.append(&entries)?;
            self.arrears.add(entries);
        } else {
            self.arrears.add(entries);
            self.settler.begin(&mut self.arrears)?;
            self.settler.finish()?;
            self.journal.turn(&self.ledger.head());
        }
        self.stamp.advance(self.ledger.revision)
    }
}

impl Drop for Sled {
    /// If this fails, the next start finds it all in the journal.
    fn drop(&mut self) {
        let _ = self.settler.begin(&mut self.arrears);
    }
}

/// The order of the fields matters: the log waits for the tree to be gone.
struct Database {
    tree: sled::Db,
    log: Log,
}

impl Database {
    fn open(folder: &Folder) -> Result<Self, Problem> {
        let config =
            sled::Config::new().path(folder.sled()).cache_capacity(CACHE_BYTES).flush_every_ms(Some(CLEANING_MILLIS));
        let opened = catch_unwind(AssertUnwindSafe(|| config.open()));
        let tree = opened.map_err(|_| Problem::Damaged("sled cannot recover its log".into()))??;
        Ok(Self { tree, log: Log(File::open(folder.log())?) })
    }

    /// Stores all of the batch durably, or none.
    fn store(&self, batch: sled::Batch) -> io::Result<()> {
        let written = catch_unwind(AssertUnwindSafe(|| {
            self.tree.apply_batch(batch)?;
            self.sync()
        }));
        written.unwrap_or_else(|_| Err(io::Error::other("sled panicked")))
    }

    /// On Linux sled's flush reaches neither the file's metadata nor the far side of the disk's cache.
    fn sync(&self) -> io::Result<()> {
        self.tree.flush()?;
        self.log.0.sync_data()
    }
}

/// Our own handle on sled's one data file.
struct Log(File);

impl Drop for Log {
    /// sled's threads hold its file lock for a moment after the last handle goes, which would fail the next open.
    fn drop(&mut self) {
        let _ = self.0.lock().and_then(|()| self.0.unlock());
    }
}

impl From<sled::Error> for Problem {
    fn from(error: sled::Error) -> Self {
        match error {
            sled::Error::Io(cause) if cause.raw_os_error().is_some() => Self::Io(cause),
            other => Self::Damaged(format!("sled cannot read it: {other}")),
        }
    }
}
