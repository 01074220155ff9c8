//! Handles a request for a group version that an extension server, or this server's own metrics API, answers for.

use std::time::Duration;

use coracle_api::{Result, Status};
use coracle_registry::api_services::ApiService;
use coracle_registry::attributes::{User, Verb};
use coracle_registry::errors::{method_not_allowed, timed_out};
use http::Method;
use http::header::LOCATION;
use tonic::body::Body;

use super::accept::{Encoding, Shape};
use super::route::Route;
use super::{Reply, RestRequest, metrics_api};
use crate::aggregation::Destination;
use crate::context::CallContext;
use crate::{resource_metrics, reverse_proxy};

/// How long an extension server has to begin its response, unless the client has set a timeout.
const RESPONSE_TIMEOUT: Duration = Duration::from_secs(60);

/// Authorizes the request, and passes it on. An extension server authorizes it again, and runs its own admission.
pub(super) async fn handle(
    call: &RestRequest<'_>,
    context: &CallContext,
    destination: Destination,
    route: Route,
    body: Body,
) -> Result<Reply> {
    let user = context.user();
    let route = match route {
        Route::Resource(route) => route,
        // A longer path that names no resource must not pass as discovery, which every user may read.
        Route::Other(segments) if segments.len() > 3 => return Ok(Reply::page_not_found()),
        Route::Other(_) => {
            let verb = call.head.method.as_str().to_lowercase();
            call.registry.authorizer().authorize_path(user, &verb, call.head.uri.path())?;
            return match destination {
                Destination::Extension(api) => forward(call, &api, user, body, false).await,
                Destination::ResourceMetrics if call.head.method != Method::GET => Err(method_not_allowed()),
                Destination::ResourceMetrics => {
                    let accepted = call
                        .negotiate(|format| format.shape == Shape::Object && format.encoding != Encoding::Protobuf)?;
                    Ok(Reply::value(&resource_metrics::resource_list(), accepted))
                }
            };
        }
    };
    let (verb, target) = route.attributes(&call.head.method, &call.query)?;
    if let Some(active_request) = &context.active_request {
        active_request.admit(verb, &target)?;
    }
    call.registry.authorize_aggregated(&context.request, verb, &target)?;
    let outcome = match destination {
        Destination::Extension(api) => forward(call, &api, user, body, verb == Verb::Watch).await,
        Destination::ResourceMetrics => metrics_api::handle(call, verb, &target).await,
    };
    let reply = outcome.unwrap_or_else(Reply::from);
    // The journal needs only the code of a failure. The client gets the extension server's own body.
    let failure = (reply.code >= 400).then(|| Status::from_response(reply.code, &[]));
    drop(context.request.finish(failure.map_or(Ok(()), Err)));
    Ok(reply)
}

/// Sends the request to the APIService's server. As in Kubernetes, a failure to reach it is a 503 in plain text.
pub(super) async fn forward(
    call: &RestRequest<'_>,
    api: &ApiService,
    user: &User,
    body: Body,
    is_watch: bool,
) -> Result<Reply> {
    let Some(service) = api.service.as_ref().filter(|_| api.is_available()) else {
        return Ok(Reply::text("service unavailable\n").with_code(503));
    };
    let request = reverse_proxy::outgoing_request(call.head, body, call.host(), call.head.uri.path());
    let sent = call.state.aggregator.client.send(service, user, request.map_err(Status::bad_request)?);
    let limit = call.query.timeout()?.filter(|_| !is_watch).unwrap_or(RESPONSE_TIMEOUT);
    Ok(match tokio::time::timeout(limit, sent).await.map_err(|_| timed_out(limit))? {
        // A client would follow a redirect with its credentials, to wherever the extension server has sent it.
        Ok(response) if response.status().is_redirection() && response.headers().contains_key(LOCATION) => {
            Reply::text("the extension server answered with a redirect, which is not allowed\n").with_code(502)
        }
        Ok(response) => Reply::proxied(response),
        Err(error) => Reply::text(format!("error trying to reach service: {error:#}\n")).with_code(503),
    })
}
