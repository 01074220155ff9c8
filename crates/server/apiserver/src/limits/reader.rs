//! Giving up on a client that does not read its reply.
//!
//! hyper asks a body for more only when it has room to send, so a body cannot time its own reader. The task that
//! sends it does: that of an HTTP/1 connection, or of one HTTP/2 stream.

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::Bytes;
use http_body::{Frame, SizeHint};
use parking_lot::Mutex;
use tokio::time::{Instant, Sleep, sleep_until};
use tonic::body::Body;

use super::Exchange;

/// hyper would take a reply of any size at once, and then nothing would show whether it is being read.
const PIECE_BYTES: usize = 256 << 10;

#[derive(Clone, Copy, Default)]
enum Turn {
    /// There is nothing to send.
    #[default]
    Server,
    /// A piece has been handed over since the task last waited.
    JustServed,
    Reader,
}

/// Whose turn it is in one task that sends replies. The reply's body sets it, and [`while_read`] times the reader by it.
#[derive(Clone, Default)]
pub(crate) struct ReadProgress(Arc<Mutex<Turn>>);

impl ReadProgress {
    fn turn(&self) -> Turn {
        *self.0.lock()
    }

    fn pass_to(&self, turn: Turn) {
        *self.0.lock() = turn;
    }
}

/// Runs `sending`, and drops it once one piece of a reply has waited `timeout` for its reader.
pub(crate) async fn while_read<F: Future>(
    timeout: Duration,
    progress: &ReadProgress,
    mut sending: Pin<&mut F>,
) -> Option<F::Output> {
    let mut timer: Option<Pin<Box<Sleep>>> = None;
    poll_fn(|context| {
        if let Poll::Ready(output) = sending.as_mut().poll(context) {
            return Poll::Ready(Some(output));
        }
        match progress.turn() {
            Turn::Server => timer = None,
            Turn::JustServed => {
                timer = Instant::now().checked_add(timeout).map(|deadline| Box::pin(sleep_until(deadline)));
                progress.pass_to(Turn::Reader);
            }
            Turn::Reader => {}
        }
        timer.as_mut().map_or(Poll::Pending, |timer| timer.as_mut().poll(context).map(|()| None))
    })
    .await
}

/// Runs each HTTP/2 stream of one connection [`while_read`], so that an unread one is reset and the others go on.
#[derive(Clone)]
pub(crate) struct StreamExecutor {
    timeout: Duration,
    /// hyper calls the service for a new stream and then at once hands the stream's task to the executor, with no way to
    /// pass a value between the two. The stream's progress waits here in between.
    next_stream: Arc<Mutex<Option<ReadProgress>>>,
}

impl StreamExecutor {
    pub(crate) fn new(timeout: Duration) -> Self {
        Self { timeout, next_stream: Arc::default() }
    }

    /// Returns the progress of the stream that hyper will hand over next. The service calls this as hyper calls it.
    pub(crate) fn begin_stream(&self) -> ReadProgress {
        self.next_stream.lock().insert(ReadProgress::default()).clone()
    }
}

impl<F: Future<Output = ()> + Send + 'static> hyper::rt::Executor<F> for StreamExecutor {
    fn execute(&self, stream: F) {
        let timeout = self.timeout;
        let progress = self.next_stream.lock().take().unwrap_or_default();
        tokio::spawn(async move { while_read(timeout, &progress, pin!(stream)).await });
    }
}

/// A reply's body, which keeps its exchange open.
pub(crate) struct Reply {
    body: Body,
    /// What is left of the body's last frame.
    rest: Bytes,
    progress: ReadProgress,
    _exchange: Arc<Exchange>,
}

impl Reply {
    pub(crate) fn new(body: Body, exchange: Arc<Exchange>, progress: ReadProgress) -> Self {
        progress.pass_to(Turn::JustServed);
        Self { body, rest: Bytes::new(), progress, _exchange: exchange }
    }
}

impl http_body::Body for Reply {
    type Data = Bytes;
    type Error = tonic::Status;

    fn poll_frame(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<Option<tonic::Result<Frame<Bytes>>>> {
        if self.rest.is_empty() {
            match Pin::new(&mut self.body).poll_frame(context) {
                Poll::Ready(Some(Ok(frame))) if frame.is_data() => self.rest = frame.into_data().unwrap_or_default(),
                other => {
                    self.progress.pass_to(Turn::Server);
                    return other;
                }
            }
        }
        self.progress.pass_to(Turn::JustServed);
        let length = self.rest.len().min(PIECE_BYTES);
        Poll::Ready(Some(Ok(Frame::data(self.rest.split_to(length)))))
    }

    fn is_end_stream(&self) -> bool {
        self.rest.is_empty() && self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        let exact = self.body.size_hint().exact();
        exact.map(|bytes| SizeHint::with_exact(bytes + self.rest.len() as u64)).unwrap_or_default()
    }
}

impl Drop for Reply {
    fn drop(&mut self) {
        self.progress.pass_to(Turn::Server);
    }
}
