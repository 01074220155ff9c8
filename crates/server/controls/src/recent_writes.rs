//! Keeps the last writes that changed an object, so that a cluster that does not settle can say who keeps writing.

use std::collections::VecDeque;
use std::time::Instant;

use coracle_api::{ObjectKey, ResourceId};
use coracle_registry::attributes::Target;

/// How many writes are kept of components, and how many of all other clients.
const MAX_WRITES: usize = 256;

/// One committed write that changed an object.
#[derive(Clone, Debug)]
pub struct RecentWrite {
    /// When the write was committed, in real time rather than by the cluster's clock.
    pub at: Instant,
    /// The name of the user who wrote.
    pub user: String,
    /// The program in the user agent, or empty.
    pub program: String,
    /// Whether the writer is one of Coracle's own components.
    pub by_component: bool,
    /// The verb as a role names it, such as `patch`.
    pub verb: &'static str,
    /// The resource that the request was for.
    pub resource: ResourceId,
    /// The subresource, or empty for the main resource.
    pub subresource: String,
    /// The namespace and name of the object.
    pub key: ObjectKey,
}

/// Returns whether a write is a Lease's renewal or a built-in agent's status report. Those never stop, so they are not
/// kept.
pub(crate) fn is_heartbeat(target: &Target, by_component: bool) -> bool {
    let Target { resource, subresource, .. } = target;
    let is_status_report = resource.plural == "nodes" && subresource == "status" && by_component;
    is_status_report || resource.plural == "leases" && resource.group == "coordination.k8s.io"
}

/// The recent writes. Those of components have their own queue, so that they cannot evict other clients' writes.
#[derive(Default)]
pub(crate) struct RecentWrites {
    by_clients: VecDeque<RecentWrite>,
    by_components: VecDeque<RecentWrite>,
    /// How many writes there have ever been to objects other than Events.
    pub(crate) change_count: u64,
}

impl RecentWrites {
    pub(crate) fn push(&mut self, write: RecentWrite) {
        let is_event = write.resource.plural == "events" && ["", "events.k8s.io"].contains(&&*write.resource.group);
        self.change_count += u64::from(!is_event);
        let queue = if write.by_component { &mut self.by_components } else { &mut self.by_clients };
        if queue.len() == MAX_WRITES {
            queue.pop_front();
        }
        queue.push_back(write);
    }

    pub(crate) fn oldest_first(&self) -> Vec<RecentWrite> {
        let mut all: Vec<_> = self.by_clients.iter().chain(&self.by_components).cloned().collect();
        all.sort_by_key(|write| write.at);
        all
    }
}
