//! Times out a client that does not read its response.
//!
//! hyper polls a body only when it has room to send more, so the body cannot run a timer for a stalled client. The
//! timer runs in the task that sends the body: the connection's task for HTTP/1, and the stream's task for HTTP/2.

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::Bytes;
use http::Response;
use http_body::{Frame, SizeHint};
use parking_lot::Mutex;
use tokio::time::{Instant, Sleep, sleep_until};
use tonic::body::Body;

use crate::idle::{ActivityGuard, ConnectionActivity};

/// The most that is passed to hyper at a time. hyper would buffer a response of any size at once, and then nothing
/// would show whether the client is reading it.
const MAX_CHUNK_BYTES: usize = 256 << 10;

#[derive(Clone, Copy, Default)]
enum SendState {
    /// The server has nothing to send, so the client is not timed.
    #[default]
    Idle,
    /// A chunk has been passed to hyper since the task last waited, so the timer must restart.
    ChunkSent,
    /// The timer is running, and the client has yet to read the last chunk.
    WaitingForClient,
}

/// The state of one task that sends responses. The response body updates it, and [`with_read_timeout`] uses it to time the
/// client.
#[derive(Clone, Default)]
pub(crate) struct ReadProgress(Arc<Mutex<SendState>>);

impl ReadProgress {
    fn state(&self) -> SendState {
        *self.0.lock()
    }

    fn set(&self, state: SendState) {
        *self.0.lock() = state;
    }
}

/// Runs `sending`. Returns `None` if one chunk of a response has waited `timeout` for the client to read it.
pub(crate) async fn with_read_timeout<F: Future>(
    timeout: Duration,
    progress: &ReadProgress,
    mut sending: Pin<&mut F>,
) -> Option<F::Output> {
    let mut timer: Option<Pin<Box<Sleep>>> = None;
    poll_fn(|context| {
        if let Poll::Ready(output) = sending.as_mut().poll(context) {
            return Poll::Ready(Some(output));
        }
        match progress.state() {
            SendState::Idle => timer = None,
            SendState::ChunkSent => {
                timer = Instant::now().checked_add(timeout).map(|deadline| Box::pin(sleep_until(deadline)));
                progress.set(SendState::WaitingForClient);
            }
            SendState::WaitingForClient => {}
        }
        timer.as_mut().map_or(Poll::Pending, |timer| timer.as_mut().poll(context).map(|()| None))
    })
    .await
}

/// Runs each HTTP/2 stream of one connection under [`with_read_timeout`], so that an unread stream is reset while the others
/// continue.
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

    /// Returns the progress of the stream that hyper will spawn next. The service must call this synchronously from its
    /// `call` method.
    pub(crate) fn begin_stream(&self) -> ReadProgress {
        self.next_stream.lock().insert(ReadProgress::default()).clone()
    }
}

impl<F: Future<Output = ()> + Send + 'static> hyper::rt::Executor<F> for StreamExecutor {
    fn execute(&self, stream: F) {
        let timeout = self.timeout;
        let progress = self.next_stream.lock().take().unwrap_or_default();
        tokio::spawn(async move { with_read_timeout(timeout, &progress, pin!(stream)).await });
    }
}

/// Ties the response to one request to its connection.
pub struct Responder {
    activity: Arc<ConnectionActivity>,
    open_request: Option<ActivityGuard>,
    progress: ReadProgress,
}

impl Responder {
    pub(crate) fn new(activity: Arc<ConnectionActivity>, progress: ReadProgress) -> Self {
        Self { activity, open_request: None, progress }
    }

    /// Counts the request as open until its response has been sent. That must wait until hyper polls the handler's
    /// future, which it does not do while an earlier response is unread.
    pub fn begin(&mut self) {
        self.open_request = Some(self.activity.begin_request());
    }

    /// Makes the response report its progress, and keep `permits` until its last byte has been sent.
    pub fn respond(self, response: Response<Body>, permits: Arc<dyn Send + Sync>) -> Response<ResponseBody> {
        self.progress.set(SendState::ChunkSent);
        response.map(|body| ResponseBody { body, remaining: Bytes::new(), responder: self, _permits: permits })
    }
}

/// A response body that reports its progress.
pub struct ResponseBody {
    body: Body,
    /// The part of the last frame that has not been passed to hyper yet.
    remaining: Bytes,
    responder: Responder,
    _permits: Arc<dyn Send + Sync>,
}

impl http_body::Body for ResponseBody {
    type Data = Bytes;
    type Error = tonic::Status;

    fn poll_frame(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<Option<tonic::Result<Frame<Bytes>>>> {
        if self.remaining.is_empty() {
            match Pin::new(&mut self.body).poll_frame(context) {
                Poll::Ready(Some(Ok(frame))) if frame.is_data() => {
                    self.remaining = frame.into_data().unwrap_or_default()
                }
                other => {
                    self.responder.progress.set(SendState::Idle);
                    return other;
                }
            }
        }
        self.responder.progress.set(SendState::ChunkSent);
        let length = self.remaining.len().min(MAX_CHUNK_BYTES);
        Poll::Ready(Some(Ok(Frame::data(self.remaining.split_to(length)))))
    }

    fn is_end_stream(&self) -> bool {
        self.remaining.is_empty() && self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        let exact = self.body.size_hint().exact();
        exact.map(|bytes| SizeHint::with_exact(bytes + self.remaining.len() as u64)).unwrap_or_default()
    }
}

impl Drop for ResponseBody {
    fn drop(&mut self) {
        self.responder.progress.set(SendState::Idle);
    }
}
