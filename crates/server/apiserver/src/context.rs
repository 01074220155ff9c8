//! The state of one request, which is passed explicitly from the listener down to the registry.

use std::sync::{Arc, OnceLock};

use coracle_api::Result;
use coracle_registry::Registry;
use coracle_registry::attributes::{Target, User, Verb};
use coracle_registry::authn::ClientCertificate;
use coracle_registry::authz::RequestInfo;
use coracle_registry::errors::unauthorized;
use coracle_registry::request::{Request, RequestContext};

use crate::authentication::{impersonate, impersonation_headers};
use crate::limits::ActiveRequest;
use crate::metrics::Row;
use crate::state::ServerState;

/// Describes the connection that a request arrived on. The default value stands for a caller in this process, to which
/// no limits apply.
#[derive(Clone, Default)]
pub(crate) struct Origin {
    /// The result of verifying the connection's client certificate, if the client presented one.
    pub(crate) peer: Option<ClientCertificate>,
    /// The request's share of the server's limits.
    pub(crate) active_request: Option<Arc<ActiveRequest>>,
}

impl Origin {
    /// Authenticates the caller, and exempts the request from the limits if it comes from a component or a node.
    pub(crate) fn authenticate(&self, registry: &Registry, headers: &http::HeaderMap) -> Result<Arc<User>> {
        let user = crate::authentication::authenticate(registry, self.peer.as_ref(), headers)?;
        self.exempt_if_system_user(&user);
        Ok(user)
    }

    pub(crate) fn exempt_if_system_user(&self, user: &User) {
        if let Some(active_request) = &self.active_request {
            active_request.exempt_if_system_user(user);
        }
    }
}

/// The registry's [`RequestContext`] for an authenticated request, together with the request's state for limits and
/// metrics.
pub(crate) struct CallContext {
    pub(crate) request: RequestContext,
    pub(crate) active_request: Option<Arc<ActiveRequest>>,
    /// While this is set, `request` is still the caller's own.
    pub(crate) pending_impersonation: Option<Box<PendingImpersonation>>,
    metrics_row: OnceLock<Row>,
}

/// The impersonation of a gRPC call that only a constrained permission can allow. It is checked once the call's message
/// has been parsed.
pub(crate) struct PendingImpersonation {
    /// The call's `Impersonate-*` headers.
    pub(crate) headers: http::HeaderMap,
    user_agent: String,
    /// The impersonated user's context, once the check has passed.
    allowed: OnceLock<RequestContext>,
}

impl PendingImpersonation {
    pub(crate) fn new(headers: &http::HeaderMap, user_agent: &str) -> Self {
        Self { headers: impersonation_headers(headers), user_agent: user_agent.to_owned(), allowed: OnceLock::new() }
    }
}

impl CallContext {
    pub(crate) fn new(request: RequestContext, active_request: Option<Arc<ActiveRequest>>) -> Self {
        Self { request, active_request, pending_impersonation: None, metrics_row: OnceLock::new() }
    }

    /// Returns the context that the gRPC layer has put in the call's extensions.
    pub(crate) fn from_grpc<M>(call: &tonic::Request<M>) -> tonic::Result<Arc<Self>> {
        call.extensions().get().cloned().ok_or_else(|| crate::error::to_grpc(unauthorized()))
    }

    /// Returns the authenticated user, after impersonation.
    pub(crate) fn user(&self) -> &Arc<User> {
        &self.request.user
    }

    /// Returns the context of the user whom the request acts as. A pending impersonation must be allowed for what
    /// `describe` returns.
    pub(crate) fn acting_as(
        &self,
        registry: &Registry,
        describe: impl FnOnce() -> RequestInfo,
    ) -> Result<&RequestContext> {
        let Some(pending) = &self.pending_impersonation else { return Ok(&self.request) };
        let user =
            impersonate(registry, self.user(), &pending.headers, || Some(describe()))?.ok_or_else(unauthorized)?;
        let span = self.request.span.record("user", &user.name).clone();
        Ok(pending.allowed.get_or_init(|| registry.new_context(Arc::new(user), &pending.user_agent, span)))
    }

    /// Reports a gRPC call's outcome to the interceptor that saw it begin.
    pub(crate) fn finish<T>(&self, outcome: Result<T>) -> Result<T> {
        let impersonated = self.pending_impersonation.as_ref().and_then(|pending| pending.allowed.get());
        impersonated.unwrap_or(&self.request).finish(outcome)
    }

    /// Returns the route under which the metrics count this request.
    pub(crate) fn metrics_row(&self) -> Row {
        self.metrics_row.get().copied().unwrap_or_default()
    }

    /// Starts a resource request once it has been parsed. This selects its metric labels, counts it as in flight, and
    /// asks the registry to authorize it.
    pub(crate) async fn authorize(&self, state: &ServerState, verb: Verb, target: Target) -> Result<Request> {
        self.metrics_row.get_or_init(|| state.metrics.row(state.registry.catalog(), verb, &target));
        if let Some(active_request) = &self.active_request {
            active_request.admit(verb, &target)?;
        }
        let request = self.acting_as(&state.registry, || RequestInfo::Resource(verb, target.clone()))?;
        state.registry.authorize(request, verb, target).await
    }
}
