//! A pod in one running sandbox container, as the pod's background tasks share it.

use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use anyhow::Context;
use coracle_api::ObjectKey;
use coracle_objects::{Pod, View};
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::Instant;

use crate::downward_api::DownwardApi;
use crate::inspect::RunningSandbox;
use crate::node_state::NodeState;
use crate::pod_spec::PodSpec;
use crate::{exec, tasks};

const TASK_TIMEOUT: Duration = Duration::from_secs(60);

/// What was last written to a sandbox's volumes.
#[derive(Default)]
pub(crate) struct VolumeState {
    /// This is `None` until the first write, which also adds the route to Services.
    pub(crate) volumes: Option<Vec<tasks::Volume>>,
    /// Each service account token and the time to replace it, by its volume and its path.
    pub(crate) tokens: HashMap<(String, String), (String, Instant)>,
}

/// A pod together with its sandbox container. A new sandbox for the same pod gets a new one.
pub(crate) struct PodSandbox {
    pub(crate) node_state: Arc<NodeState>,
    pub(crate) key: ObjectKey,
    pub(crate) uid: String,
    pub(crate) pod_spec: PodSpec,
    /// The Docker ID of the sandbox container.
    pub(crate) container_id: String,
    pub(crate) ip: IpAddr,
    /// Whether the pod's containers ran before this agent did, so that its volumes have their contents already.
    pub(crate) is_adopted: bool,
    pub(crate) volume_state: tokio::sync::Mutex<VolumeState>,
    /// This is notified when the volumes may be out of date.
    pub(crate) volumes_changed: Arc<Notify>,
    /// See [`RunningSandbox::message_dir`].
    pub(crate) message_dir: Option<String>,
    /// The termination messages that have been read, by the ID of their instance.
    pub(crate) messages: Mutex<HashMap<String, String>>,
    /// Why the pod is being evicted, if it is.
    pub(crate) eviction: OnceLock<String>,
    pod: Mutex<Arc<Pod>>,
}

impl PodSandbox {
    pub(crate) fn new(node_state: &Arc<NodeState>, pod: &Pod, pod_spec: PodSpec, sandbox: &RunningSandbox) -> Self {
        Self {
            node_state: node_state.clone(),
            key: pod.key(),
            uid: pod.metadata.uid.clone(),
            pod_spec,
            container_id: sandbox.id.clone(),
            ip: sandbox.ip,
            is_adopted: false,
            volume_state: Default::default(),
            volumes_changed: Arc::default(),
            message_dir: sandbox.message_dir.clone(),
            messages: Mutex::default(),
            eviction: OnceLock::new(),
            pod: Mutex::new(Arc::new(pod.clone())),
        }
    }

    /// Returns the pod with its latest labels and annotations.
    pub(crate) fn pod(&self) -> Arc<Pod> {
        self.pod.lock().clone()
    }

    pub(crate) fn downward_api<'a>(&'a self, pod: &'a Pod) -> anyhow::Result<DownwardApi<'a>> {
        let node = self.node_state.nodes.get(&ObjectKey::cluster(&self.node_state.node_name));
        Ok(DownwardApi {
            pod,
            service_account: &self.pod_spec.service_account_name,
            pod_ip: self.ip,
            node_ip: self.node_state.setup()?.plan.node.into(),
            allocatable: node.map(|node| node.status.allocatable.clone()).unwrap_or_default(),
        })
    }

    /// Runs a task of this program in the sandbox container, and returns its output. It has a timeout, so that a
    /// command that Docker loses track of does not block the pod for ever.
    pub(crate) async fn run_task(&self, task: &[&str], input: &[u8]) -> anyhow::Result<String> {
        let command = self.node_state.setup()?.sandbox_image.command(task);
        let output = exec::run(&self.node_state.engine, &self.container_id, command, input);
        tokio::time::timeout(TASK_TIMEOUT, output).await.context("the pod's sandbox does not answer")?
    }

    /// Records a newer version of the pod. Its labels and annotations may be in downward API volumes, which are then
    /// updated.
    pub(crate) fn update_pod(&self, pod: &Pod) {
        let mut known = self.pod.lock();
        let metadata = &pod.metadata;
        if (&known.metadata.labels, &known.metadata.annotations) != (&metadata.labels, &metadata.annotations) {
            *known = Arc::new(pod.clone());
            self.volumes_changed.notify_one();
        }
    }
}
