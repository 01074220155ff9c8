//! Builds HTTP responses in the encoding that the client accepts.

use bytes::Bytes;
use coracle_api::{Result, Status};
use coracle_json::{Value, json};
use futures::StreamExt;
use futures::stream::BoxStream;
use http::header::{CACHE_CONTROL, CONTENT_TYPE, USER_AGENT, WARNING, X_CONTENT_TYPE_OPTIONS};
use http::{HeaderMap, HeaderValue, Response, StatusCode};
use http_body::{Body as _, Frame};
use http_body_util::{Full, StreamBody};
use tonic::body::Body;

use super::RestRequest;
use super::accept::{Encoding, JSON, ResponseFormat, Shape};
use super::list_body::{CHUNK_BYTES, ListBody};
use crate::error::to_http;

/// Kubernetes' limit on the total length of a response's warnings.
const MAX_WARNING_CHARS: usize = 4096;
/// The length to which each warning is truncated once the total exceeds [`MAX_WARNING_CHARS`].
const TRUNCATED_WARNING_CHARS: usize = 256;

enum Content {
    /// JSON, which is sent in the encoding that its route has negotiated.
    Document(Vec<u8>, ResponseFormat),
    /// A JSON list that is not written yet, so that a large one can be sent in chunks.
    List(Box<ListBody>, ResponseFormat),
    /// An error Status in JSON. It is sent as JSON if the client accepts no supported encoding, rather than replaced by
    /// a 406.
    Failure(Vec<u8>),
    Raw(&'static str, Bytes),
    Stream(&'static str, BoxStream<'static, Bytes>),
    Body(&'static str, Body),
    /// Another server's body, whose headers are sent as they are.
    Proxied(Body),
}

/// A response whose body has not been encoded yet.
pub(super) struct Reply {
    pub(super) code: u16,
    content: Content,
    headers: HeaderMap,
}

impl Reply {
    fn new(content: Content) -> Self {
        Self { code: 200, content, headers: HeaderMap::new() }
    }

    /// Creates a response from serialized JSON, which is converted to the negotiated encoding when it is sent.
    pub(super) fn document(json: Vec<u8>, accepted: ResponseFormat) -> Self {
        Self::new(Content::Document(json, accepted))
    }

    /// Like [`Self::document`], for a list.
    pub(super) fn list(list: ListBody, accepted: ResponseFormat) -> Self {
        Self::new(Content::List(Box::new(list), accepted))
    }

    /// Creates a response from a JSON value.
    pub(super) fn value(value: &Value, accepted: ResponseFormat) -> Self {
        Self::document(value.to_string().into_bytes(), accepted)
    }

    /// Creates a response whose bytes are sent unchanged.
    pub(super) fn raw(content_type: &'static str, bytes: impl Into<Bytes>) -> Self {
        Self::new(Content::Raw(content_type, bytes.into()))
    }

    /// Creates a plain-text response.
    pub(super) fn text(text: impl Into<Bytes>) -> Self {
        Self::raw("text/plain; charset=utf-8", text)
    }

    /// Creates a response whose chunks are sent as they are produced.
    pub(super) fn stream(content_type: &'static str, chunks: BoxStream<'static, Bytes>) -> Self {
        Self::new(Content::Stream(content_type, chunks))
    }

    /// Creates a streamed binary response.
    pub(super) fn download(chunks: impl Iterator<Item = Bytes> + Send + 'static) -> Self {
        Self::stream("application/octet-stream", futures::stream::iter(chunks).boxed())
    }

    /// Creates a response from a body that may fail partway.
    pub(super) fn body(content_type: &'static str, body: Body) -> Self {
        Self::new(Content::Body(content_type, body))
    }

    /// Passes on another server's response.
    pub(super) fn proxied(response: Response<Body>) -> Self {
        let (head, body) = response.into_parts();
        Self { code: head.status.as_u16(), content: Content::Proxied(body), headers: head.headers }
    }

    /// Creates a Status of `Success` with one additional field.
    pub(super) fn success(field: &str, value: Value, accepted: ResponseFormat) -> Self {
        let status = json!({"kind": "Status", "apiVersion": "v1", "metadata": {}, "status": "Success", field: value});
        Self::value(&status, accepted)
    }

    /// Creates the plain-text 404 that Kubernetes returns for an unknown path.
    pub(super) fn page_not_found() -> Self {
        Self::text("404 page not found\n").with_code(404)
    }

    /// Sets the HTTP status code.
    pub(super) fn with_code(self, code: u16) -> Self {
        Self { code, ..self }
    }

    /// Sets a header. A value that is not valid in a header is dropped.
    pub(super) fn with_header(mut self, name: http::HeaderName, value: &str) -> Self {
        self.headers.extend(HeaderValue::try_from(value).map(|value| (name, value)));
        self
    }

    /// Adds a `Warning` header for each warning.
    pub(super) fn with_warnings(mut self, warnings: &[String]) -> Self {
        for warning in truncate_warnings(warnings) {
            let quoted = warning.replace('\\', r"\\").replace('"', "\\\"");
            // `from_bytes` is used because it accepts text that is not ASCII.
            if let Ok(value) = HeaderValue::from_bytes(format!("299 - \"{quoted}\"").as_bytes()) {
                self.headers.append(WARNING, value);
            }
        }
        self
    }

    /// Encodes the body and builds the HTTP response.
    pub(super) fn send(self, call: &RestRequest) -> Response<Body> {
        let full_body = |(content_type, bytes): (&'static str, Bytes)| (content_type, Body::new(Full::new(bytes)));
        let (content_type, body) = match self.content {
            Content::Document(json, accepted) => match encode(call, json, accepted) {
                Ok(encoded) => full_body(encoded),
                Err(error) => return Self::raw(JSON, error.to_json()).with_code(error.code).send(call),
            },
            Content::List(list, accepted) => {
                let is_compact_json =
                    accepted.encoding == Encoding::Json && !accepted.pretty && !wants_indentation(call);
                if !is_compact_json || list.size_hint().lower() <= CHUNK_BYTES as u64 {
                    return Self { content: Content::Document(list.into_bytes(), accepted), ..self }.send(call);
                }
                (JSON, Body::new(*list))
            }
            Content::Failure(json) => {
                let accepted =
                    call.negotiate(|format| format.shape == Shape::Object).unwrap_or(ResponseFormat::DEFAULT);
                return Self { content: Content::Document(json, accepted), ..self }.send(call);
            }
            Content::Raw(content_type, bytes) => full_body((content_type, bytes)),
            Content::Body(content_type, body) => (content_type, body),
            Content::Proxied(body) => ("", body),
            Content::Stream(content_type, chunks) => {
                (content_type, Body::new(StreamBody::new(chunks.map(|chunk| Ok::<_, Status>(Frame::data(chunk))))))
            }
        };
        let mut response = Response::new(body);
        *response.status_mut() = StatusCode::from_u16(self.code).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
        *response.headers_mut() = self.headers;
        if content_type.is_empty() {
            return response;
        }
        for (name, value) in
            [(CONTENT_TYPE, content_type), (CACHE_CONTROL, "no-cache, private"), (X_CONTENT_TYPE_OPTIONS, "nosniff")]
        {
            response.headers_mut().entry(name).or_insert(HeaderValue::from_static(value));
        }
        response
    }
}

/// Truncates and drops warnings as Kubernetes does, if their total length exceeds the limit.
fn truncate_warnings(warnings: &[String]) -> impl Iterator<Item = &str> {
    let mut total = 0;
    let first_over_limit = warnings.iter().position(|warning| {
        total += warning.chars().count();
        total > MAX_WARNING_CHARS
    });
    let mut written = 0;
    warnings.iter().enumerate().map_while(move |(index, warning)| {
        let Some(first_over_limit) = first_over_limit else { return Some(warning.as_str()) };
        let truncated =
            warning.char_indices().nth(TRUNCATED_WARNING_CHARS).map_or(warning.as_str(), |(end, _)| &warning[..end]);
        let has_room = index <= first_over_limit || written < MAX_WARNING_CHARS;
        written += truncated.chars().count();
        has_room.then_some(truncated)
    })
}

/// Converts JSON to the negotiated encoding, and returns the content type and the body.
fn encode(call: &RestRequest, json: Vec<u8>, accepted: ResponseFormat) -> Result<(&'static str, Bytes)> {
    // A list of objects at the nesting limit is too deep to parse again. It is then sent unchanged, which is also valid
    // YAML.
    let body = match accepted.encoding {
        Encoding::Protobuf => to_protobuf(&json)?,
        Encoding::Yaml => parse(&json).map_or(json, |value| coracle_schema::text::to_yaml(&value).into()),
        Encoding::Json if accepted.pretty || wants_indentation(call) => {
            parse(&json).map_or(json, |value| format!("{value:#}\n").into())
        }
        Encoding::Json => json,
    };
    Ok((accepted.encoding.media_type(), body.into()))
}

/// Returns whether to pretty-print JSON. As in Kubernetes, that is the default for curl, Wget and browsers.
fn wants_indentation(call: &RestRequest) -> bool {
    match call.query.text("pretty") {
        "" => {
            let user_agent = call.header(USER_AGENT);
            ["curl", "Wget", "Mozilla"].iter().any(|name| user_agent.starts_with(name))
        }
        given => matches!(given, "1" | "t" | "T" | "true" | "True" | "TRUE"),
    }
}

fn parse(json: &[u8]) -> Result<Value> {
    serde_json::from_slice(json).map_err(Status::internal)
}

/// Converts JSON to Kubernetes' protobuf encoding.
pub(super) fn to_protobuf(json: &[u8]) -> Result<Vec<u8>> {
    coracle_schema::protobuf::encode(json).map_err(Status::internal)
}

impl From<Status> for Reply {
    fn from(status: Status) -> Self {
        let (mut head, json) = to_http(&status).into_parts();
        // The content type depends on what the client accepts, and is set when the reply is sent.
        head.headers.remove(CONTENT_TYPE);
        Self { code: head.status.as_u16(), content: Content::Failure(json.into_bytes()), headers: head.headers }
    }
}
