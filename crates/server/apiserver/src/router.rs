//! The entry point of every request. A request goes through these layers, from the outermost to the innermost:
//!
//! 1. `listener`: TLS, and the limits on a connection and a body. A caller in this process skips it.
//! 2. `ForwardLayer`, on one of several servers: catch up, or pass the request on to the leader.
//! 3. The request's span and its metrics.
//! 4. Authentication and impersonation, which give the request its context.
//! 5. The fence, for the gRPC call of a component that may have been replaced.
//! 6. REST or gRPC: parse the request.
//! 7. `CallContext::authorize`: the limit on requests in flight, then authorization and the interceptor.
//! 8. The registry's verb.
//!
//! Layers 2 to 6 are put together in this file.

use std::convert::Infallible;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Instant;

use bytes::Bytes;
use coracle_api::{Gate, Result};
use futures::FutureExt;
use futures::future::BoxFuture;
use http::header::USER_AGENT;
use http::{Request, Response};
use tonic::body::Body;
use tower::{BoxError, Service};
use tracing::field::Empty;
use tracing::{Instrument, Span};

use crate::authentication::impersonate;
use crate::context::{CallContext, Origin, PendingImpersonation};
use crate::fence::{Claim, Fences};
use crate::grpc::{Grpc, RestService};
use crate::metrics::response_code;
use crate::protocol::is_grpc;
use crate::replication::ForwardLayer;
use crate::rest;
use crate::state::ServerState;

type ResponseFuture = BoxFuture<'static, Result<Response<Body>, Infallible>>;

/// The whole server as one HTTP service, which a client in the same process can call without a socket.
#[derive(Clone)]
pub struct Router(Arc<Layers>);

struct Layers {
    state: Arc<ServerState>,
    /// This layer exists only on a replicated server.
    forward: Option<ForwardLayer>,
    fences: Fences,
    grpc: Grpc,
}

impl Router {
    pub(crate) fn new(state: Arc<ServerState>, forward: Option<ForwardLayer>) -> Self {
        Self(Arc::new(Layers { grpc: Grpc::new(&state), state, forward, fences: Fences::default() }))
    }

    pub(crate) fn grpc(&self) -> &Grpc {
        &self.0.grpc
    }

    /// Handles a request on this server, or forwards it to the leader.
    pub(crate) fn route(&self, request: Request<Body>, origin: Origin) -> ResponseFuture {
        if self.0.forward.is_none() {
            return self.handle_locally(request, origin);
        }
        let router = self.clone();
        Box::pin(async move {
            let handle_locally = |request| router.handle_locally(request, origin.clone());
            match &router.0.forward {
                Some(forward) => {
                    let is_aggregated = rest::is_aggregated(&router.0.state, request.uri().path());
                    Ok(forward.answer(request, &origin, is_aggregated, &handle_locally).await)
                }
                None => handle_locally(request).await,
            }
        })
    }

    fn handle_locally(&self, mut request: Request<Body>, origin: Origin) -> ResponseFuture {
        let layers = self.0.clone();
        let started_at = Instant::now();
        let span = tracing::debug_span!(
            "request",
            user = Empty,
            verb = Empty,
            resource = Empty,
            subresource = Empty,
            namespace = Empty,
            name = Empty
        );
        tracing::debug!(parent: &span, method = %request.method(), uri = %request.uri(), "received");
        let context = layers.authenticate(&request, origin, &span);
        // Each branch is boxed by itself, so that a request allocates only the state of its own protocol.
        if is_grpc(request.headers()) {
            if layers.state.aggregator.has_extensions() {
                request.extensions_mut().insert(RestService::new(self.clone()));
            }
            let future = async move {
                let claim = context.as_ref().ok().and_then(|context| Claim::from_request(context.user(), &request));
                let future = layers.grpc.handle(&context, request);
                let response = match claim {
                    Some(claim) => layers.fences.guard(&layers.state.registry, claim, future).await,
                    None => future.await,
                };
                layers.record_outcome(&context, &response, started_at);
                Ok(response)
            };
            future.instrument(span).boxed()
        } else {
            let future = async move {
                let response = rest::handle(&layers.state, &context, request).await;
                layers.record_outcome(&context, &response, started_at);
                Ok(response)
            };
            future.instrument(span).boxed()
        }
    }
}

impl Layers {
    fn authenticate(&self, request: &Request<Body>, origin: Origin, span: &Span) -> Result<Arc<CallContext>> {
        let registry = &self.state.registry;
        let caller = origin.authenticate(registry, request.headers())?;
        // The path of a gRPC call does not say what the call does, so a constrained permission is checked later.
        let describe = || rest::request_info(request.method(), request.uri()).filter(|_| !is_grpc(request.headers()));
        let impersonated = impersonate(registry, &caller, request.headers(), describe);
        let is_pending = impersonated.is_err()
            && registry.profile().has(Gate::ConstrainedImpersonation)
            && is_grpc(request.headers())
            && Grpc::is_api(request.uri());
        let impersonated = if is_pending { None } else { impersonated? };
        let user = impersonated.inspect(|user| origin.exempt_if_system_user(user)).map_or(caller, Arc::new);
        span.record("user", &user.name);
        let user_agent = request.headers().get(USER_AGENT).and_then(|value| value.to_str().ok()).unwrap_or_default();
        let mut context = CallContext::new(registry.new_context(user, user_agent, span.clone()), origin.active_request);
        context.pending_impersonation =
            is_pending.then(|| PendingImpersonation::new(request.headers(), user_agent).into());
        Ok(Arc::new(context))
    }

    /// Counts and logs a request once the head of its response is ready. A request that its client abandons earlier is
    /// not counted.
    fn record_outcome(&self, context: &Result<Arc<CallContext>>, response: &Response<Body>, started_at: Instant) {
        let code = response_code(response);
        let elapsed = started_at.elapsed();
        let row = context.as_ref().map(|context| context.metrics_row()).unwrap_or_default();
        self.state.metrics.record(row, code, elapsed);
        tracing::debug!(code, ?elapsed, "answered");
    }
}

impl<B: http_body::Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static> Service<Request<B>> for Router {
    type Response = Response<Body>;
    type Error = Infallible;
    type Future = ResponseFuture;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<B>) -> Self::Future {
        self.route(request.map(Body::new), Origin::default())
    }
}
