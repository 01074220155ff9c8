//! Serves HTTP/1 and HTTP/2 on one TLS connection, and times out a client that is idle or does not read its responses.
//!
//! This crate knows nothing of the API. Nothing in its interface is generic, so hyper's server is compiled here, where
//! the release profile optimises for speed.
//!
//! This crate is internal: see `docs/stability.md`.
#![doc(hidden)]

mod idle;
mod response_body;
mod self_wake;

use std::convert::Infallible;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures::future::BoxFuture;
use http::{Request, Response, Version};
use hyper::body::Incoming;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::server::conn::auto;
use tokio::net::TcpStream;
use tokio_rustls::server::TlsStream;
use tower::BoxError;

use self::idle::ConnectionActivity;
use self::response_body::{ReadProgress, StreamExecutor, with_read_timeout};
pub use self::response_body::{Responder, ResponseBody};
use self::self_wake::absorb_self_wakes;

/// How long a client has to react to the graceful shutdown of its idle connection.
const SHUTDOWN_GRACE_PERIOD: Duration = Duration::from_secs(5);
/// The size limit of a request's head. It is twice the longest URL, which is 64 KiB.
const MAX_HEAD_BYTES: u32 = 128 << 10;
const STREAM_WINDOW_BYTES: u32 = 256 << 10;
/// The connection's flow-control window is many times a stream's, so that a few stalled streams do not block the
/// others.
const CONNECTION_WINDOW_BYTES: u32 = 16 << 20;
const KEEP_ALIVE_INTERVAL: Duration = Duration::from_secs(30);
/// The limit is high because a client sends all of its watches over one connection.
const MAX_STREAMS: u32 = 1000;

/// The response to one request.
pub type ResponseFuture = BoxFuture<'static, Result<Response<ResponseBody>, Infallible>>;

/// Answers each request of a connection. Its future must call [`Responder::begin`] when it is first polled.
pub type Handler = Box<dyn Fn(Request<Incoming>, Responder) -> ResponseFuture + Send + Sync>;

/// Serves a connection until the client closes it, or has been idle or stalled for `idle_timeout`.
pub fn serve(
    stream: TlsStream<TcpStream>,
    idle_timeout: Duration,
    handler: Handler,
) -> BoxFuture<'static, Result<(), BoxError>> {
    Box::pin(serve_until_idle(stream, idle_timeout, handler))
}

async fn serve_until_idle(
    stream: TlsStream<TcpStream>,
    idle_timeout: Duration,
    handler: Handler,
) -> Result<(), BoxError> {
    let activity = Arc::new(ConnectionActivity::default());
    let progress = ReadProgress::default();
    let executor = StreamExecutor::new(idle_timeout);
    let mut http = auto::Builder::new(executor.clone());
    // hyper's own timeout is not needed: a connection counts as idle until a request's head is complete.
    http.http1().header_read_timeout(None).max_buf_size(MAX_HEAD_BYTES as usize);
    http.http2()
        .timer(TokioTimer::new())
        .keep_alive_interval(KEEP_ALIVE_INTERVAL)
        .max_concurrent_streams(MAX_STREAMS)
        .max_header_list_size(MAX_HEAD_BYTES)
        .initial_stream_window_size(STREAM_WINDOW_BYTES)
        .initial_connection_window_size(CONNECTION_WINDOW_BYTES);
    let service = ConnectionService { handler, activity: activity.clone(), http1_progress: progress.clone(), executor };
    let mut connection = pin!(http.serve_connection_with_upgrades(TokioIo::new(stream), service));
    for idle_period in [idle_timeout, SHUTDOWN_GRACE_PERIOD.min(idle_timeout)] {
        {
            let serving = pin!(absorb_self_wakes(connection.as_mut()));
            tokio::select! {
                biased;
                result = with_read_timeout(idle_timeout, &progress, serving) => return result.ok_or("the client did not read its reply")?,
                () = activity.wait_until_idle(idle_period) => {}
            }
        }
        connection.as_mut().graceful_shutdown();
    }
    Ok(())
}

struct ConnectionService {
    handler: Handler,
    activity: Arc<ConnectionActivity>,
    /// HTTP/1 sends every response from the connection's own task. Each HTTP/2 stream gets its own progress from the
    /// executor.
    http1_progress: ReadProgress,
    executor: StreamExecutor,
}

impl hyper::service::Service<Request<Incoming>> for ConnectionService {
    type Response = Response<ResponseBody>;
    type Error = Infallible;
    type Future = ResponseFuture;

    fn call(&self, request: Request<Incoming>) -> Self::Future {
        let progress = if request.version() == Version::HTTP_2 {
            self.executor.begin_stream()
        } else {
            self.http1_progress.clone()
        };
        (self.handler)(request, Responder::new(self.activity.clone(), progress))
    }
}
