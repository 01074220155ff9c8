//! The `proxy` subresources of pods, Services and nodes, which pass an HTTP request on to a port.

mod backend;
mod html;
mod kubelet;
mod links;

use coracle_api::{ObjectKey, Reason, Result, Status};
use coracle_json::json;
use coracle_registry::attributes::{Target, Verb};
use coracle_registry::errors::method_not_allowed;
use coracle_registry::request::Request;
use http::Method;
use http::header::LOCATION;
use percent_encoding::percent_decode_str;
use tonic::body::Body;

use self::backend::Address;
use super::{Reply, RestRequest};
use crate::context::CallContext;
use crate::reverse_proxy;
use crate::webhook::trust;

/// Authorizes and admits a request, and passes it on.
pub(super) async fn handle(call: &RestRequest<'_>, context: &CallContext, target: Target, body: Body) -> Result<Reply> {
    let verb = match call.head.method {
        Method::GET | Method::HEAD | Method::OPTIONS => Verb::Get,
        Method::POST => Verb::Create,
        Method::PUT => Verb::Update,
        Method::PATCH => Verb::Patch,
        Method::DELETE => Verb::Delete,
        _ => return Err(method_not_allowed()),
    };
    let request = context.authorize(call.state, verb, target.with_subresource("proxy")).await?;
    let reply = context.request.finish(pass_on(call, &request, body).await).unwrap_or_else(Reply::from);
    Ok(reply.with_warnings(&request.take_warnings()))
}

fn unreachable(error: impl std::fmt::Display) -> Status {
    Status::new(Reason::ServiceUnavailable, format_args!("error trying to reach service: {error:#}"))
}

async fn pass_on(call: &RestRequest<'_>, request: &Request, body: Body) -> Result<Reply> {
    let whole = call.head.uri.path();
    let prefix_segments = if request.kind().namespaced { 7 } else { 5 };
    let prefix_length = whole.match_indices('/').nth(prefix_segments).map_or(whole.len(), |(index, _)| index);
    let (prefix, path) = whole.split_at(prefix_length);
    let decoded = percent_decode_str(path).decode_utf8_lossy().into_owned();
    let options = if path.is_empty() { json!({}) } else { json!({"path": decoded}) };
    call.registry.admit_connection(request, options).await?;

    let kind = &*request.kind().singular;
    let id = &request.key.name;
    let address =
        Address::parse(id).ok_or_else(|| Status::bad_request(format_args!("invalid {kind} request {id:?}")))?;
    let key = ObjectKey::new(&request.key.namespace, address.name);
    let backend = match kind {
        "pod" => backend::of_pod(call.state, &key, &address)?,
        "service" => backend::of_service(call.state, &key, &address)?,
        _ => match backend::of_node(call.state, &key, &address)? {
            Some(backend) => backend,
            None => return kubelet::handle(call, &key.name, path).await,
        },
    };
    // Without the slash, a page's relative links would lead out of the proxy.
    let is_read = matches!(call.head.method, Method::GET | Method::HEAD);
    if path.is_empty() && is_read && !reverse_proxy::is_upgrade(&call.head.headers) {
        let query = call.head.uri.query().map(|query| format!("?{query}")).unwrap_or_default();
        return Ok(Reply::text("").with_code(301).with_header(LOCATION, &format!("{prefix}/{query}")));
    }
    let outgoing =
        reverse_proxy::outgoing_request(call.head, body, call.host(), if path.is_empty() { "/" } else { path });
    let outgoing = outgoing.map_err(Status::bad_request)?;
    let connection = call.state.dialer.connect(&backend).await.map_err(unreachable)?;
    // As in Kubernetes, any certificate is accepted.
    let tls = address.is_https.then(trust::unverified_tls).transpose().map_err(Status::internal)?;
    let tls = tls.map(|config| (config, "localhost"));
    let response = reverse_proxy::exchange(connection, tls, outgoing, &call.state.node_streams.closing).await;
    let response = links::rewrite(response.map_err(unreachable)?, call.host(), prefix).await;
    response.map(Reply::proxied).map_err(unreachable)
}
