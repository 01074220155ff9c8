//! A pod in one running sandbox container, as the pod's background tasks share it.

use std::collections::HashMap;
use std::ops::Deref;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use anyhow::Context;
use coracle_agent::runtime::RuntimeFuture;
use coracle_containers::files::Volume;
use coracle_containers::pod_context::PodContext;
use coracle_objects::Pod;
use parking_lot::Mutex;

use crate::exec;
use crate::inspect::RunningSandbox;
use crate::node_state::NodeState;
use crate::pod_spec::{Container, PodSpec};
use crate::volumes::VolumeWriter;

const TASK_TIMEOUT: Duration = Duration::from_secs(60);

/// A pod together with its sandbox container. A new sandbox for the same pod gets a new one.
pub(crate) struct PodSandbox {
    pub(crate) node_state: Arc<NodeState>,
    pub(crate) context: PodContext,
    /// The ephemeral containers, which are the only part of the spec that can grow while the sandbox runs.
    pub(crate) ephemeral_containers: Mutex<Vec<Container>>,
    /// The Docker ID of the sandbox container.
    pub(crate) container_id: String,
    /// See [`RunningSandbox::message_dir`].
    pub(crate) message_dir: Option<String>,
    /// The termination messages that have been read, by the ID of their instance.
    pub(crate) messages: Mutex<HashMap<String, String>>,
    /// Why the pod is being evicted, if it is.
    pub(crate) eviction: OnceLock<String>,
}

impl PodSandbox {
    pub(crate) fn new(
        node_state: &Arc<NodeState>,
        pod: &Pod,
        mut pod_spec: PodSpec,
        sandbox: &RunningSandbox,
    ) -> anyhow::Result<Self> {
        Ok(Self {
            node_state: node_state.clone(),
            ephemeral_containers: Mutex::new(std::mem::take(&mut pod_spec.ephemeral_containers)),
            context: PodContext::new(node_state.handle()?, pod, pod_spec, sandbox.ip),
            container_id: sandbox.id.clone(),
            message_dir: sandbox.message_dir.clone(),
            messages: Mutex::default(),
            eviction: OnceLock::new(),
        })
    }

    /// Returns the spec of any of the pod's containers.
    pub(crate) fn container(&self, name: &str) -> anyhow::Result<Container> {
        let ephemeral = self.ephemeral_containers.lock().iter().find(|container| container.name == name).cloned();
        ephemeral.map_or_else(|| self.pod_spec.container(name).cloned(), Ok)
    }

    /// Runs a task of this program in the sandbox container, and returns its output. It has a timeout, so that a
    /// command that Docker loses track of does not block the pod for ever.
    pub(crate) async fn run_task(&self, task: &[&str], input: &[u8]) -> anyhow::Result<String> {
        let command = self.node_state.setup()?.sandbox_image.command(task);
        let output = exec::run(&self.node_state.engine, &self.container_id, command, input);
        tokio::time::timeout(TASK_TIMEOUT, output).await.context("the pod's sandbox does not answer")?
    }
}

impl Deref for PodSandbox {
    type Target = PodContext;

    fn deref(&self) -> &PodContext {
        &self.context
    }
}

impl VolumeWriter for PodSandbox {
    fn context(&self) -> &PodContext {
        &self.context
    }

    /// The same task gives the pod its route to Services.
    fn write_volumes<'a>(&'a self, volumes: &'a [&Volume]) -> RuntimeFuture<'a> {
        Box::pin(async move {
            let services = self.node_state.cluster.service_cidr.to_string();
            let node = self.node.ip.to_string();
            // A pod with `hostNetwork` is in the proxy's own network namespace, so it needs no route.
            let task = ["furnish", &services, &node];
            let task = if self.pod_spec.host_network { &task[..2] } else { &task };
            let line = serde_json::to_string(volumes)? + "\n";
            self.run_task(task, line.as_bytes()).await.map(drop)
        })
    }

    fn read_file<'a>(&'a self, volume: &'a str, path: &'a str) -> RuntimeFuture<'a, String> {
        Box::pin(async move { self.run_task(&["read", "--", volume, path], &[]).await })
    }
}
