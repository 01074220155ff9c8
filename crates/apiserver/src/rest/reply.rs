//! Responses, and the one place where a Status becomes one.

use bytes::Bytes;
use coracle_api::Status;
use coracle_json::{Value, json};
use futures::StreamExt;
use futures::stream::BoxStream;
use http::header::{ACCEPT, CACHE_CONTROL, CONTENT_TYPE, RETRY_AFTER, USER_AGENT, WARNING, X_CONTENT_TYPE_OPTIONS};
use http::{HeaderMap, HeaderValue, Response, StatusCode};
use http_body::Frame;
use http_body_util::{Full, StreamBody};
use tonic::body::Body;

use super::{Call, accept};

const JSON: &str = "application/json";

enum Content {
    /// Sent as YAML or indented, if the caller wants that.
    Json(Vec<u8>),
    Raw(&'static str, Bytes),
    Stream(BoxStream<'static, Bytes>),
    Download(BoxStream<'static, Bytes>),
    Body(&'static str, Body),
}

pub(super) struct Reply {
    pub(super) code: u16,
    content: Content,
    headers: HeaderMap,
}

impl Reply {
    fn new(content: Content) -> Self {
        Self { code: 200, content, headers: HeaderMap::new() }
    }

    pub(super) fn json(bytes: Vec<u8>) -> Self {
        Self::new(Content::Json(bytes))
    }

    pub(super) fn value(value: &Value) -> Self {
        Self::json(value.to_string().into_bytes())
    }

    pub(super) fn raw(content_type: &'static str, bytes: impl Into<Bytes>) -> Self {
        Self::new(Content::Raw(content_type, bytes.into()))
    }

    pub(super) fn text(text: impl Into<Bytes>) -> Self {
        Self::raw("text/plain; charset=utf-8", text)
    }

    /// Lines of JSON, sent as they come.
    pub(super) fn stream(lines: BoxStream<'static, Bytes>) -> Self {
        Self::new(Content::Stream(lines))
    }

    pub(super) fn download(chunks: impl Iterator<Item = Bytes> + Send + 'static) -> Self {
        Self::new(Content::Download(futures::stream::iter(chunks).boxed()))
    }

    pub(super) fn body(content_type: &'static str, body: Body) -> Self {
        Self::new(Content::Body(content_type, body))
    }

    /// A Status that says all went well, with one more field.
    pub(super) fn success(field: &str, value: Value) -> Self {
        Self::value(&json!({"kind": "Status", "apiVersion": "v1", "metadata": {}, "status": "Success", field: value}))
    }

    pub(super) fn no_such_page() -> Self {
        Self::text("404 page not found\n").with_code(404)
    }

    pub(super) fn with_code(self, code: u16) -> Self {
        Self { code, ..self }
    }

    pub(super) fn with_header(mut self, name: http::HeaderName, value: &str) -> Self {
        self.headers.extend(HeaderValue::try_from(value).map(|value| (name, value)));
        self
    }

    pub(super) fn with_warnings(mut self, warnings: &[String]) -> Self {
        for warning in warnings {
            let quoted = warning.replace('\\', r"\\").replace('"', "\\\"");
            if let Ok(value) = HeaderValue::try_from(format!("299 - \"{quoted}\"")) {
                self.headers.append(WARNING, value);
            }
        }
        self
    }

    pub(super) fn send(self, call: &Call) -> Response<Body> {
        let whole = |(content_type, bytes): (&'static str, Bytes)| (content_type, Body::new(Full::new(bytes)));
        let (content_type, body) = match self.content {
            Content::Json(bytes) => whole(restyled(call, &bytes).unwrap_or((JSON, bytes.into()))),
            Content::Raw(content_type, bytes) => whole((content_type, bytes)),
            Content::Download(chunks) => {
                let frames = chunks.map(|chunk| Ok::<_, Status>(Frame::data(chunk)));
                ("application/octet-stream", Body::new(StreamBody::new(frames)))
            }
            Content::Body(content_type, body) => (content_type, body),
            Content::Stream(lines) => {
                (JSON, Body::new(StreamBody::new(lines.map(|line| Ok::<_, Status>(Frame::data(line))))))
            }
        };
        let mut response = Response::new(body);
        *response.status_mut() = StatusCode::from_u16(self.code).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
        *response.headers_mut() = self.headers;
        for (name, value) in
            [(CONTENT_TYPE, content_type), (CACHE_CONTROL, "no-cache, private"), (X_CONTENT_TYPE_OPTIONS, "nosniff")]
        {
            response.headers_mut().entry(name).or_insert(HeaderValue::from_static(value));
        }
        response
    }
}

/// The YAML or the indented form, if one is wanted. Like Kubernetes, this indents for curl and for browsers.
fn restyled(call: &Call, json: &[u8]) -> Option<(&'static str, Bytes)> {
    let for_a_person = || ["curl", "Wget", "Mozilla"].iter().any(|name| call.header(USER_AGENT).starts_with(name));
    let parsed = || serde_json::from_slice::<Value>(json).ok();
    if accept::negotiate(call.header(ACCEPT)).is_ok_and(|accepted| accepted.yaml) {
        Some(("application/yaml", coracle_schema::text::to_yaml(&parsed()?).into()))
    } else if call.query.flag("pretty").unwrap_or_else(for_a_person) {
        Some((JSON, format!("{:#}\n", parsed()?).into()))
    } else {
        None
    }
}

impl From<Status> for Reply {
    fn from(status: Status) -> Self {
        let mut reply = Self::json(status.to_json().into_bytes()).with_code(status.code);
        if let Some(seconds) = status.details.and_then(|details| details.retry_after_seconds) {
            reply.headers.insert(RETRY_AFTER, seconds.into());
        }
        reply
    }
}
