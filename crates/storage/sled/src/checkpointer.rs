//! The thread that writes the WAL's commits into sled, so that a commit does not wait for sled.

use std::io;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread::{self, JoinHandle};

use crate::compaction::compact;
use crate::database::Database;
use crate::folder::Folder;
use crate::memtable::Memtable;

/// Runs one checkpoint at a time. The thread exits after a failure, because a later checkpoint would leave a gap in
/// sled. Dropping the checkpointer waits for the running checkpoint, and for sled to close.
pub(crate) struct Checkpointer {
    checkpoints: Option<Sender<Checkpoint>>,
    results: Receiver<io::Result<()>>,
    /// Whether a checkpoint has been started whose result has not been received.
    is_running: bool,
    thread: Option<JoinHandle<()>>,
}

struct Checkpoint {
    batch: sled::Batch,
    then_compact: bool,
}

impl Checkpoint {
    fn run(self, database: Database, folder: &Folder) -> io::Result<Database> {
        database.write(self.batch)?;
        if self.then_compact { compact(database, folder) } else { Ok(database) }
    }
}

impl Checkpointer {
    pub(crate) fn spawn(mut database: Database, folder: Arc<Folder>) -> io::Result<Self> {
        let (sender, checkpoints) = mpsc::channel::<Checkpoint>();
        let (result_sender, results) = mpsc::channel();
        let thread = thread::Builder::new().name("store-checkpoint".into()).spawn(move || {
            for checkpoint in checkpoints {
                match checkpoint.run(database, &folder) {
                    Ok(current) => database = current,
                    Err(error) => return drop(result_sender.send(Err(error))),
                }
                let _ = result_sender.send(Ok(()));
            }
        })?;
        Ok(Self { checkpoints: Some(sender), results, is_running: false, thread: Some(thread) })
    }

    /// Waits for the previous checkpoint, and then starts one with the memtable's contents, leaving it empty.
    pub(crate) fn start(&mut self, memtable: &mut Memtable) -> io::Result<()> {
        self.send(memtable, false)
    }

    /// Like [`Self::start`], and the checkpoint ends with a compaction.
    pub(crate) fn start_compaction(&mut self, memtable: &mut Memtable) -> io::Result<()> {
        self.send(memtable, true)
    }

    fn send(&mut self, memtable: &mut Memtable, then_compact: bool) -> io::Result<()> {
        self.wait()?;
        let Some(batch) = memtable.take_batch().or_else(|| then_compact.then(sled::Batch::default)) else {
            return Ok(());
        };
        let sender = self.checkpoints.as_ref();
        sender.and_then(|sender| sender.send(Checkpoint { batch, then_compact }).ok()).ok_or_else(thread_exited)?;
        self.is_running = true;
        Ok(())
    }

    /// Waits until the running checkpoint, if there is one, is durable.
    pub(crate) fn wait(&mut self) -> io::Result<()> {
        if std::mem::take(&mut self.is_running) { self.results.recv().map_err(|_| thread_exited())? } else { Ok(()) }
    }
}

fn thread_exited() -> io::Error {
    io::Error::other("sled has failed")
}

impl Drop for Checkpointer {
    fn drop(&mut self) {
        self.checkpoints = None;
        let _ = self.thread.take().map(JoinHandle::join);
    }
}
