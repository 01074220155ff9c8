//! The stand-in for etcd. It stores nothing: it says that it is healthy, and tells the API server its flags, so that
//! the server can keep its objects in etcd's data folder.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, ensure};
use http_body_util::BodyExt;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Request, Response, StatusCode, Uri};
use hyper_util::client::legacy::Client;
use hyper_util::rt::{TokioExecutor, TokioIo};
use tokio::net::TcpListener;

use super::go_flags::{Flag, last_value};
use crate::process::ShutdownSignal;

const FLAGS_PATH: &str = "/coracle/flags";
const TIMEOUT: Duration = Duration::from_secs(5);

pub(super) async fn run(mut flags: Vec<Flag>, mut shutdown: ShutdownSignal) -> anyhow::Result<()> {
    // The API server may be started in another working directory.
    for dir in flags.iter_mut().filter(|flag| flag.name == "data-dir").filter_map(|flag| flag.value.as_mut()) {
        *dir = std::path::absolute(&dir)?.to_string_lossy().into_owned();
    }
    let urls = last_value(&flags, "listen-client-urls");
    let address = urls.and_then(|urls| urls.strip_prefix("http://")?.split([',', '/']).next());
    let address = address.context("--listen-client-urls must be given, as http://HOST:PORT")?;
    let socket = TcpListener::bind(address).await.with_context(|| format!("cannot listen on {address}"))?;
    let flags: Arc<str> = serde_json::to_string(&flags)?.into();
    loop {
        let (stream, _) = tokio::select! {
            accepted = socket.accept() => accepted?,
            () = shutdown.requested() => return Ok(()),
        };
        let flags = flags.clone();
        let service = service_fn(move |request| std::future::ready(Ok::<_, Infallible>(respond(&request, &flags))));
        tokio::spawn(http1::Builder::new().serve_connection(TokioIo::new(stream), service));
    }
}

fn respond<B>(request: &Request<B>, flags: &str) -> Response<String> {
    let (status, body) = match request.uri().path() {
        "/health" => (StatusCode::OK, r#"{"health":"true"}"#),
        FLAGS_PATH => (StatusCode::OK, flags),
        _ => (StatusCode::NOT_FOUND, "this is Coracle's stand-in for etcd, which stores nothing\n"),
    };
    let mut response = Response::new(body.to_owned());
    *response.status_mut() = status;
    response
}

/// Asks the stand-in at the first of these URLs for the flags that it was started with.
pub(super) async fn flags_of(urls: &str) -> anyhow::Result<Vec<Flag>> {
    let url = urls.split(',').next().unwrap_or_default().trim_end_matches('/');
    let uri: Uri = format!("{url}{FLAGS_PATH}").parse()?;
    let ask = async {
        let response = Client::builder(TokioExecutor::new()).build_http::<String>().get(uri).await?;
        ensure!(response.status().is_success(), "it answered {}", response.status());
        Ok(serde_json::from_slice(&response.into_body().collect().await?.to_bytes())?)
    };
    tokio::time::timeout(TIMEOUT, ask).await?
}
