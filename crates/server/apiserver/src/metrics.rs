//! The server's own metrics: requests, open watches and commits.

mod table;

use std::cell::Cell;
use std::pin::pin;
use std::sync::Arc;
use std::time::Instant;

use coracle_api::ResourceId;
use coracle_metrics::Metrics;
use coracle_store::Store;
use futures::{Stream, StreamExt};
use http::Response;
use prometheus_client::metrics::gauge::Gauge;
use tonic::Code;

use self::table::{Row, Table};
use crate::registry::{Registry, Target, Verb};

tokio::task_local! {
    /// What the request under way has turned out to be.
    static NOTES: Cell<Notes>;
}

#[derive(Clone, Copy, Default)]
struct Notes {
    row: Row,
    failure: Option<u16>,
}

pub(crate) struct ServerMetrics {
    /// With those of the components that run in this process.
    pub(crate) all: Metrics,
    table: Arc<Table>,
}

struct OpenWatch(Gauge);

impl Drop for OpenWatch {
    fn drop(&mut self) {
        self.0.dec();
    }
}

impl ServerMetrics {
    pub(crate) fn new(store: &Store) -> Self {
        let (mut registry, table) = (prometheus_client::registry::Registry::default(), Arc::<Table>::default());
        registry.register_collector(Box::new(table.clone()));
        registry.register("coracle_store_commit_batch_size", "Changes that one commit stored", store.batch_sizes());
        Self { all: registry.into(), table }
    }

    /// Times a request up to the head of its response. One that its client abandons is not counted.
    pub(crate) async fn measure<B, F: Future<Output = Response<B>>>(&self, answer: impl FnOnce() -> F) -> Response<B> {
        let began = Instant::now();
        let mut noted = pin!(NOTES.scope(Cell::default(), answer()));
        let response = noted.as_mut().await;
        let Notes { row, failure } = noted.take_value().unwrap_or_default().get();
        self.table.record(row, failure.unwrap_or_else(|| code_of(&response)), began.elapsed());
        response
    }

    /// Counts a watch as open for as long as its stream lives.
    pub(crate) fn while_open<S: Stream>(
        &self,
        resource: &ResourceId,
        notices: S,
    ) -> impl Stream<Item = S::Item> + use<S> {
        let open = OpenWatch(self.table.watches(resource));
        open.0.inc();
        notices.inspect(move |_| {
            let _held = &open;
        })
    }
}

/// gRPC says 200 whatever happens. Most of its failures are told to [`failed`]; these are the rest.
fn code_of<B>(response: &Response<B>) -> u16 {
    match response.headers().get(tonic::Status::GRPC_STATUS).map(|code| Code::from_bytes(code.as_bytes())) {
        None | Some(Code::Ok) => response.status().as_u16(),
        Some(Code::PermissionDenied) => 403,
        Some(Code::NotFound | Code::Unimplemented) => 404,
        Some(Code::Internal | Code::Unknown | Code::Unavailable) => 500,
        Some(_) => 400,
    }
}

/// Tells what the request under way is about.
pub(crate) fn asked(registry: &Registry, verb: Verb, target: &Target) {
    let is_served = || {
        let kinds = registry.catalog.snapshot();
        let has_route = |kind: &coracle_kinds::Kind| {
            target.subresource.is_empty() || kind.subresource(&target.subresource).is_some()
        };
        kinds.find(&target.resource).is_some_and(|served| has_route(&served.kind))
    };
    let _ = NOTES
        .try_with(|notes| notes.set(Notes { row: registry.metrics.table.row(verb, target, is_served), ..notes.get() }));
}

/// Tells the HTTP code of the error that the gRPC call under way ends with.
pub(crate) fn failed(code: u16) {
    let _ = NOTES.try_with(|notes| notes.set(Notes { failure: Some(code), ..notes.get() }));
}
