//! Carries writes from their callers to the writer, and groups those that wait together into one batch.

use std::sync::mpsc;
use std::thread::{self, JoinHandle};
use std::time::Duration;
use std::{io, iter};

use parking_lot::Mutex;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;

use crate::local_writer::LocalWriter;
use crate::request::WriteRequest;
use crate::write::Change;

/// A batch takes no more writes once it has reached either limit. This bounds how long its first write waits.
const MAX_BATCH_BYTES: usize = 4 << 20;
const MAX_BATCH_WRITES: usize = 1024;
/// See [`pause_after_batch`].
const PAUSE_PER_WRITE: Duration = Duration::from_micros(70);
const MAX_PAUSE: Duration = Duration::from_millis(2);
/// How long closing waits for a writer task, whose storage may be unreachable. After that the task is aborted.
const TASK_CLOSE_TIMEOUT: Duration = Duration::from_millis(800);

/// Writes that were submitted together, and must stay in one batch.
type Submission = Vec<WriteRequest>;

/// The way to the writer. Closing the queue empties its `Option`. A request that arrives after that is dropped, which
/// its caller sees as `CommitError::Closed`.
pub(crate) enum WriteQueue {
    /// The caller commits on its own thread. This is for a store in memory, where a commit never blocks.
    Inline(Mutex<Option<LocalWriter>>),
    /// A dedicated thread commits to a back end that blocks.
    Thread {
        sender: Mutex<Option<mpsc::Sender<Submission>>>,
        /// This channel carries no values. It closes when the thread has closed the back end.
        exited: watch::Receiver<()>,
        thread: Option<JoinHandle<()>>,
    },
    /// An async task commits to shared storage.
    Task(Mutex<Option<(UnboundedSender<Submission>, AbortOnDropHandle<()>)>>),
}

impl WriteQueue {
    pub(crate) fn inline(writer: LocalWriter) -> Self {
        Self::Inline(Mutex::new(Some(writer)))
    }

    pub(crate) fn spawn_thread(mut writer: LocalWriter) -> io::Result<Self> {
        let (sender, receiver) = mpsc::channel();
        let (exit_guard, exited) = watch::channel(());
        let thread = thread::Builder::new().name("store-writer".into()).spawn(move || {
            while let Ok(first) = receiver.recv() {
                let batch = take_batch(iter::once(first).chain(receiver.try_iter()));
                let pause = pause_after_batch(batch.len());
                writer.commit(batch);
                #[expect(clippy::disallowed_methods, reason = "waiting on the queue would wake for each write")]
                thread::sleep(pause);
            }
            drop(writer);
            drop(exit_guard);
        })?;
        Ok(Self::Thread { sender: Mutex::new(Some(sender)), exited, thread: Some(thread) })
    }

    pub(crate) fn spawn_task<F>(run: impl FnOnce(WriteReceiver) -> F) -> Self
    where
        F: Future<Output = ()> + Send + 'static,
    {
        let (sender, receiver) = unbounded_channel();
        let task = AbortOnDropHandle::new(tokio::spawn(run(WriteReceiver(receiver))));
        Self::Task(Mutex::new(Some((sender, task))))
    }

    /// Hands the requests to the writer, which commits them in one batch.
    pub(crate) fn submit(&self, requests: Submission) {
        match self {
            Self::Inline(writer) => {
                if let Some(writer) = &mut *writer.lock() {
                    writer.commit(requests);
                }
            }
            Self::Thread { sender, .. } => {
                if let Some(sender) = &*sender.lock() {
                    let _ = sender.send(requests);
                }
            }
            Self::Task(running) => {
                if let Some((sender, _)) = &*running.lock() {
                    let _ = sender.send(requests);
                }
            }
        }
    }

    /// Stops taking writes, and waits for the writer to commit those that are queued and to exit.
    pub(crate) async fn close(&self) {
        match self {
            Self::Inline(writer) => drop(writer.lock().take()),
            Self::Thread { sender, exited, .. } => {
                sender.lock().take();
                let _ = exited.clone().changed().await;
            }
            Self::Task(running) => {
                let Some(task) = running.lock().take().map(|(_, task)| task) else { return };
                let _ = tokio::time::timeout(TASK_CLOSE_TIMEOUT, task).await;
            }
        }
    }
}

impl Drop for WriteQueue {
    fn drop(&mut self) {
        if let Self::Thread { sender, thread, .. } = self {
            sender.get_mut().take();
            let _ = thread.take().map(JoinHandle::join);
        }
    }
}

/// The end of the write queue from which the writer task of a shared back end takes its batches.
pub struct WriteReceiver(UnboundedReceiver<Submission>);

impl WriteReceiver {
    /// Waits for a write, and returns it with the others that are queued, up to the size of one batch. Returns `None`
    /// once the store is closed and the queue is empty. This is cancel-safe.
    pub async fn next_batch(&mut self) -> Option<Vec<WriteRequest>> {
        let first = self.0.recv().await?;
        Some(take_batch(iter::once(first).chain(iter::from_fn(|| self.0.try_recv().ok()))))
    }

    /// Takes every write that is queued, without waiting.
    pub fn drain(&mut self) -> impl Iterator<Item = WriteRequest> {
        iter::from_fn(|| self.0.try_recv().ok()).flatten()
    }

    /// Returns whether the store is closed and the queue is empty.
    pub fn is_finished(&self) -> bool {
        self.0.is_closed() && self.0.is_empty()
    }
}

/// Returns how long the writer thread sleeps after a batch of this many writes.
///
/// A commit costs as much CPU time as several writes, so larger batches are cheaper. When many clients are writing,
/// the thread sleeps for about as long as those that it has just answered need to send their next writes. It does not
/// sleep after a single write, which would only slow a lone client, nor after a full batch, when more are queued.
fn pause_after_batch(writes: usize) -> Duration {
    match writes {
        ..=1 | MAX_BATCH_WRITES.. => Duration::ZERO,
        _ => (PAUSE_PER_WRITE * (writes as u32 - 1)).min(MAX_PAUSE),
    }
}

/// Takes whole submissions until there are no more or the batch is full.
fn take_batch(queued: impl Iterator<Item = Submission>) -> Vec<WriteRequest> {
    let mut batch = Vec::new();
    let mut bytes = 0;
    for submission in queued {
        for request in submission {
            if let Change::Put(content) = &request.write.change {
                bytes += content.body.len();
            }
            batch.push(request);
        }
        if bytes >= MAX_BATCH_BYTES || batch.len() >= MAX_BATCH_WRITES {
            break;
        }
    }
    batch
}
