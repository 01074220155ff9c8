//! The server's own metrics: requests, open watches and commits.

mod table;

use std::sync::Arc;
use std::time::Duration;

use coracle_api::{ResourceId, Result};
use coracle_kinds::Kind;
use coracle_metrics::Metrics;
use coracle_registry::attributes::{Target, Verb};
use coracle_registry::catalog::Catalog;
use coracle_registry::request::{WatchEvent, WatchStream};
use coracle_registry::storage::Reader;
use futures::{Stream, StreamExt};
use http::Response;
use prometheus_client::metrics::gauge::Gauge;
use tonic::Code;

pub(crate) use self::table::Row;
use self::table::Table;
use crate::error::api_status_of;

/// The metrics of one server.
pub(crate) struct ServerMetrics {
    /// Everything that `/metrics` serves, including the metrics of components that run in this process.
    pub(crate) all: Metrics,
    table: Arc<Table>,
}

/// Decrements the gauge of open watches when it is dropped.
struct OpenWatchGuard(Gauge);

impl Drop for OpenWatchGuard {
    fn drop(&mut self) {
        self.0.dec();
    }
}

impl ServerMetrics {
    /// Registers the server's metrics, including the batch sizes of the store behind `reader`.
    pub(crate) fn new(reader: &Reader) -> Self {
        let mut registry = prometheus_client::registry::Registry::default();
        let table = Arc::<Table>::default();
        registry.register_collector(Box::new(table.clone()));
        registry.register("coracle_store_commit_batch_size", "Changes that one commit stored", reader.batch_sizes());
        Self { all: registry.into(), table }
    }

    /// Returns the row under which a request is counted. Only a route that exists gets its own row, so that clients
    /// cannot create label values at will.
    pub(crate) fn row(&self, catalog: &Catalog, verb: Verb, target: &Target) -> Row {
        let is_served = || {
            let has_route =
                |kind: &Kind| target.subresource.is_empty() || kind.subresource(&target.subresource).is_some();
            catalog.snapshot().find(&target.resource).is_some_and(|info| has_route(&info.kind))
        };
        self.table.row(verb, target, is_served)
    }

    /// Counts a request that has been answered with this HTTP code.
    pub(crate) fn record(&self, row: Row, code: u16, elapsed: Duration) {
        self.table.record(row, code, elapsed);
    }

    /// Counts a watch as open for as long as its stream lives.
    pub(crate) fn count_watch(
        &self,
        resource: &ResourceId,
        events: WatchStream,
    ) -> impl Stream<Item = Result<WatchEvent>> + use<> {
        let open = OpenWatchGuard(self.table.watches(resource));
        open.0.inc();
        events.inspect(move |_| {
            let _guard = &open;
        })
    }
}

/// Returns the HTTP status code to record for a response. A gRPC response always has status 200, so its code is derived
/// from its error.
pub(crate) fn response_code<B>(response: &Response<B>) -> u16 {
    if let Some(status) = response.extensions().get::<tonic::Status>().and_then(|error| api_status_of(error)) {
        return status.code;
    }
    match response.headers().get(tonic::Status::GRPC_STATUS).map(|code| Code::from_bytes(code.as_bytes())) {
        None | Some(Code::Ok) => response.status().as_u16(),
        Some(Code::PermissionDenied) => 403,
        Some(Code::NotFound | Code::Unimplemented) => 404,
        Some(Code::Internal | Code::Unknown | Code::Unavailable) => 500,
        Some(_) => 400,
    }
}
