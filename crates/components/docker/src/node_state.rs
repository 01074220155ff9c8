//! The state that the runtime of one node shares with its background tasks.

use std::collections::BTreeSet;
use std::sync::{Arc, OnceLock};

use anyhow::Context as _;
use coracle_agent::RuntimeConfig;
use coracle_agent::pod_certificates::PodCertificates;
use coracle_agent::runtime::ClusterInfo;
use coracle_api::{Clock, ObjectKey, Profile};
use coracle_client::{Client, EventRecorder, Informer, WorkQueue};
use coracle_containers::pod_context::NodeHandle;
use coracle_objects::{Node, Pod};
use tokio::net::TcpListener;
use tokio::sync::watch;

use crate::claims;
use crate::engine::Engine;
use crate::network::NetworkPlan;
use crate::pod_spec::PodSpec;
use crate::proxy::{EndpointSlice, Service};
use crate::sandbox_image::SandboxImage;

/// What exists for a node once Docker has been prepared for its pods.
pub(crate) struct NodeSetup {
    pub(crate) plan: NetworkPlan,
    pub(crate) sandbox_image: SandboxImage,
    /// Accepts the pods' connections to the API server, which may listen where only the agent can reach it.
    pub(crate) api_listener: TcpListener,
}

/// One node's connections, settings and caches.
pub(crate) struct NodeState {
    pub(crate) engine: Engine,
    pub(crate) client: Client,
    pub(crate) clock: Clock,
    pub(crate) profile: Profile,
    pub(crate) recorder: EventRecorder,
    /// The name of the Node.
    pub(crate) node_name: String,
    pub(crate) cluster: Arc<ClusterInfo>,
    pub(crate) config: RuntimeConfig,
    /// An informer that holds only this node.
    pub(crate) nodes: Informer<Node>,
    /// An informer that holds only the pods that are bound to this node.
    pub(crate) pods: Informer<Pod>,
    pub(crate) pod_certificates: PodCertificates,
    pub(crate) services: Informer<Service>,
    pub(crate) endpoint_slices: Informer<EndpointSlice>,
    /// The PersistentVolumes that took over retained data, and were then mounted on this node. Docker cannot change a
    /// label, so their Docker volumes do not name them.
    pub(crate) renamed_volumes: watch::Sender<BTreeSet<String>>,
    /// This is set when the runtime is prepared, once the node has its subnet.
    pub(crate) setup: OnceLock<NodeSetup>,
    /// The agent's queue of pods to sync. This is set when the runtime's background tasks start.
    pub(crate) sync_queue: OnceLock<WorkQueue>,
}

impl NodeState {
    pub(crate) fn setup(&self) -> anyhow::Result<&NodeSetup> {
        self.setup.get().context("the node has no network yet")
    }

    /// Returns the name of the node's proxy container.
    pub(crate) fn proxy_container_name(&self) -> String {
        format!("{}_{}", self.engine.prefix(), self.node_name)
    }

    /// Asks the agent to sync the pod. An empty name, as the proxy container's events have, is ignored.
    pub(crate) fn request_sync(&self, pod: &ObjectKey) {
        if let Some(queue) = self.sync_queue.get().filter(|_| !pod.name.is_empty()) {
            queue.add(pod.clone());
        }
    }

    /// Reads the pod's full spec from the API server, because the informer keeps only a part of it.
    pub(crate) async fn fetch_pod_spec(&self, pod: &Pod) -> anyhow::Result<PodSpec> {
        let mut pod_spec = PodSpec::fetch(&self.client, pod).await?;
        claims::resolve(&self.client, pod, &mut pod_spec).await?;
        Ok(pod_spec)
    }

    /// Returns what the tasks of a pod need from this node.
    pub(crate) fn handle(&self) -> anyhow::Result<NodeHandle> {
        Ok(NodeHandle {
            client: self.client.clone(),
            clock: self.clock.clone(),
            profile: self.profile,
            recorder: self.recorder.clone(),
            nodes: self.nodes.clone(),
            pod_certificates: self.pod_certificates.clone(),
            ip: self.setup()?.plan.node.into(),
            sync_queue: self.sync_queue.get().context("the node runs no pods yet")?.clone(),
        })
    }
}
