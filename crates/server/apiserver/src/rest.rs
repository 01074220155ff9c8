//! Serves Kubernetes' REST API by translating URLs, media types and bodies into registry calls.

mod accept;
mod aggregated;
mod body;
mod discovery;
mod health;
mod list_body;
mod metrics_api;
mod openapi;
mod page;
mod proxy;
mod query;
mod render;
mod reply;
mod resources;
mod route;
mod streams;
mod watch;
mod websocket;

use std::sync::Arc;

use coracle_api::Result;
use coracle_registry::Registry;
use coracle_registry::authz::RequestInfo;
use coracle_registry::errors::method_not_allowed;
use futures::FutureExt;
use http::{Method, Response};
use tonic::body::Body;

use self::accept::ResponseFormat;
use self::query::Query;
use self::reply::Reply;
use self::route::Route;
pub(crate) use self::route::is_served_by_node;
use crate::aggregation::Destination;
use crate::backup;
use crate::context::CallContext;
use crate::state::ServerState;

/// One HTTP request without its body, together with the server state that its handler needs.
struct RestRequest<'a> {
    state: &'a ServerState,
    registry: &'a Registry,
    head: &'a http::request::Parts,
    query: Query,
}

impl RestRequest<'_> {
    /// Returns a header's value, or an empty string if the header is absent.
    fn header(&self, name: http::HeaderName) -> &str {
        self.head.headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default()
    }

    /// Chooses the format of the response from those for which `is_offered` is true.
    fn negotiate(&self, is_offered: impl Fn(ResponseFormat) -> bool) -> Result<ResponseFormat> {
        accept::negotiate(self.header(http::header::ACCEPT), is_offered)
    }

    /// Returns the host and port that the client used to reach this server.
    fn host(&self) -> &str {
        self.head.uri.authority().map_or(self.header(http::header::HOST), |authority| authority.as_str())
    }
}

/// Handles one REST request. `context` is the result of authentication, and an error in it becomes the response.
pub(crate) async fn handle(
    state: &ServerState,
    context: &Result<Arc<CallContext>>,
    request: http::Request<Body>,
) -> Response<Body> {
    let (head, body) = request.into_parts();
    let call = RestRequest {
        state,
        registry: &state.registry,
        head: &head,
        query: Query::parse(head.uri.query().unwrap_or_default()),
    };
    let context = match context {
        Ok(context) => context,
        Err(error) => return Reply::from(error.clone()).send(&call),
    };
    let reply = dispatch(&call, context, body).await.unwrap_or_else(Reply::from);
    let response = reply.send(&call);
    match context
        .active_request
        .as_ref()
        .map_or(Ok(()), |active_request| active_request.admit_response(&head.method, response.body()))
    {
        Ok(()) => response,
        Err(error) => Reply::from(error).send(&call),
    }
}

fn destination(state: &ServerState, route: &Route) -> Option<Destination> {
    let (group, version) = route.group_version()?;
    state.aggregator.destination(group, version)
}

/// Whether the answer for this path comes from an extension server or from the nodes, in whole or in part.
pub(crate) fn is_aggregated(state: &ServerState, path: &str) -> bool {
    let is_merged = path.trim_end_matches('/') == "/apis" || path.starts_with("/openapi/");
    (is_merged && state.aggregator.has_extensions()) || destination(state, &Route::parse(path)).is_some()
}

/// Returns what a request will be authorized as, or `None` if its method has no verb.
pub(crate) fn request_info(method: &Method, uri: &http::Uri) -> Option<RequestInfo> {
    match Route::parse(uri.path()) {
        Route::Resource(route) => {
            let (verb, target) = route.attributes(method, &Query::parse(uri.query().unwrap_or_default())).ok()?;
            Some(RequestInfo::Resource(verb, target))
        }
        Route::Other(_) => Some(RequestInfo::Path(method.as_str().to_lowercase(), uri.path().to_owned())),
    }
}

async fn dispatch(call: &RestRequest<'_>, context: &CallContext, body: Body) -> Result<Reply> {
    let user = context.user();
    let method = &call.head.method;
    let path = call.head.uri.path();
    let is_read = matches!(*method, Method::GET | Method::HEAD);
    let route = Route::parse(path);
    // These handlers are boxed, so that other requests do not allocate room for their state.
    if let Some(destination) = destination(call.state, &route) {
        return aggregated::handle(call, context, destination, route, body).boxed().await;
    }
    match route {
        Route::Resource(route) if route.is_proxy() => proxy::handle(call, context, route.target, body).boxed().await,
        Route::Resource(route) => resources::handle(call, context, route, body).await,
        Route::Other(_) if path == backup::PATH && method == Method::GET => {
            backup::take(call.state, user, &call.head.headers).map(Reply::download)
        }
        Route::Other(segments) if is_read && segments == [page::PATH] => Ok(page::handle(user)),
        Route::Other(segments) if is_read && segments == page::CLOCK_PATH => {
            page::stream_clock(user, call.registry.clock())
        }
        Route::Other(segments) => {
            call.registry.authorizer().authorize_path(user, &method.as_str().to_lowercase(), path)?;
            let segments: Vec<&str> = segments.iter().map(String::as_str).collect();
            let found = match segments.as_slice() {
                [page::PATH] => return Err(method_not_allowed()),
                // Load balancers also probe with OPTIONS, so health checks accept any method.
                [probe, check @ ..] if health::PROBES.contains(probe) => {
                    return Ok(health::handle(call, probe, &check.join("/")).unwrap_or_else(Reply::page_not_found));
                }
                ["openapi", rest @ ..] => openapi::handle(call, user, rest).boxed().await?,
                other => discovery::handle(call, other)?,
            };
            match found {
                Some(_) if method != Method::GET => Err(method_not_allowed()),
                found => Ok(found.unwrap_or_else(Reply::page_not_found)),
            }
        }
    }
}
