//! The state that the writer task and the prober publish, and that requests read through the replica.

use coracle_api::Revision;
use coracle_store::Leader;
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use crate::error::EtcdError;

/// One server's view of the cluster.
pub(crate) struct ReplicaState {
    /// The revision of this server's index.
    pub(crate) applied_revision: watch::Sender<Revision>,
    pub(crate) leader: watch::Sender<Option<Leader>>,
    /// While etcd answers, this is a token that is cancelled when it stops. After that, it is the reason.
    pub(crate) connection: Mutex<Result<CancellationToken, EtcdError>>,
    /// The last error since a leader was last elected.
    pub(crate) last_error: Mutex<Option<EtcdError>>,
    /// This token is cancelled when the writer task has ended.
    pub(crate) closed: CancellationToken,
}

impl ReplicaState {
    pub(crate) fn new(revision: Revision) -> Self {
        Self {
            applied_revision: watch::Sender::new(revision),
            leader: watch::Sender::new(None),
            connection: Mutex::new(Ok(CancellationToken::new())),
            last_error: Mutex::default(),
            closed: CancellationToken::new(),
        }
    }

    /// Publishes the new leader, and ends the previous leader's term.
    pub(crate) fn set_leader(&self, leader: Option<Leader>) {
        if leader.is_some() {
            self.last_error.lock().take();
        }
        if let Some(previous) = self.leader.send_replace(leader) {
            previous.ended().cancel();
        }
    }

    /// Remembers the error, and logs it unless it repeats the last one. A retry loop would otherwise flood the log.
    pub(crate) fn report_error(&self, error: &EtcdError) {
        if self.last_error.lock().replace(error.clone()).as_ref() != Some(error) {
            tracing::warn!("{error}");
        }
    }
}
