//! One HTTP/1.1 connection over TLS, on which any status other than 2xx is an error.
//!
//! The client shares its machine with the server, so what it spends lowers the server's figures. It therefore writes its
//! requests itself: hyper's client, with its task and its channels, took half as much CPU time again.

use std::io::Write;
use std::time::Duration;

use anyhow::{Context, Result};
use http::{Method, StatusCode};
use serde::de::DeserializeOwned;
use tokio::io::{AsyncWriteExt, BufReader};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;

use crate::response::ResponseReader;
use crate::server::Server;

pub(crate) const JSON: &str = "application/json";
pub(crate) const MERGE_PATCH: &str = "application/merge-patch+json";
/// Without a buffer of its own, rustls would make a system call for each 4 KiB.
const READ_BYTES: usize = 64 << 10;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(60);

pub(crate) struct Connection {
    responses: ResponseReader<TlsStream<BufReader<TcpStream>>>,
    /// The header lines that every request has.
    headers: String,
    /// The last request that was sent, or the body of its response. It is kept for its capacity.
    buffer: Vec<u8>,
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
        let socket = BufReader::with_capacity(READ_BYTES, socket);
        let stream = TlsConnector::from(server.tls.clone()).connect(server.name.clone(), socket).await?;
        let mut headers = format!("host: {}\r\naccept: {JSON}\r\nuser-agent: coracle-bench\r\n", server.address);
        if let Some(authorization) = &server.authorization {
            headers += &format!("authorization: {}\r\n", authorization.to_str()?);
        }
        Ok(Self { responses: ResponseReader::new(stream), headers, buffer: Vec::new() })
    }

    /// Sends a request, and returns as soon as the response's headers have arrived. `body` is a media type and the
    /// content. The caller must read the response's body to its end before it sends another request.
    pub(crate) async fn send(&mut self, method: Method, path: &str, body: Option<(&str, String)>) -> Result<()> {
        let response = async {
            self.buffer.clear();
            write!(self.buffer, "{method} {path} HTTP/1.1\r\n{}", self.headers)?;
            match &body {
                Some((media_type, text)) => {
                    write!(self.buffer, "content-type: {media_type}\r\ncontent-length: {}\r\n\r\n{text}", text.len())?;
                }
                None => self.buffer.extend_from_slice(b"\r\n"),
            }
            self.responses.stream().write_all(&self.buffer).await?;
            self.responses.stream().flush().await?;
            let status = self.responses.read_head().await?;
            if status.is_success() {
                return Ok(());
            }
            let message = format!("{:.500}", String::from_utf8_lossy(self.read_body().await?).trim());
            Err(anyhow::Error::new(StatusError { status, message }))
        };
        response.await.with_context(|| format!("{method} {path}"))
    }

    /// Appends the next part of the response's body to `out`. Returns false once the body has ended.
    pub(crate) async fn read_some(&mut self, out: &mut Vec<u8>) -> Result<bool> {
        self.responses.read_some(out).await
    }

    async fn read_body(&mut self) -> Result<&[u8]> {
        self.buffer.clear();
        while self.responses.read_some(&mut self.buffer).await? {}
        Ok(&self.buffer)
    }

    async fn request(&mut self, method: Method, path: &str, body: Option<(&str, String)>) -> Result<&[u8]> {
        self.send(method, path, body).await?;
        self.read_body().await
    }

    pub(crate) async fn get(&mut self, path: &str) -> Result<&[u8]> {
        self.request(Method::GET, path, None).await
    }

    pub(crate) async fn get_json<T: DeserializeOwned>(&mut self, path: &str) -> Result<T> {
        serde_json::from_slice(self.get(path).await?).with_context(|| format!("cannot read the response to {path}"))
    }

    pub(crate) async fn post(&mut self, path: &str, object: String) -> Result<&[u8]> {
        self.request(Method::POST, path, Some((JSON, object))).await
    }

    pub(crate) async fn patch(&mut self, path: &str, media_type: &str, patch: String) -> Result<&[u8]> {
        self.request(Method::PATCH, path, Some((media_type, patch))).await
    }

    pub(crate) async fn delete(&mut self, path: &str) -> Result<&[u8]> {
        self.request(Method::DELETE, path, None).await
    }
}
