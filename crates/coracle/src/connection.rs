//! The kit's own connection to a cluster, which all clones of one `Controls` share.

use std::sync::Arc;

use coracle_client::{Client, Transport};
use coracle_kubeconfig::Kubeconfig;
use coracle_proto::v1::api_client::ApiClient;
use coracle_proto::v1::cluster_control_client::ClusterControlClient;
use coracle_proto::v1::server_control_client::ServerControlClient;
use parking_lot::Mutex;

use crate::error::{Error, Result};

/// The program in the kit's user agent. The server exempts this name from faults, and leaves it out of the journal.
const PROGRAM: &str = "coracle-kit";
/// The manager that `metadata.managedFields` names for what the kit writes.
pub(crate) const FIELD_MANAGER: &str = "coracle";

#[derive(Clone)]
pub(crate) struct Connection {
    transport: Transport,
    /// A test that returns a failed wait's error drops its cluster first. If that drop panics, the error would never be
    /// printed, so the panic's message repeats it.
    pub(crate) last_failed_wait: Arc<Mutex<Option<Error>>>,
}

impl Connection {
    /// Connects on first use. The connection's tasks run on the runtime that calls this.
    pub(crate) fn dial(kubeconfig: &Kubeconfig) -> Result<Self> {
        Ok(Self { transport: Transport::dial(kubeconfig)?.with_program(PROGRAM), last_failed_wait: Arc::default() })
    }

    pub(crate) fn client(&self) -> Client {
        Client::new(self.transport.clone(), FIELD_MANAGER)
    }

    /// The generated gRPC client for objects, for options that [`Client`] does not have.
    pub(crate) fn api(&self) -> ApiClient<Transport> {
        ApiClient::new(self.transport.clone())
    }

    /// The controls of the API server: faults, the journal and snapshots.
    pub(crate) fn server_control(&self) -> ServerControlClient<Transport> {
        ServerControlClient::new(self.transport.clone())
    }

    /// The controls of a whole cluster: the clock, nodes and containers.
    pub(crate) fn cluster_control(&self) -> ClusterControlClient<Transport> {
        ClusterControlClient::new(self.transport.clone())
    }
}
