//! A plain HTTP port for `/metrics` and `/healthz`, which is open only when a flag asks for it.

use std::convert::Infallible;
use std::future::ready;
use std::net::SocketAddr;
use std::time::Duration;

use anyhow::Context;
use coracle_metrics::Metrics;
use hyper::header::{CONTENT_TYPE, HeaderValue};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Method, Response, StatusCode};
use hyper_util::rt::TokioIo;
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until, timeout};

/// Anyone may connect, so a connection gets one short request, and the number of connections is limited.
const CONNECTION_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_CONNECTIONS: usize = 64;
const MAX_REQUEST_BYTES: usize = 16 << 10;
const ACCEPT_RETRY_DELAY: Duration = Duration::from_millis(100);

#[derive(Clone, Debug, clap::Args)]
#[command(next_help_heading = "Metrics", about = None, long_about = None)]
pub(crate) struct MetricsPort {
    /// Serve /metrics and /healthz at this address, over plain HTTP and to anyone [default: off]
    #[arg(long, value_name = "IP:PORT")]
    metrics_bind_address: Option<SocketAddr>,
}

impl MetricsPort {
    /// Opens the port, if the flag asks for one. It is served until the returned tasks are dropped.
    pub(crate) async fn open(&self, metrics: &Metrics) -> anyhow::Result<JoinSet<()>> {
        let mut serving = JoinSet::new();
        if let Some(address) = self.metrics_bind_address {
            let socket = TcpListener::bind(address).await;
            let socket = socket
                .with_context(|| format!("cannot listen on {address}; choose another with --metrics-bind-address"))?;
            tracing::info!("metrics are at http://{}/metrics", socket.local_addr()?);
            serving.spawn(serve(socket, metrics.clone()));
        }
        Ok(serving)
    }
}

async fn serve(socket: TcpListener, metrics: Metrics) {
    let mut connections = JoinSet::new();
    loop {
        tokio::select! {
            accepted = socket.accept(), if connections.len() < MAX_CONNECTIONS => match accepted {
                Ok((stream, _)) => drop(connections.spawn(serve_connection(stream, metrics.clone()))),
                Err(error) => {
                    tracing::warn!(%error, "cannot accept a connection for metrics");
                    sleep_until(Instant::now() + ACCEPT_RETRY_DELAY).await;
                }
            },
            Some(_) = connections.join_next() => {}
        }
    }
}

async fn serve_connection(stream: TcpStream, metrics: Metrics) {
    let service =
        service_fn(|request| ready(Ok::<_, Infallible>(respond(&metrics, request.method(), request.uri().path()))));
    let mut http = http1::Builder::new();
    http.keep_alive(false).half_close(true).max_buf_size(MAX_REQUEST_BYTES);
    // A slow or malformed request only ends its own connection, and is not worth a log line.
    let _ = timeout(CONNECTION_TIMEOUT, http.serve_connection(TokioIo::new(stream), service)).await;
}

fn respond(metrics: &Metrics, method: &Method, path: &str) -> Response<String> {
    let plain = "text/plain; charset=utf-8";
    let (code, content_type, body) = match (method, path) {
        (&Method::GET | &Method::HEAD, "/metrics") => (StatusCode::OK, Metrics::CONTENT_TYPE, metrics.text()),
        (&Method::GET | &Method::HEAD, "/healthz") => (StatusCode::OK, plain, "ok".to_owned()),
        (_, "/metrics" | "/healthz") => (StatusCode::METHOD_NOT_ALLOWED, plain, "only GET is served\n".to_owned()),
        _ => (StatusCode::NOT_FOUND, plain, "only /metrics and /healthz are served\n".to_owned()),
    };
    let mut response = Response::new(body);
    *response.status_mut() = code;
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
    response
}
