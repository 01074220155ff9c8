//! Builds a REST request from the fields of a gRPC call, and sends it to this server as the caller.

use std::convert::Infallible;

use coracle_api::{Result, Status};
use coracle_json::{Value, json};
use coracle_proto::v1;
use coracle_registry::errors::MAX_BODY_BYTES;
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use http::header::{ACCEPT, AUTHORIZATION, CONTENT_TYPE, USER_AGENT, WARNING};
use http::request::Builder;
use http::{HeaderMap, Method, Request, Response};
use http_body_util::BodyExt;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use tokio_util::codec::{FramedRead, LinesCodec};
use tokio_util::io::StreamReader;
use tonic::body::Body;
use tower::ServiceExt;
use tower::util::BoxCloneSyncService;

use crate::grpc::convert;
use crate::limits::collect_body;

const JSON: &str = "application/json";
const MAX_RESPONSE_BYTES: usize = 256 << 20;
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_');

/// The whole server as an HTTP service. The router puts it into a gRPC call's extensions.
pub(crate) type RestService = BoxCloneSyncService<Request<Body>, Response<Body>, Infallible>;

/// Sends requests as one gRPC caller.
#[derive(Clone)]
pub(super) struct RestClient {
    pub(super) service: RestService,
    pub(super) token: String,
    /// The `Impersonate-*` headers that have yet to be checked.
    pub(super) impersonation: HeaderMap,
    pub(super) user_agent: String,
}

/// A successful response.
pub(super) struct Answer {
    pub(super) code: u16,
    pub(super) body: Value,
    pub(super) warnings: Vec<String>,
}

async fn read(body: Body) -> Result<Vec<u8>> {
    collect_body(body, MAX_RESPONSE_BYTES).await.map_err(Status::internal)
}

fn parse(json: &[u8]) -> Result<Value> {
    let parsed = serde_json::from_slice(json).ok().filter(Value::is_object);
    parsed.ok_or_else(|| Status::internal("the extension server's answer is not a JSON object"))
}

impl RestClient {
    /// Returns the response if it is a success.
    async fn send(self, request: Builder, body: String) -> Result<Response<Body>> {
        let request =
            request.header(AUTHORIZATION, format!("Bearer {}", self.token)).header(USER_AGENT, self.user_agent);
        let mut request = request.body(Body::new(body)).map_err(Status::bad_request)?;
        request.headers_mut().extend(self.impersonation);
        let Ok(response) = self.service.oneshot(request).await;
        match response.status() {
            code if code.is_success() => Ok(response),
            code => Err(Status::from_response(code.as_u16(), &read(response.into_body()).await?)),
        }
    }

    pub(super) async fn document(self, path: &str, accept: &str) -> Result<Value> {
        let response = self.send(Request::get(path).header(ACCEPT, accept), String::new()).await?;
        parse(&read(response.into_body()).await?)
    }
}

/// A request for one resource.
#[derive(Clone)]
pub(super) struct RestCall {
    client: RestClient,
    resource: v1::Resource,
    namespace: String,
    /// The object's name and its subresource. Either may be empty.
    suffix: [String; 2],
    query: Vec<(&'static str, String)>,
    content_type: &'static str,
    body: String,
}

impl RestCall {
    pub(super) fn new(client: RestClient, resource: v1::Resource) -> Self {
        let namespace = String::new();
        Self {
            client,
            resource,
            namespace,
            suffix: Default::default(),
            query: Vec::new(),
            content_type: JSON,
            body: String::new(),
        }
    }

    /// Makes the request one for an object, which must have a name.
    pub(super) fn object(self, namespace: &str, name: &str, subresource: &str) -> Result<Self> {
        if name.is_empty() {
            return Err(Status::bad_request("name is required"));
        }
        Ok(Self { namespace: namespace.to_owned(), suffix: [name, subresource].map(str::to_owned), ..self })
    }

    /// Makes the request one for the selected objects.
    pub(super) fn selection(self, selection: &Option<v1::Selection>) -> Self {
        let v1::Selection { namespace, label_selector, field_selector } = selection.clone().unwrap_or_default();
        Self { namespace, ..self }
            .parameter("labelSelector", &label_selector)
            .parameter("fieldSelector", &field_selector)
    }

    /// Adds a parameter to the query, unless its value is empty.
    pub(super) fn parameter(mut self, name: &'static str, value: &str) -> Self {
        self.query.extend((!value.is_empty()).then(|| (name, value.to_owned())));
        self
    }

    /// Adds the body and the options of a create, an update or a patch.
    pub(super) fn write(self, options: Option<v1::WriteOptions>, content_type: &'static str, body: String) -> Self {
        let options = options.unwrap_or_default();
        let validation = match options.field_validation() {
            v1::FieldValidation::Unspecified => "",
            v1::FieldValidation::Ignore => "Ignore",
            v1::FieldValidation::Warn => "Warn",
            v1::FieldValidation::Strict => "Strict",
        };
        Self { content_type, body, ..self }
            .parameter("dryRun", if options.dry_run { "All" } else { "" })
            .parameter("fieldManager", &options.field_manager)
            .parameter("fieldValidation", validation)
    }

    async fn begin(self, method: Method) -> Result<Response<Body>> {
        let v1::Resource { group, version, plural } = &self.resource;
        if plural.is_empty() {
            return Err(Status::bad_request("resource, with a version and a plural, is required"));
        }
        let scope = if self.namespace.is_empty() { "" } else { "namespaces" };
        let segments: [&str; 8] =
            ["apis", group, version, scope, &self.namespace, plural, &self.suffix[0], &self.suffix[1]];
        let segments = segments.into_iter().filter(|segment| !segment.is_empty());
        let mut uri: String = segments.map(|segment| format!("/{}", utf8_percent_encode(segment, ESCAPED))).collect();
        for (index, (name, value)) in self.query.iter().enumerate() {
            let separator = if index == 0 { '?' } else { '&' };
            uri.push_str(&format!("{separator}{name}={}", utf8_percent_encode(value, ESCAPED)));
        }
        let request =
            Request::builder().method(method).uri(uri).header(ACCEPT, JSON).header(CONTENT_TYPE, self.content_type);
        self.client.send(request, self.body).await
    }

    pub(super) async fn send(self, method: Method) -> Result<Answer> {
        let (head, body) = self.begin(method).await?.into_parts();
        let quoted = head.headers.get_all(WARNING).iter().filter_map(|line| line.to_str().ok()?.split_once('"'));
        let warnings = quoted.map(|(_, text)| text.strip_suffix('"').unwrap_or(text).replace("\\\"", "\"")).collect();
        Ok(Answer { code: head.status.as_u16(), body: parse(&read(body).await?)?, warnings })
    }

    pub(super) async fn delete(self, options: Option<v1::DeleteOptions>) -> Result<Answer> {
        let mut options = json!(convert::delete_options(options)?);
        options["kind"] = "DeleteOptions".into();
        options["apiVersion"] = "v1".into();
        Self { body: options.to_string(), ..self }.send(Method::DELETE).await
    }

    /// Opens a watch, and returns its events.
    pub(super) async fn watch(self) -> Result<BoxStream<'static, Result<Value>>> {
        let body = self.parameter("watch", "true").begin(Method::GET).await?.into_body();
        let bytes = StreamReader::new(body.into_data_stream().map_err(std::io::Error::other));
        let lines = FramedRead::new(bytes, LinesCodec::new_with_max_length(2 * MAX_BODY_BYTES));
        Ok(lines.map(|line| parse(line.map_err(Status::internal)?.as_bytes())).boxed())
    }
}
