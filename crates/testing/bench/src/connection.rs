//! One HTTP/1.1 connection over TLS, on which any status other than 2xx is an error.

use std::time::Duration;

use anyhow::{Context, Result};
use bytes::Bytes;
use http::header::{ACCEPT, AUTHORIZATION, CONTENT_TYPE, HOST, USER_AGENT};
use http::{HeaderMap, HeaderValue, Method, Request, StatusCode};
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::client::conn::http1::{self, SendRequest};
use hyper_util::rt::TokioIo;
use serde::de::DeserializeOwned;
use tokio::io::BufReader;
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;

use crate::server::Server;

pub(crate) const JSON: &str = "application/json";
pub(crate) const MERGE_PATCH: &str = "application/merge-patch+json";
/// The maximum size of a TLS record.
const READ_BYTES: usize = 16 << 10;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(60);

pub(crate) struct Connection {
    sender: SendRequest<Full<Bytes>>,
    headers: HeaderMap,
}

/// A response with an error status.
#[derive(Debug)]
struct StatusError {
    status: StatusCode,
    message: String,
}

impl std::fmt::Display for StatusError {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "the server answered {}: {}", self.status, self.message)
    }
}

impl std::error::Error for StatusError {}

/// Turns a response with this error status into `None`.
pub(crate) fn ignore_status<T>(status: StatusCode, outcome: Result<T>) -> Result<Option<T>> {
    match outcome {
        Err(error) if error.downcast_ref::<StatusError>().is_some_and(|error| error.status == status) => Ok(None),
        outcome => outcome.map(Some),
    }
}

/// Fails unless `is_expected`, and then quotes the start of the response.
pub(crate) fn check_response(response: &[u8], is_expected: bool, expectation: &str) -> Result<()> {
    anyhow::ensure!(is_expected, "a response lacks {expectation}: {:.500}", String::from_utf8_lossy(response));
    Ok(())
}

impl Connection {
    pub(crate) async fn open(server: &Server) -> Result<Self> {
        let opened = tokio::time::timeout(CONNECT_TIMEOUT, Self::handshake(server)).await;
        opened.map_err(Into::into).flatten().with_context(|| format!("cannot connect to {}", server.address))
    }

    async fn handshake(server: &Server) -> Result<Self> {
        let socket = TcpStream::connect(&server.address).await?;
        socket.set_nodelay(true)?;
        // Both buffers have a fixed size. By default rustls makes a system call for each 4 KiB, and hyper keeps
        // reallocating its buffer.
        let socket = BufReader::with_capacity(2 * READ_BYTES, socket);
        let stream = TlsConnector::from(server.tls.clone()).connect(server.name.clone(), socket).await?;
        let (sender, driver) =
            http1::Builder::new().read_buf_exact_size(Some(READ_BYTES)).handshake(TokioIo::new(stream)).await?;
        tokio::spawn(driver);
        let mut headers = HeaderMap::from_iter([
            (HOST, server.address.parse()?),
            (ACCEPT, HeaderValue::from_static(JSON)),
            (USER_AGENT, HeaderValue::from_static("coracle-bench")),
        ]);
        headers.extend(server.authorization.clone().map(|value| (AUTHORIZATION, value)));
        Ok(Self { sender, headers })
    }

    /// Sends a request, and returns the body as soon as the headers have arrived. `body` is a media type and the content.
    pub(crate) async fn send(
        &mut self,
        method: Method,
        path: &str,
        body: Option<(&'static str, String)>,
    ) -> Result<Incoming> {
        let response = async {
            let mut request = Request::builder().method(method.clone()).uri(path).body(Full::default())?;
            request.headers_mut().clone_from(&self.headers);
            if let Some((media_type, content)) = body {
                request.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(media_type));
                *request.body_mut() = Full::from(content);
            }
            self.sender.ready().await?;
            let (head, body) = self.sender.send_request(request).await?.into_parts();
            if head.status.is_success() {
                return Ok(body);
            }
            let message = format!("{:.500}", String::from_utf8_lossy(&body.collect().await?.to_bytes()).trim());
            Err(anyhow::Error::new(StatusError { status: head.status, message }))
        };
        response.await.with_context(|| format!("{method} {path}"))
    }

    async fn request(&mut self, method: Method, path: &str, body: Option<(&'static str, String)>) -> Result<Bytes> {
        Ok(self.send(method, path, body).await?.collect().await?.to_bytes())
    }

    pub(crate) async fn get(&mut self, path: &str) -> Result<Bytes> {
        self.request(Method::GET, path, None).await
    }

    pub(crate) async fn get_json<T: DeserializeOwned>(&mut self, path: &str) -> Result<T> {
        serde_json::from_slice(&self.get(path).await?).with_context(|| format!("cannot read the response to {path}"))
    }

    pub(crate) async fn post(&mut self, path: &str, object: String) -> Result<Bytes> {
        self.request(Method::POST, path, Some((JSON, object))).await
    }

    pub(crate) async fn patch(&mut self, path: &str, media_type: &'static str, patch: String) -> Result<Bytes> {
        self.request(Method::PATCH, path, Some((media_type, patch))).await
    }

    pub(crate) async fn delete(&mut self, path: &str) -> Result<Bytes> {
        self.request(Method::DELETE, path, None).await
    }
}
