//! How writes reach the writer.

use std::io;
use std::sync::mpsc;
use std::thread::{self, JoinHandle};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::mpsc::{UnboundedSender, unbounded_channel};
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;

use crate::Change;
use crate::etcd::Member;
use crate::writer::{Request, Writer};

/// A batch takes no more writes once it holds this much, which bounds the wait of its first.
const BATCH_BYTES: usize = 4 << 20;
const BATCH_WRITES: usize = 1024;
const PAUSE_FOR_EACH: Duration = Duration::from_micros(70);
const LONGEST_PAUSE: Duration = Duration::from_millis(2);
/// How long closing waits for etcd.
const SHARED_CLOSE_TIMEOUT: Duration = Duration::from_millis(800);

type Task = (UnboundedSender<Vec<Request>>, AbortOnDropHandle<()>);

/// A request that arrives after closing is dropped, which its sender sees as `Closed`.
pub(super) enum Intake {
    /// The caller's own thread writes, for a back end that never waits.
    Inline(Mutex<Option<Writer>>),
    /// Whatever queues up during one commit, and the pause after it, forms the next.
    Threaded {
        queue: Mutex<Option<mpsc::Sender<Vec<Request>>>>,
        running: watch::Receiver<()>,
        thread: Option<JoinHandle<()>>,
    },
    /// The same, with a task that commits to etcd.
    Shared(Mutex<Option<Task>>),
}

impl Intake {
    pub(super) fn inline(writer: Writer) -> Self {
        Self::Inline(Mutex::new(Some(writer)))
    }

    pub(super) fn threaded(mut writer: Writer) -> io::Result<Self> {
        let (queue, requests) = mpsc::channel();
        let (alive, running) = watch::channel(());
        let thread = thread::Builder::new().name("store-writer".into()).spawn(move || {
            while let Some(batch) = next_batch(&requests) {
                let pause = pause_after(batch.len());
                writer.serve(batch);
                #[expect(clippy::disallowed_methods, reason = "waiting on the queue would wake for each write")]
                thread::sleep(pause);
            }
            drop(writer);
            drop(alive);
        })?;
        Ok(Self::Threaded { queue: Mutex::new(Some(queue)), running, thread: Some(thread) })
    }

    pub(super) fn shared(member: Member) -> Self {
        let (queue, requests) = unbounded_channel();
        Self::Shared(Mutex::new(Some((queue, AbortOnDropHandle::new(tokio::spawn(member.run(requests)))))))
    }

    /// The requests stay in one batch.
    pub(super) fn submit(&self, requests: Vec<Request>) {
        match self {
            Self::Inline(writer) => {
                if let Some(writer) = &mut *writer.lock() {
                    writer.serve(requests);
                }
            }
            Self::Threaded { queue, .. } => {
                if let Some(queue) = &*queue.lock() {
                    let _ = queue.send(requests);
                }
            }
            Self::Shared(open) => {
                if let Some((queue, _)) = &*open.lock() {
                    let _ = queue.send(requests);
                }
            }
        }
    }

    pub(super) async fn close(&self) {
        match self {
            Self::Inline(writer) => drop(writer.lock().take()),
            Self::Threaded { queue, running, .. } => {
                queue.lock().take();
                // Nothing is ever sent: this ends when the thread does.
                let _ = running.clone().changed().await;
            }
            Self::Shared(open) => {
                let Some(task) = open.lock().take().map(|(_, task)| task) else { return };
                let _ = tokio::time::timeout(SHARED_CLOSE_TIMEOUT, task).await;
            }
        }
    }
}

impl Drop for Intake {
    fn drop(&mut self) {
        if let Self::Threaded { queue, thread, .. } = self {
            queue.get_mut().take();
            let _ = thread.take().map(JoinHandle::join);
        }
    }
}

/// A commit costs as much processor time as several writes. While many clients are writing, the next one therefore waits
/// for about as long as those just answered need to write again. A lone client never waits, and nor does a backlog.
fn pause_after(writes: usize) -> Duration {
    match writes {
        ..=1 | BATCH_WRITES.. => Duration::ZERO,
        _ => (PAUSE_FOR_EACH * (writes as u32 - 1)).min(LONGEST_PAUSE),
    }
}

fn next_batch(requests: &mpsc::Receiver<Vec<Request>>) -> Option<Vec<Request>> {
    Some(gather(std::iter::once(requests.recv().ok()?).chain(requests.try_iter())))
}

/// Takes one batch's worth of what is waiting.
pub(crate) fn gather(waiting: impl Iterator<Item = Vec<Request>>) -> Vec<Request> {
    let (mut batch, mut bytes) = (Vec::new(), 0);
    for together in waiting {
        for request in together {
            if let Change::Put(content) = &request.write.change {
                bytes += content.body.len();
            }
            batch.push(request);
        }
        if bytes >= BATCH_BYTES || batch.len() >= BATCH_WRITES {
            break;
        }
    }
    batch
}
