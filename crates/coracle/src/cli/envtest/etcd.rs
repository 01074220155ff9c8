//! The stand-in for etcd. The API server keeps its own objects, so this only says that it is healthy.

use std::convert::Infallible;

use anyhow::Context;
use coracle_program::Stop;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Request, Response, StatusCode};
use hyper_util::rt::TokioIo;
use tokio::net::TcpListener;

use super::Flag;

const NEEDLESS: [&str; 4] = ["advertise-client-urls", "data-dir", "listen-peer-urls", "unsafe-no-fsync"];

pub(super) async fn run(flags: Vec<Flag>, mut stop: Stop) -> anyhow::Result<()> {
    let mut urls = None;
    for flag in flags {
        match flag.name.as_str() {
            "listen-client-urls" => urls = flag.value,
            name if NEEDLESS.contains(&name) => {}
            _ => flag.ignore(),
        }
    }
    let address = urls.as_ref().and_then(|urls| urls.strip_prefix("http://")?.split([',', '/']).next());
    let address = address.context("--listen-client-urls must be given, as http://HOST:PORT")?;
    let socket = TcpListener::bind(address).await.with_context(|| format!("cannot listen on {address}"))?;
    loop {
        let (stream, _) = tokio::select! {
            accepted = socket.accept() => accepted?,
            () = stop.requested() => return Ok(()),
        };
        tokio::spawn(http1::Builder::new().serve_connection(TokioIo::new(stream), service_fn(answer)));
    }
}

async fn answer<B>(request: Request<B>) -> Result<Response<String>, Infallible> {
    let (status, body) = match request.uri().path() {
        "/health" => (StatusCode::OK, r#"{"health":"true"}"#),
        _ => (StatusCode::NOT_FOUND, "this is Coracle's stand-in for etcd, which stores nothing\n"),
    };
    let mut response = Response::new(body.to_owned());
    *response.status_mut() = status;
    Ok(response)
}
