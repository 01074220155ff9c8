//! The state of one request, which is passed explicitly from the listener down to the registry.

use std::sync::{Arc, OnceLock};

use coracle_api::Result;
use coracle_registry::Registry;
use coracle_registry::attributes::{Target, User, Verb};
use coracle_registry::authn::ClientCertificate;
use coracle_registry::errors::unauthorized;
use coracle_registry::request::{Request, RequestContext};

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
    metrics_row: OnceLock<Row>,
}

impl CallContext {
    pub(crate) fn new(request: RequestContext, active_request: Option<Arc<ActiveRequest>>) -> Self {
        Self { request, active_request, metrics_row: OnceLock::new() }
    }

    /// Returns the context that the gRPC layer has put in the call's extensions.
    pub(crate) fn from_grpc<M>(call: &tonic::Request<M>) -> tonic::Result<Arc<Self>> {
        call.extensions().get().cloned().ok_or_else(|| crate::error::to_grpc(unauthorized()))
    }

    /// Returns the authenticated user, after impersonation.
    pub(crate) fn user(&self) -> &Arc<User> {
        &self.request.user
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
        state.registry.authorize(&self.request, verb, target).await
    }
}
