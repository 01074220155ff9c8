//! Kubernetes' REST API: URLs and media types in, registry calls out.

mod accept;
mod body;
mod discovery;
mod health;
mod openapi;
mod page;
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
use coracle_registry::errors::method_not_allowed;
use http::{Method, Response};
use tonic::body::Body;

use self::accept::Accepted;
use self::query::Query;
use self::reply::Reply;
use self::route::Route;
pub(crate) use self::route::is_for_a_node;
use crate::backup;
use crate::context::CallContext;
use crate::state::ServerState;

/// One HTTP request, apart from its body.
struct Call<'a> {
    state: &'a ServerState,
    registry: &'a Registry,
    head: &'a http::request::Parts,
    query: Query,
}

impl Call<'_> {
    /// Empty if the header is absent.
    fn header(&self, name: http::HeaderName) -> &str {
        self.head.headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default()
    }

    /// The form in which to answer, of those that the route offers.
    fn negotiate(&self, is_offered: impl Fn(Accepted) -> bool) -> Result<Accepted> {
        accept::negotiate(self.header(http::header::ACCEPT), is_offered)
    }

    /// The name and port by which the caller reached this server.
    fn host(&self) -> &str {
        self.head.uri.authority().map_or(self.header(http::header::HOST), |authority| authority.as_str())
    }
}

pub(crate) async fn answer(
    state: &ServerState,
    context: &Result<Arc<CallContext>>,
    request: http::Request<Body>,
) -> Response<Body> {
    let (head, body) = request.into_parts();
    let call = Call {
        state,
        registry: &state.registry,
        head: &head,
        query: Query::parse(head.uri.query().unwrap_or_default()),
    };
    let context = match context {
        Ok(context) => context,
        Err(refusal) => return Reply::from(refusal.clone()).send(&call),
    };
    let reply = dispatch(&call, context, body).await.unwrap_or_else(Reply::from);
    let response = reply.send(&call);
    match context.exchange.as_ref().map_or(Ok(()), |exchange| exchange.admit_reply(&head.method, response.body())) {
        Ok(()) => response,
        Err(refusal) => Reply::from(refusal).send(&call),
    }
}

async fn dispatch(call: &Call<'_>, context: &CallContext, body: Body) -> Result<Reply> {
    let user = context.user();
    let method = &call.head.method;
    let path = call.head.uri.path();
    let is_read = matches!(*method, Method::GET | Method::HEAD);
    match Route::parse(path) {
        Route::Resource(route) => resources::answer(call, context, route, body).await,
        Route::Other(_) if path == backup::PATH && method == Method::GET => {
            backup::take(call.state, user, &call.head.headers).map(Reply::download)
        }
        Route::Other(segments) if is_read && segments == [page::PATH] => Ok(page::answer(user)),
        Route::Other(segments) => {
            call.registry.authorizer().authorize_path(user, &method.as_str().to_lowercase(), path)?;
            let segments: Vec<&str> = segments.iter().map(String::as_str).collect();
            let found = match segments.as_slice() {
                [page::PATH] => return Err(method_not_allowed()),
                // Load balancers probe with OPTIONS too, so any method will do.
                [probe, check @ ..] if health::PROBES.contains(probe) => {
                    return Ok(health::answer(call, probe, &check.join("/")).unwrap_or_else(Reply::no_such_page));
                }
                ["openapi", rest @ ..] => openapi::answer(call, rest).await?,
                other => discovery::answer(call, other)?,
            };
            match found {
                Some(_) if method != Method::GET => Err(method_not_allowed()),
                found => Ok(found.unwrap_or_else(Reply::no_such_page)),
            }
        }
    }
}
