//! The thread that moves the journal's commits into sled, so that no writer waits for that.

use std::io;
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread::{self, JoinHandle};

use super::Database;
use super::journal::Arrears;

/// After a failure it takes nothing more, because sled would have a gap. Dropping it waits for sled to close.
pub(super) struct Settler {
    batches: Option<Sender<sled::Batch>>,
    outcomes: Receiver<io::Result<()>>,
    is_busy: bool,
    thread: Option<JoinHandle<()>>,
}

impl Settler {
    pub(super) fn start(database: Database) -> io::Result<Self> {
        let ((batches, waiting), (report, outcomes)) = (mpsc::channel(), mpsc::channel());
        let thread = thread::Builder::new().name("store-settler".into()).spawn(move || {
            for batch in waiting {
                let outcome = database.store(batch);
                let has_failed = outcome.is_err();
                if report.send(outcome).is_err() || has_failed {
                    break;
                }
            }
        })?;
        Ok(Self { batches: Some(batches), outcomes, is_busy: false, thread: Some(thread) })
    }

    /// Waits for the batch before, and then hands over the arrears.
    pub(super) fn begin(&mut self, arrears: &mut Arrears) -> io::Result<()> {
        self.finish()?;
        let Some(batch) = arrears.take() else { return Ok(()) };
        self.batches.as_ref().and_then(|batches| batches.send(batch).ok()).ok_or_else(stopped)?;
        self.is_busy = true;
        Ok(())
    }

    /// Waits until all that was handed over is durable.
    pub(super) fn finish(&mut self) -> io::Result<()> {
        if std::mem::take(&mut self.is_busy) { self.outcomes.recv().map_err(|_| stopped())? } else { Ok(()) }
    }
}

fn stopped() -> io::Error {
    io::Error::other("sled has failed")
}

impl Drop for Settler {
    fn drop(&mut self) {
        self.batches = None;
        let _ = self.thread.take().map(JoinHandle::join);
    }
}
