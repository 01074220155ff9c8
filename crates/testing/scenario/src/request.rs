//! One REST request, and its response or watch stream.

use http::{HeaderMap, Response};
use http_body_util::BodyExt;
use serde_json::Value;
use tonic::body::Body;
use tower::util::BoxCloneSyncService;
use tower::{BoxError, ServiceExt};

use crate::polling::WAIT_TIMEOUT;

/// Carries a request to the API server, within this process or over TLS.
pub(crate) type HttpService = BoxCloneSyncService<http::Request<Body>, Response<Body>, BoxError>;

/// A request that is being built. [`send`](Self::send) or [`watch`](Self::watch) sends it.
#[must_use]
pub struct RestRequest {
    service: HttpService,
    head: http::request::Builder,
    token: String,
    body: String,
}

/// A whole response, successful or not.
pub struct RestResponse {
    /// The HTTP status code.
    pub code: u16,
    /// The response's headers.
    pub headers: HeaderMap,
    /// The parsed body. A body that is not JSON becomes one JSON string.
    pub body: Value,
}

/// An open watch, or any other response that streams one JSON value on each line.
pub struct WatchStream {
    body: Body,
    unread: Vec<u8>,
}

impl RestRequest {
    pub(crate) fn new(service: HttpService, method: &str, path: &str) -> Self {
        let head = http::Request::builder().method(method).uri(path).header("user-agent", "test");
        Self { service, head, token: String::new(), body: String::new() }
    }

    /// Replaces the bearer token. With an empty token the request is anonymous.
    pub fn token(self, token: &str) -> Self {
        Self { token: token.to_owned(), ..self }
    }

    /// Adds a header.
    pub fn header(self, name: &str, value: &str) -> Self {
        Self { head: self.head.header(name, value), ..self }
    }

    /// Replaces the user agent, which the server also takes as the name of the field manager.
    pub fn user_agent(mut self, name: &'static str) -> Self {
        self.head.headers_mut().unwrap().insert("user-agent", http::HeaderValue::from_static(name));
        self
    }

    /// Sets the body and its media type.
    pub fn body(self, content_type: &str, body: impl Into<String>) -> Self {
        Self { body: body.into(), ..self.header("content-type", content_type) }
    }

    /// Sets a JSON body.
    pub fn json(self, body: &Value) -> Self {
        self.body("application/json", body.to_string())
    }

    async fn open(self) -> Response<Body> {
        let head = if self.token.is_empty() {
            self.head
        } else {
            self.head.header("authorization", format!("Bearer {}", self.token))
        };
        self.service.oneshot(head.body(Body::new(self.body)).unwrap()).await.unwrap()
    }

    /// Sends the request and reads the whole response.
    pub async fn send(self) -> RestResponse {
        let (head, body) = self.open().await.into_parts();
        let bytes = body.collect().await.unwrap().to_bytes();
        let body = serde_json::from_slice(&bytes).unwrap_or_else(|_| String::from_utf8_lossy(&bytes).into());
        RestResponse { code: head.status.as_u16(), headers: head.headers, body }
    }

    /// Sends the request and returns its body as a stream. Panics unless the status is 200.
    pub async fn watch(self) -> WatchStream {
        let response = self.open().await;
        assert_eq!(response.status(), 200);
        WatchStream { body: response.into_body(), unread: Vec::new() }
    }
}

impl RestResponse {
    /// Returns the body. Panics unless the status is 2xx.
    #[track_caller]
    pub fn success(self) -> Value {
        assert!(self.code < 300, "{}: {:#}", self.code, self.body);
        self.body
    }

    /// The `message` of a Status body, or an empty string.
    pub fn message(&self) -> &str {
        self.body["message"].as_str().unwrap_or_default()
    }

    /// The values of the `Warning` headers.
    pub fn warnings(&self) -> Vec<&str> {
        self.headers.get_all("warning").iter().map(|value| value.to_str().unwrap()).collect()
    }
}

impl WatchStream {
    /// The next event, or null once the watch has ended.
    pub async fn next(&mut self) -> Value {
        loop {
            if let Some(end) = self.unread.iter().position(|byte| *byte == b'\n') {
                return serde_json::from_slice(self.unread.drain(..=end).as_slice()).unwrap();
            }
            let Some(frame) = tokio::time::timeout(WAIT_TIMEOUT, self.body.frame()).await.unwrap() else {
                return Value::Null;
            };
            self.unread.extend_from_slice(frame.unwrap().data_ref().unwrap());
        }
    }
}
