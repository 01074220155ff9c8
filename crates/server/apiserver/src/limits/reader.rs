//! Giving up on a client that does not read its reply.
//!
//! hyper asks a body for more only when it has room to send, so a body cannot time its own reader. The task that
//! sends it does: that of an HTTP/1 connection, or of one HTTP/2 stream.

use std::cell::Cell;
use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::Bytes;
use http_body::{Frame, SizeHint};
use tokio::time::{Instant, Sleep, sleep_until};
use tonic::body::Body;

use super::Exchange;

/// hyper would take a reply of any size at once, and then nothing would show whether it is being read.
const PIECE_BYTES: usize = 256 << 10;

#[derive(Clone, Copy)]
enum Turn {
    /// There is nothing to send.
    Server,
    /// A piece has been handed over since the task last waited.
    JustServed,
    Reader,
}

tokio::task_local! {
    static TURN: Cell<Turn>;
}

fn pass_to(turn: Turn) {
    let _ = TURN.try_with(|current| current.set(turn));
}

/// Runs `sending`, and drops it once one piece of a reply has waited `patience` for its reader.
pub(crate) async fn while_read<F: Future>(patience: Duration, mut sending: Pin<&mut F>) -> Option<F::Output> {
    let mut timer: Option<Pin<Box<Sleep>>> = None;
    let watched = poll_fn(|context| {
        if let Poll::Ready(output) = sending.as_mut().poll(context) {
            return Poll::Ready(Some(output));
        }
        match TURN.with(Cell::get) {
            Turn::Server => timer = None,
            Turn::JustServed => {
                timer = Instant::now().checked_add(patience).map(|deadline| Box::pin(sleep_until(deadline)));
                pass_to(Turn::Reader);
            }
            Turn::Reader => {}
        }
        timer.as_mut().map_or(Poll::Pending, |timer| timer.as_mut().poll(context).map(|()| None))
    });
    TURN.scope(Cell::new(Turn::Server), watched).await
}

/// Runs each HTTP/2 stream [`while_read`], so that an unread one is reset and the others go on.
#[derive(Clone)]
pub(crate) struct Streams {
    pub(crate) patience: Duration,
}

impl<F: Future<Output = ()> + Send + 'static> hyper::rt::Executor<F> for Streams {
    fn execute(&self, stream: F) {
        let patience = self.patience;
        tokio::spawn(async move { while_read(patience, pin!(stream)).await });
    }
}

/// A reply's body, which keeps its exchange open.
pub(crate) struct Reply {
    body: Body,
    /// What is left of the body's last frame.
    rest: Bytes,
    _exchange: Arc<Exchange>,
}

impl Reply {
    pub(super) fn new(body: Body, exchange: Arc<Exchange>) -> Self {
        pass_to(Turn::JustServed);
        Self { body, rest: Bytes::new(), _exchange: exchange }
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
                    pass_to(Turn::Server);
                    return other;
                }
            }
        }
        pass_to(Turn::JustServed);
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
        pass_to(Turn::Server);
    }
}
