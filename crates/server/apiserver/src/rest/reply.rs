//! Responses, in the encoding that the client accepts.

use bytes::Bytes;
use coracle_api::{Result, Status};
use coracle_json::{Value, json};
use futures::StreamExt;
use futures::stream::BoxStream;
use http::header::{CACHE_CONTROL, CONTENT_TYPE, USER_AGENT, WARNING, X_CONTENT_TYPE_OPTIONS};
use http::{HeaderMap, HeaderValue, Response, StatusCode};
use http_body::Frame;
use http_body_util::{Full, StreamBody};
use tonic::body::Body;

use super::Call;
use super::accept::{self, Accepted, Encoding, JSON, Shape};
use crate::error::to_http;

/// Kubernetes' limits. Once all of a reply's warnings pass the first, each is cut to the second.
const MAX_WARNING_CHARS: usize = 4096;
const CUT_WARNING_CHARS: usize = 256;

enum Content {
    /// JSON, which is sent in the encoding that its route has negotiated.
    Document(Vec<u8>, Accepted),
    /// A failure in JSON. No client is refused one, whatever it accepts.
    Failure(Vec<u8>),
    Raw(&'static str, Bytes),
    Stream(&'static str, BoxStream<'static, Bytes>),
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

    pub(super) fn document(json: Vec<u8>, accepted: Accepted) -> Self {
        Self::new(Content::Document(json, accepted))
    }

    pub(super) fn value(value: &Value, accepted: Accepted) -> Self {
        Self::document(value.to_string().into_bytes(), accepted)
    }

    pub(super) fn raw(content_type: &'static str, bytes: impl Into<Bytes>) -> Self {
        Self::new(Content::Raw(content_type, bytes.into()))
    }

    pub(super) fn text(text: impl Into<Bytes>) -> Self {
        Self::raw("text/plain; charset=utf-8", text)
    }

    /// The chunks are sent as they come.
    pub(super) fn stream(content_type: &'static str, chunks: BoxStream<'static, Bytes>) -> Self {
        Self::new(Content::Stream(content_type, chunks))
    }

    pub(super) fn download(chunks: impl Iterator<Item = Bytes> + Send + 'static) -> Self {
        Self::stream("application/octet-stream", futures::stream::iter(chunks).boxed())
    }

    pub(super) fn body(content_type: &'static str, body: Body) -> Self {
        Self::new(Content::Body(content_type, body))
    }

    /// A Status that says all went well, with one more field.
    pub(super) fn success(field: &str, value: Value, accepted: Accepted) -> Self {
        let status = json!({"kind": "Status", "apiVersion": "v1", "metadata": {}, "status": "Success", field: value});
        Self::value(&status, accepted)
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
        for warning in within_limits(warnings) {
            let quoted = warning.replace('\\', r"\\").replace('"', "\\\"");
            // From bytes, because only those may be outside ASCII.
            if let Ok(value) = HeaderValue::from_bytes(format!("299 - \"{quoted}\"").as_bytes()) {
                self.headers.append(WARNING, value);
            }
        }
        self
    }

    pub(super) fn send(self, call: &Call) -> Response<Body> {
        let whole = |(content_type, bytes): (&'static str, Bytes)| (content_type, Body::new(Full::new(bytes)));
        let (content_type, body) = match self.content {
            Content::Document(json, accepted) => match encode(call, json, accepted) {
                Ok(encoded) => whole(encoded),
                Err(error) => return Self::raw(JSON, error.to_json()).with_code(error.code).send(call),
            },
            Content::Failure(json) => {
                let accepted = call.negotiate(|form| form.shape == Shape::Itself).unwrap_or(Accepted::PLAIN);
                return Self { content: Content::Document(json, accepted), ..self }.send(call);
            }
            Content::Raw(content_type, bytes) => whole((content_type, bytes)),
            Content::Body(content_type, body) => (content_type, body),
            Content::Stream(content_type, chunks) => {
                (content_type, Body::new(StreamBody::new(chunks.map(|chunk| Ok::<_, Status>(Frame::data(chunk))))))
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

fn within_limits(warnings: &[String]) -> impl Iterator<Item = &str> {
    let mut total = 0;
    let first_too_many = warnings.iter().position(|warning| {
        total += warning.chars().count();
        total > MAX_WARNING_CHARS
    });
    let mut written = 0;
    warnings.iter().enumerate().map_while(move |(index, warning)| {
        let Some(first_too_many) = first_too_many else { return Some(warning.as_str()) };
        let cut = warning.char_indices().nth(CUT_WARNING_CHARS).map_or(warning.as_str(), |(end, _)| &warning[..end]);
        let has_room = index <= first_too_many || written < MAX_WARNING_CHARS;
        written += cut.chars().count();
        has_room.then_some(cut)
    })
}

/// The content type and the body.
fn encode(call: &Call, json: Vec<u8>, accepted: Accepted) -> Result<(&'static str, Bytes)> {
    // A list of the deepest objects is too deep to parse again. It is then left as it is, which is YAML too.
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

/// Like Kubernetes, this indents for curl and for browsers.
fn wants_indentation(call: &Call) -> bool {
    match call.query.text("pretty") {
        "" => ["curl", "Wget", "Mozilla"].iter().any(|name| call.header(USER_AGENT).starts_with(name)),
        given => matches!(given, "1" | "t" | "T" | "true" | "True" | "TRUE"),
    }
}

fn parse(json: &[u8]) -> Result<Value> {
    serde_json::from_slice(json).map_err(Status::internal)
}

pub(super) fn to_protobuf(json: &[u8]) -> Result<Vec<u8>> {
    coracle_schema::protobuf::encode(&parse(json)?).ok_or_else(accept::not_acceptable)
}

impl From<Status> for Reply {
    fn from(status: Status) -> Self {
        let (mut head, json) = to_http(&status).into_parts();
        // The content type depends on what the client accepts, and is set when the reply is sent.
        head.headers.remove(CONTENT_TYPE);
        Self { code: head.status.as_u16(), content: Content::Failure(json.into_bytes()), headers: head.headers }
    }
}
