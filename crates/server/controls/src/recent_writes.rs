//! Keeps the last writes that changed an object, so that a cluster that does not settle can say who keeps writing.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Instant;

use coracle_api::{ObjectKey, ResourceId};
use coracle_json::Text;
use coracle_registry::attributes::{Target, Verb};

use crate::client::{Client, ClientKind};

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

/// A [`RecentWrite`] as it is kept. It shares its strings with the request, so that keeping it seldom allocates.
pub(crate) struct KeptWrite {
    pub(crate) at: Instant,
    pub(crate) client: Arc<Client>,
    pub(crate) verb: Verb,
    pub(crate) target: Arc<Target>,
    /// The target of a create has no name.
    pub(crate) name: Text,
}

impl From<&KeptWrite> for RecentWrite {
    fn from(KeptWrite { at, client, verb, target, name }: &KeptWrite) -> Self {
        Self {
            at: *at,
            user: client.user.to_string(),
            program: client.program.to_string(),
            by_component: client.kind == ClientKind::Component,
            verb: verb.name(),
            resource: target.resource.clone(),
            subresource: target.subresource.to_string(),
            key: ObjectKey::new(&target.key.namespace, name.as_str()),
        }
    }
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
    by_clients: VecDeque<KeptWrite>,
    by_components: VecDeque<KeptWrite>,
    /// How many writes there have ever been to objects other than Events.
    pub(crate) change_count: u64,
}

impl RecentWrites {
    pub(crate) fn push(&mut self, write: KeptWrite) {
        let resource = &write.target.resource;
        let is_event = resource.plural == "events" && ["", "events.k8s.io"].contains(&&*resource.group);
        self.change_count += u64::from(!is_event);
        let by_component = write.client.kind == ClientKind::Component;
        let queue = if by_component { &mut self.by_components } else { &mut self.by_clients };
        if queue.len() == MAX_WRITES {
            queue.pop_front();
        }
        queue.push_back(write);
    }

    pub(crate) fn oldest_first(&self) -> Vec<RecentWrite> {
        let mut all: Vec<_> = self.by_clients.iter().chain(&self.by_components).map(RecentWrite::from).collect();
        all.sort_by_key(|write| write.at);
        all
    }
}
