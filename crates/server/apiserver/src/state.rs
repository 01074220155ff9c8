//! The state that the REST and gRPC handlers share for the lifetime of the server.

use std::sync::Arc;
use std::time::Duration;

use coracle_registry::Registry;

use crate::aggregation::Aggregator;
use crate::credentials::Credentials;
use crate::dialer::Dialer;
use crate::metrics::ServerMetrics;
use crate::node_streams::NodeStreams;

/// The registry, and the parts of the server that belong to its network side.
pub(crate) struct ServerState {
    pub(crate) registry: Arc<Registry>,
    pub(crate) metrics: ServerMetrics,
    pub(crate) node_streams: Arc<NodeStreams>,
    pub(crate) dialer: Arc<Dialer>,
    pub(crate) aggregator: Arc<Aggregator>,
    pub(crate) credentials: Credentials,
    /// How long a client may leave a WebSocket unread.
    pub(crate) idle_timeout: Duration,
    /// Returns the texts for the OpenAPI documents, if the program has them.
    pub(crate) descriptions: Option<fn() -> &'static str>,
}
