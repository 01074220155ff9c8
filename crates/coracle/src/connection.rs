//! The kit's own connection to a cluster, which all clones of one `Controls` share.

use std::path::PathBuf;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{self, Poll};

use anyhow::Context;
use coracle_client::{Client, Transport};
use coracle_kubeconfig::Kubeconfig;
use coracle_kubeconfig::write_kubeconfig;
use coracle_proto::v1::api_client::ApiClient;
use coracle_proto::v1::cluster_control_client::ClusterControlClient;
use coracle_proto::v1::server_control_client::ServerControlClient;
use coracle_proto::v1::{FollowClockRequest, FollowClockResponse};
use futures::future::BoxFuture;
use futures::stream::BoxStream;
use futures::{FutureExt, Stream};
use parking_lot::Mutex;
use tempfile::TempDir;
use tonic::Streaming;

use crate::error::{Error, Result};

/// The program in the kit's user agent. The server exempts this name from faults, and leaves it out of the journal.
const PROGRAM: &str = "coracle-kit";
/// The manager that `metadata.managedFields` names for what the kit writes.
pub(crate) const FIELD_MANAGER: &str = "coracle";

#[derive(Clone)]
pub(crate) struct Connection {
    transport: Transport,
    pub(crate) kubeconfig: Arc<Kubeconfig>,
    /// Holds the kubeconfigs that were written for other users. It is made on first use.
    dir: Arc<Mutex<Option<TempDir>>>,
    /// A test that returns a failed wait's error drops its cluster first. If that drop panics, the error would never be
    /// printed, so the panic's message repeats it.
    pub(crate) last_failed_wait: Arc<Mutex<Option<Error>>>,
}

impl Connection {
    /// Connects on first use. The connection's tasks run on the runtime that calls this.
    pub(crate) fn dial(kubeconfig: &Kubeconfig) -> Result<Self> {
        Ok(Self {
            transport: Transport::dial(kubeconfig)?.with_program(PROGRAM),
            kubeconfig: Arc::new(kubeconfig.clone()),
            dir: Arc::default(),
            last_failed_wait: Arc::default(),
        })
    }

    /// The namespace of whatever does not name one.
    pub(crate) fn namespace(&self) -> &str {
        self.kubeconfig.namespace.as_deref().unwrap_or("default")
    }

    /// Writes a kubeconfig to a file that lasts until the last clone of this connection is dropped.
    pub(crate) fn write_kubeconfig(&self, kubeconfig: &Kubeconfig) -> Result<PathBuf> {
        let mut slot = self.dir.lock();
        let dir = match slot.take() {
            Some(dir) => dir,
            None => TempDir::with_prefix("coracle-").context("cannot make a temporary folder")?,
        };
        Ok(write_kubeconfig(slot.insert(dir).path(), kubeconfig)?)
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

    /// Opens the call by which a clock follows the cluster's.
    pub(crate) fn follow_clock(
        &self,
        reports: BoxStream<'static, FollowClockRequest>,
    ) -> BoxFuture<'static, Result<Streaming<FollowClockResponse>>> {
        let mut control = self.cluster_control();
        let reports = Reports(reports);
        async move { Ok(control.follow_clock(reports).await?.into_inner()) }.boxed()
    }
}

/// Hides the lifetime of a boxed stream. With it in view, the compiler cannot prove that the call is `Send`.
struct Reports(BoxStream<'static, FollowClockRequest>);

impl Stream for Reports {
    type Item = FollowClockRequest;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut task::Context<'_>) -> Poll<Option<Self::Item>> {
        self.0.as_mut().poll_next(context)
    }
}
