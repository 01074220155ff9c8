//! The thread that writes the WAL's commits into sled, so that a commit does not wait for sled.

use std::io;
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread::{self, JoinHandle};

use crate::database::Database;
use crate::memtable::Memtable;

/// Runs one checkpoint at a time. The thread exits after a failure, because a later checkpoint would leave a gap in
/// sled. Dropping the checkpointer waits for the running checkpoint, and for sled to close.
pub(crate) struct Checkpointer {
    batches: Option<Sender<sled::Batch>>,
    results: Receiver<io::Result<()>>,
    /// Whether a checkpoint has been started whose result has not been received.
    is_running: bool,
    thread: Option<JoinHandle<()>>,
}

impl Checkpointer {
    pub(crate) fn spawn(database: Database) -> io::Result<Self> {
        let (batch_sender, batch_receiver) = mpsc::channel();
        let (result_sender, result_receiver) = mpsc::channel();
        let thread = thread::Builder::new().name("store-checkpoint".into()).spawn(move || {
            for batch in batch_receiver {
                let result = database.write(batch);
                let has_failed = result.is_err();
                if result_sender.send(result).is_err() || has_failed {
                    break;
                }
            }
        })?;
        Ok(Self { batches: Some(batch_sender), results: result_receiver, is_running: false, thread: Some(thread) })
    }

    /// Waits for the previous checkpoint, and then starts one with the memtable's contents, leaving it empty.
    pub(crate) fn start(&mut self, memtable: &mut Memtable) -> io::Result<()> {
        self.wait()?;
        let Some(batch) = memtable.take_batch() else { return Ok(()) };
        self.batches.as_ref().and_then(|batches| batches.send(batch).ok()).ok_or_else(thread_exited)?;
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
        self.batches = None;
        let _ = self.thread.take().map(JoinHandle::join);
    }
}
