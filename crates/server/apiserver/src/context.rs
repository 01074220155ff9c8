//! What the server knows about one call. It is passed by hand from the listener down to the registry.

use std::sync::{Arc, OnceLock};

use coracle_api::Result;
use coracle_registry::Registry;
use coracle_registry::attributes::{Target, User, Verb};
use coracle_registry::authn::ClientCertificate;
use coracle_registry::errors::unauthorized;
use coracle_registry::request::{Request, RequestContext};

use crate::limits::Exchange;
use crate::metrics::Row;
use crate::state::ServerState;

/// Where a call has come from. The default is a caller in this process, to whom no limits apply.
#[derive(Clone, Default)]
pub(crate) struct Origin {
    /// What the connection's client certificate proves, if it showed one.
    pub(crate) peer: Option<ClientCertificate>,
    /// What the call holds of the server's limits.
    pub(crate) exchange: Option<Arc<Exchange>>,
}

impl Origin {
    /// Authenticates the caller, and exempts the call from the limits if the cluster itself has made it.
    pub(crate) fn authenticate(&self, registry: &Registry, headers: &http::HeaderMap) -> Result<Arc<User>> {
        let user = crate::authentication::authenticate(registry, self.peer.as_ref(), headers)?;
        if let Some(exchange) = &self.exchange {
            exchange.exempt_if_cluster(&user);
        }
        Ok(user)
    }
}

/// The registry's [`RequestContext`] for an authenticated call, with what the limits and the metrics keep of that call.
pub(crate) struct CallContext {
    pub(crate) request: RequestContext,
    pub(crate) exchange: Option<Arc<Exchange>>,
    metrics_row: OnceLock<Row>,
}

impl CallContext {
    pub(crate) fn new(request: RequestContext, exchange: Option<Arc<Exchange>>) -> Self {
        Self { request, exchange, metrics_row: OnceLock::new() }
    }

    /// The context that the gRPC layer has put in a call's extensions.
    pub(crate) fn of_grpc<M>(call: &tonic::Request<M>) -> tonic::Result<Arc<Self>> {
        call.extensions().get().cloned().ok_or_else(|| crate::error::to_grpc(unauthorized()))
    }

    pub(crate) fn user(&self) -> &Arc<User> {
        &self.request.user
    }

    /// The route under which the call is counted.
    pub(crate) fn metrics_row(&self) -> Row {
        self.metrics_row.get().copied().unwrap_or_default()
    }

    /// Begins a request for objects, once the call has been parsed: it labels the metrics, counts the request as in
    /// flight, and has the registry authorize it.
    pub(crate) async fn authorize(&self, state: &ServerState, verb: Verb, target: Target) -> Result<Request> {
        self.metrics_row.get_or_init(|| state.metrics.row(state.registry.catalog(), verb, &target));
        if let Some(exchange) = &self.exchange {
            exchange.admit(verb, &target)?;
        }
        state.registry.authorize(&self.request, verb, target).await
    }
}
