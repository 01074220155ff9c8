//! The agent's [`Runtime`] for one node, on Docker.

use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::{Arc, OnceLock};

use anyhow::{Context as _, ensure};
use bollard::models::{ContainerSummaryStateEnum, ContainerUpdateBody, HostConfig};
use coracle_agent::RuntimeConfig;
use coracle_agent::runtime::{ClusterInfo, NodeContext, PullStatus, Runtime, RuntimeFuture, SandboxStatus};
use coracle_api::{ObjectKey, Time};
use coracle_client::WorkQueue;
use coracle_objects::Pod;
use coracle_objects::pod::Container;
use futures::FutureExt;
use futures::future::{BoxFuture, ready};
use parking_lot::Mutex;

use crate::engine::{Engine, error_message, ignore_not_found};
use crate::labels::{CONTAINER, NODE, RESTARTS, UID, label};
use crate::node_state::NodeState;
use crate::pod_sandbox::PodSandbox;
use crate::pod_worker::PodWorker;
use crate::{
    admission, cleanup, container, events, image_pull, image_volume, inspect, node_setup, proxy_container, reclaim,
    sandbox_container, termination_message, volumes,
};

/// The containers of one node.
pub(crate) struct DockerRuntime {
    pub(crate) node_state: Arc<NodeState>,
    /// The worker of each pod that has a sandbox, by the pod's uid.
    pod_workers: Mutex<HashMap<String, PodWorker>>,
}

impl DockerRuntime {
    /// Connects to Docker. Nothing is created there before [`Runtime::prepare`].
    pub(crate) async fn connect(
        config: RuntimeConfig,
        cluster: Arc<ClusterInfo>,
        node_context: NodeContext<'_>,
    ) -> anyhow::Result<Self> {
        let NodeContext { context, node_name, nodes, pods, pod_certificates } = node_context;
        let node_state = NodeState {
            engine: Engine::connect(&cluster.authority).await?,
            client: context.client.clone(),
            clock: context.clock.clone(),
            profile: context.profile,
            recorder: context.recorder("kubelet", node_name),
            node_name: node_name.to_owned(),
            cluster,
            config,
            nodes,
            pods,
            pod_certificates,
            services: context.informers.of(),
            endpoint_slices: context.informers.of(),
            renamed_volumes: Default::default(),
            setup: OnceLock::new(),
            sync_queue: OnceLock::new(),
        };
        Ok(Self { node_state: Arc::new(node_state), pod_workers: Mutex::default() })
    }

    /// Calls `update` with the pod's worker, or fails if the pod has no sandbox.
    pub(crate) fn with_pod_worker<T>(
        &self,
        pod: &Pod,
        update: impl FnOnce(&mut PodWorker) -> anyhow::Result<T>,
    ) -> anyhow::Result<T> {
        update(self.pod_workers.lock().get_mut(&pod.metadata.uid).context("the pod has no sandbox")?)
    }

    /// Reads the pod's status from Docker. A sandbox that has no worker yet gets one, which is how a restarted agent
    /// adopts its pods.
    async fn sync_status(&self, pod: &Pod) -> anyhow::Result<Option<SandboxStatus>> {
        let uid = &pod.metadata.uid;
        let mut inspected_pod = inspect::inspect_pod(&self.node_state, uid).await?;
        let Some(running_sandbox) = inspected_pod.sandbox else {
            self.pod_workers.lock().remove(uid);
            return Ok(None);
        };
        if self.pod_workers.lock().get(uid).is_none_or(|worker| worker.sandbox.container_id != running_sandbox.id) {
            let pod_spec = self.node_state.fetch_pod_spec(pod).await?;
            let mut sandbox = PodSandbox::new(&self.node_state, pod, pod_spec, &running_sandbox)?;
            sandbox.context.is_adopted =
                inspected_pod.instances.iter().any(|instance| instance.started_at >= running_sandbox.started_at);
            self.pod_workers.lock().insert(uid.clone(), PodWorker::new(sandbox, pod));
        }
        let sandbox = self.with_pod_worker(pod, |worker| Ok(worker.sandbox.clone()))?;
        termination_message::add_messages(&sandbox, &mut inspected_pod.instances).await;
        let instances = self.with_pod_worker(pod, |worker| {
            worker.sync_instances(pod, &inspected_pod.instances, running_sandbox.started_at)
        })?;
        Ok(Some(SandboxStatus {
            ip: running_sandbox.ip,
            instances,
            next_change: None,
            eviction: sandbox.eviction.get().cloned(),
        }))
    }

    /// Starts a container's next instance. The one before it is kept for `kubectl logs --previous`, and older ones are
    /// removed.
    async fn start_instance(&self, pod: &Pod, container: &Container) -> anyhow::Result<()> {
        let (sandbox, restart_count) =
            self.with_pod_worker(pod, |worker| Ok((worker.sandbox.clone(), worker.next_restart_count(container))))?;
        // Check again, because an agent with other flags may have created the sandbox.
        admission::admit(&self.node_state, &sandbox.pod_spec).await?;
        if pod.spec.ephemeral_containers.iter().any(|ephemeral| ephemeral.name == container.name) {
            let current = self.node_state.fetch_pod_spec(pod).await?;
            *sandbox.ephemeral_containers.lock() = current.ephemeral_containers;
            let spec = sandbox.container(&container.name)?;
            admission::admit_ephemeral(&self.node_state, &sandbox.pod_spec, spec).await?;
        }
        volumes::sync(&*sandbox).await?;
        for mount in &container.volume_mounts {
            if !self.with_pod_worker(pod, |worker| Ok(worker.has_used_image_volume(pod, &mount.name)))? {
                let filled = image_volume::fill(&sandbox, pod, &mount.name).await;
                filled.with_context(|| format!("cannot fill the image volume {:?}", mount.name))?;
            }
        }
        let NodeState { engine, node_name, .. } = &*self.node_state;
        for old in
            engine.list_containers(&[(NODE, node_name), (UID, &sandbox.uid), (CONTAINER, &container.name)]).await?
        {
            if label(&old.labels, RESTARTS).parse() != Ok(restart_count - 1) {
                engine.remove(&old.id.unwrap_or_default()).await?;
            }
        }
        let id = container::start(&sandbox, pod, container, restart_count).await?;
        self.with_pod_worker(pod, |worker| worker.start_container_worker(pod, container, id, None))
    }

    /// Changes the limits of the container's running instance.
    async fn resize_instance(&self, pod: &Pod, container: &Container) -> anyhow::Result<()> {
        let NodeState { engine, node_name, .. } = &*self.node_state;
        let instances = engine
            .list_containers(&[(NODE, node_name), (UID, &pod.metadata.uid), (CONTAINER, &container.name)])
            .await?;
        let running = instances.into_iter().find(|instance| instance.state == Some(ContainerSummaryStateEnum::RUNNING));
        let Some(id) = running.and_then(|instance| instance.id) else { return Ok(()) };
        let HostConfig { memory, memory_swap, cpu_period, cpu_quota, cpu_shares, .. } =
            container::resource_limits(&container.resources, &pod.spec.resources);
        let limits =
            ContainerUpdateBody { memory, memory_swap, cpu_period, cpu_quota, cpu_shares, ..Default::default() };
        engine.api.update_container(&id, limits).await.map_err(error_message)
    }
}

impl Runtime for DockerRuntime {
    fn version(&self) -> &str {
        &self.node_state.engine.version
    }

    fn prepare(&self) -> RuntimeFuture<'_, Option<IpAddr>> {
        Box::pin(async {
            let node_state = &self.node_state;
            let key = ObjectKey::cluster(&self.node_state.node_name);
            let subnet = node_state.nodes.wait_for(|nodes| nodes.get(&key)?.spec.pod_cidr.parse().ok()).await;
            let setup = node_setup::set_up(node_state, subnet).await?;
            Ok(Some(node_state.setup.get_or_init(|| setup).plan.node.into()))
        })
    }

    fn reserved_addresses(&self) -> Vec<IpAddr> {
        self.node_state.setup.get().iter().flat_map(|setup| setup.plan.reserved()).map(IpAddr::V4).collect()
    }

    fn run_background_tasks(&self, sync_queue: WorkQueue) -> BoxFuture<'_, ()> {
        self.node_state.sync_queue.get_or_init(|| sync_queue);
        Box::pin(async {
            if let Ok(setup) = self.node_state.setup() {
                tokio::join!(
                    proxy_container::run(setup, &self.node_state),
                    events::follow_events(&self.node_state),
                    events::collect_garbage(&self.node_state),
                    reclaim::run(&self.node_state)
                );
            }
        })
    }

    fn invalid_annotations(&self, _: &Pod) -> Vec<String> {
        Vec::new()
    }

    fn sandbox_status<'a>(&'a self, pod: &'a Pod) -> RuntimeFuture<'a, Option<SandboxStatus>> {
        self.sync_status(pod).boxed()
    }

    fn create_sandbox<'a>(&'a self, pod: &'a Pod, ip: IpAddr) -> RuntimeFuture<'a> {
        Box::pin(async move {
            let pod_spec = self.node_state.fetch_pod_spec(pod).await?;
            admission::admit(&self.node_state, &pod_spec).await?;
            sandbox_container::create(&self.node_state, pod, &pod_spec, ip).await
        })
    }

    fn has_image<'a>(&'a self, container: &'a Container) -> RuntimeFuture<'a, bool> {
        Box::pin(async move {
            ensure!(image_pull::is_valid_name(&container.image), "that is not the name of an image");
            Ok(ignore_not_found(self.node_state.engine.api.inspect_image(&container.image).await)?.is_some())
        })
    }

    fn pull_image<'a>(&'a self, pod: &'a Pod, container: &'a Container) -> RuntimeFuture<'a, PullStatus> {
        let pull = |worker: &mut PodWorker| {
            ensure!(image_pull::is_valid_name(&container.image), "that is not the name of an image");
            worker.pull(container)
        };
        ready(self.with_pod_worker(pod, pull)).boxed()
    }

    fn start_container<'a>(&'a self, pod: &'a Pod, container: &'a Container) -> RuntimeFuture<'a> {
        self.start_instance(pod, container).boxed()
    }

    fn resize_container<'a>(&'a self, pod: &'a Pod, container: &'a Container) -> RuntimeFuture<'a> {
        self.resize_instance(pod, container).boxed()
    }

    fn stop_container<'a>(&'a self, pod: &'a Pod, container: &'a Container, kill_at: Time) -> RuntimeFuture<'a> {
        let stop = |worker: &mut PodWorker| {
            worker.stop(container, kill_at);
            Ok(())
        };
        ready(self.with_pod_worker(pod, stop)).boxed()
    }

    fn stop_sandbox<'a>(&'a self, uid: &'a str) -> RuntimeFuture<'a> {
        self.pod_workers.lock().remove(uid);
        sandbox_container::stop_sandbox(&self.node_state, uid).boxed()
    }

    fn remove_sandbox<'a>(&'a self, uid: &'a str) -> RuntimeFuture<'a> {
        self.pod_workers.lock().remove(uid);
        Box::pin(async move {
            cleanup::remove_all(&self.node_state.engine, &[(NODE, &self.node_state.node_name), (UID, uid)]).await
        })
    }
}
