//! Fuzzes a whole REST request to a running server: its URL, its headers, its token and its body.
#![no_main]

use std::sync::LazyLock;

use bytes::Bytes;
use clap::Parser;
use coracle_apiserver::{Config, Identity, Server};
use http::header::{AUTHORIZATION, CONTENT_TYPE};
use http::{Method, Request, StatusCode};
use http_body_util::Full;
use tokio::runtime::{Builder, Runtime};
use tower::ServiceExt;

/// Only these are written. An object of another kind, such as a webhook, could make the server dial any address.
const WRITABLE: [&str; 2] = ["/api/v1/namespaces/default/configmaps", "/apis/authentication.k8s.io/v1/tokenreviews"];

static SERVER: LazyLock<(Runtime, Server, String)> = LazyLock::new(|| {
    let runtime = Builder::new_current_thread().enable_all().build().unwrap();
    let config = Config::parse_from(["", "--memory", "--port=0"]);
    let server = runtime.block_on(Server::start(config, Default::default())).unwrap();
    let authorization = format!("Bearer {}", server.kubeconfig(Identity::Admin).token);
    (runtime, server, authorization)
});

/// Reads a request in the form of HTTP/1. It is the administrator's unless it has credentials of its own.
fn parse(input: &[u8], authorization: &str) -> Option<Request<Full<Bytes>>> {
    let mut headers = [httparse::EMPTY_HEADER; 16];
    let mut head = httparse::Request::new(&mut headers);
    let httparse::Status::Complete(length) = head.parse(input).ok()? else { return None };
    let builder = Request::builder().method(head.method?).uri(head.path?);
    let builder = head.headers.iter().fold(builder, |builder, header| builder.header(header.name, header.value));
    let mut request = builder.body(Full::new(Bytes::copy_from_slice(&input[length..]))).ok()?;
    request.headers_mut().entry(AUTHORIZATION).or_insert(authorization.parse().unwrap());
    let is_grpc = request.headers().get(CONTENT_TYPE).is_some_and(|it| it.as_bytes().starts_with(b"application/grpc"));
    let is_safe = request.method() == Method::GET || WRITABLE.iter().any(|path| request.uri().path().starts_with(path));
    (is_safe && !is_grpc).then_some(request)
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let (runtime, server, authorization) = &*SERVER;
    let Some(request) = parse(input, authorization) else { return };
    let credentials = &request.headers()[AUTHORIZATION];
    // A header that is not text holds no token, so its request is anonymous.
    let is_made_up = credentials != authorization && credentials.to_str().is_ok_and(|it| it.starts_with("Bearer e"));
    let is_read = request.method() == Method::GET;
    let Ok(response) = runtime.block_on(server.router().oneshot(request));
    assert!(!is_made_up || !response.status().is_success(), "a made-up token was accepted");
    // Kubernetes too answers some bad patches with 500.
    assert!(!is_read || response.status() != StatusCode::INTERNAL_SERVER_ERROR);
});
