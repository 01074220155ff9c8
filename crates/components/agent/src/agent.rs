//! The state that the agent's loops share.

use std::sync::Arc;

use coracle_api::{Clock, ObjectKey};
use coracle_client::{Client, EventRecorder, Informer};
use coracle_objects::{Node, Pod};

use crate::config::Config;
use crate::machine::Machine;
use crate::runtime::Runtime;

/// One node's clients, settings, runtime and caches.
pub(crate) struct Agent {
    pub(crate) client: Client,
    pub(crate) clock: Clock,
    pub(crate) recorder: EventRecorder,
    pub(crate) config: Config,
    pub(crate) machine: Machine,
    pub(crate) runtime: Box<dyn Runtime>,
    /// An informer that holds only this node.
    pub(crate) nodes: Informer<Node>,
    /// An informer that holds only the pods that are bound to this node.
    pub(crate) pods: Informer<Pod>,
}

impl Agent {
    /// Returns the key of this agent's Node.
    pub(crate) fn node_key(&self) -> ObjectKey {
        ObjectKey::cluster(&self.machine.name)
    }

    /// Returns the cached Node. It is missing before registration and after deletion.
    pub(crate) fn node(&self) -> Option<Arc<Node>> {
        self.nodes.get(&self.node_key())
    }
}
