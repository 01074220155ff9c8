//! Accepts connections on the TLS port, and hands their requests to the router within the limits.

mod self_wake;

use std::convert::Infallible;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use coracle_api::{Clock, Result};
use coracle_registry::authn::ClientCertificate;
use futures::future::BoxFuture;
use http::{Request, Response, Version};
use hyper::body::Incoming;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::server::conn::auto;
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tower::BoxError;

use self::self_wake::absorb_self_wakes;
use crate::context::Origin;
use crate::limits::{
    ActiveRequest, ConnectionActivity, Limits, ReadProgress, ResponseBody, StreamExecutor, limit_body,
    with_read_timeout,
};
use crate::router::Router;
use crate::tls::Tls;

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
const ACCEPT_RETRY_DELAY: Duration = Duration::from_millis(100);

/// Accepts connections until the future is dropped, which closes all of them.
pub(crate) async fn serve(socket: TcpListener, tls: Tls, router: Router, limits: Limits) {
    let mut connections = JoinSet::new();
    let limits = Arc::new(limits);
    loop {
        tokio::select! {
            accepted = socket.accept() => match accepted {
                Ok((stream, _)) => {
                    connections.spawn(serve_connection(stream, tls.clone(), router.clone(), limits.clone()));
                }
                Err(error) => {
                    tracing::warn!(%error, "cannot accept a connection");
                    Clock::system().sleep(ACCEPT_RETRY_DELAY).await;
                }
            },
            Some(result) = connections.join_next() => {
                if let Ok(Err(error)) = result {
                    tracing::debug!(%error, "a connection failed");
                }
            }
        }
    }
}

async fn serve_connection(stream: TcpStream, tls: Tls, router: Router, limits: Arc<Limits>) -> Result<(), BoxError> {
    stream.set_nodelay(true)?;
    let (stream, peer) = tls.accept(stream).await?;
    let idle_timeout = limits.idle_timeout;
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
    let service = ConnectionService {
        router,
        peer,
        limits,
        activity: activity.clone(),
        http1_progress: progress.clone(),
        executor,
    };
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

/// Serves the requests of one connection.
struct ConnectionService {
    router: Router,
    peer: Option<ClientCertificate>,
    limits: Arc<Limits>,
    activity: Arc<ConnectionActivity>,
    /// HTTP/1 sends every response from the connection's own task. Each HTTP/2 stream gets its own progress from the
    /// executor.
    http1_progress: ReadProgress,
    executor: StreamExecutor,
}

impl hyper::service::Service<Request<Incoming>> for ConnectionService {
    type Response = Response<ResponseBody>;
    type Error = Infallible;
    type Future = BoxFuture<'static, Result<Self::Response, Infallible>>;

    fn call(&self, request: Request<Incoming>) -> Self::Future {
        let router = self.router.clone();
        let peer = self.peer.clone();
        let limits = self.limits.clone();
        let activity = self.activity.clone();
        let progress = if request.version() == Version::HTTP_2 {
            self.executor.begin_stream()
        } else {
            self.http1_progress.clone()
        };
        // The request counts as open only once hyper polls this future, which it does not do while an earlier response
        // is unread.
        Box::pin(async move {
            let active_request = Arc::new(ActiveRequest::begin(limits, activity));
            let request = limit_body(request, &active_request);
            let response = router.route(request, Origin { peer, active_request: Some(active_request.clone()) }).await?;
            active_request.release_in_flight_permit();
            Ok(response.map(|body| ResponseBody::new(body, active_request, progress)))
        })
    }
}
