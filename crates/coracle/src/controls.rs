//! What a test can do to a running cluster.

mod containers;
mod faults;
mod journal;
mod nodes;
mod objects;
mod snapshot;
mod time;
mod why;

use std::fmt;
use std::path::Path;
use std::sync::Arc;

use coracle_client::{Client, Transport};
use coracle_kubeconfig::Kubeconfig;
use coracle_proto::v1::VerifyRequest;
use parking_lot::Mutex;

pub use self::containers::{Containers, PodRule};
pub use self::faults::Fault;
pub use self::journal::JournalEntry;
pub use self::nodes::NewNode;
pub use self::objects::Wait;
pub use self::snapshot::Snapshot;
pub use self::why::{Explanation, NodeVerdict};
use crate::{Error, Result};

/// By this the server spares the kit its faults, and leaves it out of the journal.
const PROGRAM: &str = "coracle-kit";

/// An administrator's hold on a cluster, in this process or another. Clones share one connection.
#[derive(Clone)]
pub struct Controls {
    transport: Transport,
    /// A test that returns this error drops its cluster first, and a panic there would hide it.
    pub(crate) last_failed_wait: Arc<Mutex<Option<Error>>>,
}

impl Controls {
    /// Controls the cluster of a kubeconfig that Coracle wrote, such as the one that `coracle up` leaves.
    pub async fn connect(kubeconfig: impl AsRef<Path>) -> Result<Self> {
        Self::dial(&Kubeconfig::read(kubeconfig.as_ref())?)
    }

    /// The connection lives on the runtime that calls this.
    pub(crate) fn dial(kubeconfig: &Kubeconfig) -> Result<Self> {
        Ok(Self { transport: Transport::dial(kubeconfig)?.with_program(PROGRAM), last_failed_wait: Arc::default() })
    }

    /// Fails if a fault or a pod rule has not matched anything yet, or if a `sim.coracle.dev/` annotation was malformed.
    ///
    /// Dropping a [`Cluster`](crate::Cluster) makes the same check, and panics.
    pub async fn verify(&self) -> Result<()> {
        Error::check_mistakes(&self.cluster_control().verify(VerifyRequest {}).await?.into_inner().mistakes)
    }

    pub(crate) fn transport(&self) -> Transport {
        self.transport.clone()
    }

    pub(crate) fn client(&self) -> Client {
        Client::new(self.transport(), "coracle")
    }
}

impl fmt::Debug for Controls {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_struct("Controls").finish_non_exhaustive()
    }
}
