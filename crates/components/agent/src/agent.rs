//! The state that the agent's loops share.

use std::sync::Arc;

use coracle_api::{Clock, ObjectKey, Profile};
use coracle_client::{Client, EventRecorder, Informer};
use coracle_objects::{Node, Pod};

use crate::config::Config;
use crate::machine::Machine;
use crate::pod_certificates::PodCertificates;
use crate::runtime::{PROGRAM_ID_PREFIX, ProgramRuntime, Runtime, StreamingRuntime};

/// One node's clients, settings, runtime and caches.
pub(crate) struct Agent {
    pub(crate) client: Client,
    pub(crate) clock: Clock,
    pub(crate) profile: Profile,
    pub(crate) recorder: EventRecorder,
    pub(crate) config: Config,
    pub(crate) machine: Machine,
    pub(crate) runtime: Box<dyn Runtime>,
    /// The programs that the simulated runtime runs for mapped images.
    pub(crate) programs: Option<Arc<dyn ProgramRuntime>>,
    /// An informer that holds only this node.
    pub(crate) nodes: Informer<Node>,
    /// An informer that holds only the pods that are bound to this node.
    pub(crate) pods: Informer<Pod>,
    pub(crate) pod_certificates: PodCertificates,
}

impl Agent {
    /// Returns the key of this agent's Node.
    pub(crate) fn node_key(&self) -> ObjectKey {
        ObjectKey::cluster(&self.machine.name)
    }

    /// Returns what serves the streams of a container. Without a container's name, that is the pod's ports.
    pub(crate) fn streaming_runtime(&self, pod: &Pod, container: &str) -> &dyn StreamingRuntime {
        let Some(programs) = self.programs.as_deref() else { return &*self.runtime };
        let mut statuses = pod.status.all_container_statuses();
        let is_program = match container {
            "" => programs.has_sandbox(&pod.metadata.uid),
            _ => statuses.any(|status| status.name == container && status.container_id.starts_with(PROGRAM_ID_PREFIX)),
        };
        if is_program { programs } else { &*self.runtime }
    }

    /// Returns the cached Node. It is missing before registration and after deletion.
    pub(crate) fn node(&self) -> Option<Arc<Node>> {
        self.nodes.get(&self.node_key())
    }
}
