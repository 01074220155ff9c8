//! One REST request.

use coracle_apiserver::Front;
use http::{HeaderMap, Response};
use http_body_util::BodyExt;
use serde_json::Value;
use tonic::body::Body;
use tower::ServiceExt;

use crate::PATIENCE;

#[must_use]
pub struct Call {
    front: Front,
    head: http::request::Builder,
    token: String,
    body: String,
}

pub struct Answer {
    pub code: u16,
    pub headers: HeaderMap,
    /// A body that is not JSON is one string.
    pub body: Value,
}

/// An open watch.
pub struct Events {
    body: Body,
    unread: Vec<u8>,
}

impl Call {
    pub(crate) fn new(front: Front, method: &str, path: &str) -> Self {
        let head = http::Request::builder().method(method).uri(path).header("user-agent", "test");
        Self { front, head, token: String::new(), body: String::new() }
    }

    /// Calls as someone else, or as nobody if the token is empty.
    pub fn token(self, token: &str) -> Self {
        Self { token: token.to_owned(), ..self }
    }

    pub fn header(self, name: &str, value: &str) -> Self {
        Self { head: self.head.header(name, value), ..self }
    }

    /// Also names the manager of the fields that the request writes.
    pub fn user_agent(mut self, name: &'static str) -> Self {
        self.head.headers_mut().unwrap().insert("user-agent", http::HeaderValue::from_static(name));
        self
    }

    pub fn body(self, content_type: &str, body: impl Into<String>) -> Self {
        Self { body: body.into(), ..self.header("content-type", content_type) }
    }

    pub fn json(self, body: &Value) -> Self {
        self.body("application/json", body.to_string())
    }

    async fn open(self) -> Response<Body> {
        let head = if self.token.is_empty() {
            self.head
        } else {
            self.head.header("authorization", format!("Bearer {}", self.token))
        };
        self.front.oneshot(head.body(self.body).unwrap()).await.unwrap()
    }

    pub async fn send(self) -> Answer {
        let (head, body) = self.open().await.into_parts();
        let bytes = body.collect().await.unwrap().to_bytes();
        let body = serde_json::from_slice(&bytes).unwrap_or_else(|_| String::from_utf8_lossy(&bytes).into());
        Answer { code: head.status.as_u16(), headers: head.headers, body }
    }

    pub async fn watch(self) -> Events {
        let response = self.open().await;
        assert_eq!(response.status(), 200);
        Events { body: response.into_body(), unread: Vec::new() }
    }
}

impl Answer {
    #[track_caller]
    pub fn success(self) -> Value {
        assert!(self.code < 300, "{}: {:#}", self.code, self.body);
        self.body
    }

    pub fn message(&self) -> &str {
        self.body["message"].as_str().unwrap_or_default()
    }

    pub fn warnings(&self) -> Vec<&str> {
        self.headers.get_all("warning").iter().map(|value| value.to_str().unwrap()).collect()
    }
}

impl Events {
    /// The next event, or null once the watch has ended.
    pub async fn next(&mut self) -> Value {
        loop {
            if let Some(end) = self.unread.iter().position(|byte| *byte == b'\n') {
                return serde_json::from_slice(self.unread.drain(..=end).as_slice()).unwrap();
            }
            let Some(frame) = tokio::time::timeout(PATIENCE, self.body.frame()).await.unwrap() else {
                return Value::Null;
            };
            self.unread.extend_from_slice(frame.unwrap().data_ref().unwrap());
        }
    }
}
