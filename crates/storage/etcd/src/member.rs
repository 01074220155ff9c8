//! The state that one server keeps across its terms as a follower and as the leader.

use std::sync::{Arc, Weak};
use std::time::Duration;

use coracle_store::{SummariseFn, Writer};

use crate::keyspace::Keyspace;
use crate::mirror::Mirror;
use crate::state::ReplicaState;

/// One API server, as a participant in the election. Only the writer task has access to it.
pub(crate) struct Member {
    pub(crate) keyspace: Arc<Keyspace>,
    /// The `HOST:PORT` at which the other servers reach this one.
    pub(crate) address: String,
    /// How often this server compacts etcd while it leads. Zero means never.
    pub(crate) compaction_interval: Duration,
    pub(crate) summarise: Box<SummariseFn<'static>>,
    pub(crate) writer: Writer,
    pub(crate) mirror: Mirror,
    pub(crate) state: Arc<ReplicaState>,
    /// The strong count is the number of clones of this server's last `Term` that still exist.
    pub(crate) last_term_clones: Weak<()>,
    /// The newest lease for this server's address, or 0. It may be the lease of an earlier process at that address.
    pub(crate) own_lease: i64,
}

impl Member {
    /// Wakes the requests that are waiting for the index to catch up. Call this after each change to the index.
    pub(crate) fn publish_applied_revision(&self) {
        self.state.applied_revision.send_replace(self.writer.revision());
    }
}

impl Drop for Member {
    /// This runs before the writer is dropped. So a task whose watch ends then already sees the replica as closed,
    /// and does not start another watch.
    fn drop(&mut self) {
        self.state.closed.cancel();
        self.state.set_leader(None);
    }
}
