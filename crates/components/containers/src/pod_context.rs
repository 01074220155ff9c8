//! What the background tasks of one running pod share.

use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::Arc;

use coracle_agent::pod_certificates::PodCertificates;
use coracle_api::{Clock, ObjectKey, Profile};
use coracle_client::{Client, EventRecorder, Informer, WorkQueue};
use coracle_objects::{Node, Pod, View};
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::Instant;

use crate::downward_api::DownwardApi;
use crate::files;
use crate::pod_spec::PodSpec;

/// What was last written to a pod's volumes.
#[derive(Default)]
pub(crate) struct VolumeState {
    /// This is `None` until the first write.
    pub(crate) volumes: Option<Vec<files::Volume>>,
    /// Each service account token and the time to replace it, by its volume and its path.
    pub(crate) tokens: HashMap<(String, String), (String, Instant)>,
}

/// What a pod's tasks need from the agent of its node.
#[derive(Clone)]
pub struct NodeHandle {
    pub client: Client,
    pub clock: Clock,
    pub profile: Profile,
    pub recorder: EventRecorder,
    /// An informer that holds only this node.
    pub nodes: Informer<Node>,
    pub pod_certificates: PodCertificates,
    /// The node's address, as its pods are told it.
    pub ip: IpAddr,
    /// The agent's queue of pods to sync.
    pub sync_queue: WorkQueue,
}

/// A pod in one sandbox. A new sandbox for the same pod gets a new one.
pub struct PodContext {
    pub node: NodeHandle,
    pub key: ObjectKey,
    pub uid: String,
    pub pod_spec: PodSpec,
    pub ip: IpAddr,
    /// Whether the pod's containers ran before this agent did, so that its volumes have their contents already.
    pub is_adopted: bool,
    pub(crate) volume_state: tokio::sync::Mutex<VolumeState>,
    /// This is notified when the volumes may be out of date.
    pub(crate) volumes_changed: Arc<Notify>,
    pod: Mutex<Arc<Pod>>,
}

impl PodContext {
    pub fn new(node: NodeHandle, pod: &Pod, pod_spec: PodSpec, ip: IpAddr) -> Self {
        Self {
            node,
            key: pod.key(),
            uid: pod.metadata.uid.clone(),
            pod_spec,
            ip,
            is_adopted: false,
            volume_state: Default::default(),
            volumes_changed: Arc::default(),
            pod: Mutex::new(Arc::new(pod.clone())),
        }
    }

    /// Returns the pod with its latest labels and annotations.
    pub fn pod(&self) -> Arc<Pod> {
        self.pod.lock().clone()
    }

    pub fn downward_api<'a>(&'a self, pod: &'a Pod) -> DownwardApi<'a> {
        let node = self.node.nodes.get(&ObjectKey::cluster(&pod.spec.node_name));
        DownwardApi {
            pod,
            service_account: &self.pod_spec.service_account_name,
            pod_ip: self.ip,
            node_ip: self.node.ip,
            allocatable: node.map(|node| node.status.allocatable.clone()).unwrap_or_default(),
        }
    }

    /// Records a newer version of the pod. Its labels and annotations may be in downward API volumes, which are then
    /// updated.
    pub fn update_pod(&self, pod: &Pod) {
        let mut known = self.pod.lock();
        let metadata = &pod.metadata;
        if (&known.metadata.labels, &known.metadata.annotations) != (&metadata.labels, &metadata.annotations) {
            *known = Arc::new(pod.clone());
            self.volumes_changed.notify_one();
        }
    }

    /// Asks the agent to sync the pod.
    pub fn request_sync(&self) {
        self.node.sync_queue.add(self.key.clone());
    }
}
