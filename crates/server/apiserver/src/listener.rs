//! Accepts connections on the TLS port, and hands their requests to the router within the limits.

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

use crate::context::Origin;
use crate::limits::{Activity, Exchange, Limits, ReadProgress, Reply, StreamExecutor, limit_body, while_read};
use crate::router::Router;
use crate::tls::Tls;

/// For a client to hear that its idle connection is closing.
const FAREWELL: Duration = Duration::from_secs(5);
/// Room for the longest URL, which is 64 KiB, and as much again.
const MAX_HEAD_BYTES: u32 = 128 << 10;
const STREAM_WINDOW_BYTES: u32 = 256 << 10;
/// Many streams' worth, so that those which are not being read do not stop the others.
const CONNECTION_WINDOW_BYTES: u32 = 16 << 20;
const KEEP_ALIVE: Duration = Duration::from_secs(30);
/// One connection carries every watch of a client.
const MAX_STREAMS: u32 = 1000;
const PAUSE_AFTER_ERROR: Duration = Duration::from_millis(100);

/// Serves until it is dropped, which closes every connection.
pub(crate) async fn serve(socket: TcpListener, tls: Tls, router: Router, limits: Limits) {
    let mut connections = JoinSet::new();
    let limits = Arc::new(limits);
    loop {
        tokio::select! {
            accepted = socket.accept() => match accepted {
                Ok((stream, _)) => {
                    connections.spawn(connection(stream, tls.clone(), router.clone(), limits.clone()));
                }
                Err(error) => {
                    tracing::warn!(%error, "cannot accept a connection");
                    Clock::system().sleep(PAUSE_AFTER_ERROR).await;
                }
            },
            Some(ended) = connections.join_next() => {
                if let Ok(Err(error)) = ended {
                    tracing::debug!(%error, "a connection failed");
                }
            }
        }
    }
}

async fn connection(stream: TcpStream, tls: Tls, router: Router, limits: Arc<Limits>) -> Result<(), BoxError> {
    stream.set_nodelay(true)?;
    let (stream, peer) = tls.accept(stream).await?;
    let idle_timeout = limits.idle_timeout;
    let activity = Arc::new(Activity::default());
    let progress = ReadProgress::default();
    let executor = StreamExecutor::new(idle_timeout);
    let mut http = auto::Builder::new(executor.clone());
    // A head that arrives slowly is no request yet, so its connection counts as idle.
    http.http1().header_read_timeout(None).max_buf_size(MAX_HEAD_BYTES as usize);
    http.http2()
        .timer(TokioTimer::new())
        .keep_alive_interval(KEEP_ALIVE)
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
    let mut served = pin!(http.serve_connection_with_upgrades(TokioIo::new(stream), service));
    for quiet in [idle_timeout, FAREWELL.min(idle_timeout)] {
        tokio::select! {
            biased;
            ended = while_read(idle_timeout, &progress, served.as_mut()) => return ended.ok_or("the client did not read its reply")?,
            () = activity.idle_for(quiet) => served.as_mut().graceful_shutdown(),
        }
    }
    Ok(())
}

/// Serves the requests of one connection.
struct ConnectionService {
    router: Router,
    peer: Option<ClientCertificate>,
    limits: Arc<Limits>,
    activity: Arc<Activity>,
    /// HTTP/1 sends every reply from the connection's own task. Each HTTP/2 stream has a task of the executor's.
    http1_progress: ReadProgress,
    executor: StreamExecutor,
}

impl hyper::service::Service<Request<Incoming>> for ConnectionService {
    type Response = Response<Reply>;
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
        // The exchange opens only once hyper turns to it, which it does not while an earlier reply is unread.
        Box::pin(async move {
            let exchange = Arc::new(Exchange::open(limits, activity));
            let request = limit_body(request, &exchange);
            let response = router.route(request, Origin { peer, exchange: Some(exchange.clone()) }).await?;
            exchange.release_seat();
            Ok(response.map(|body| Reply::new(body, exchange, progress)))
        })
    }
}
