//! What the runtime keeps in memory for a pod that has a sandbox: the workers of its containers, and its image pulls.
//! All of it can be rebuilt from Docker and the API.

use std::collections::HashMap;
use std::sync::Arc;

use coracle_agent::lifecycle::pod_containers;
use coracle_agent::runtime::{ContainerInstance, PullStatus};
use coracle_api::Time;
use coracle_containers::container_worker::{ContainerHealth, ContainerWorker};
use coracle_objects::Pod;
use coracle_objects::pod::Container;
use tokio::sync::oneshot;
use tokio_util::task::AbortOnDropHandle;

use crate::inspect::{self, CONTAINER_ID_PREFIX};
use crate::instance::DockerInstance;
use crate::pod_sandbox::PodSandbox;
use crate::{eviction, image_pull, volumes};

/// An image pull that is in progress, or whose result has not been collected.
struct ImagePull {
    image: String,
    result: oneshot::Receiver<anyhow::Result<()>>,
    _task: AbortOnDropHandle<()>,
}

/// A container instance that has a worker.
struct Supervised {
    /// The instance's Docker ID.
    id: String,
    worker: Arc<ContainerWorker>,
    task: AbortOnDropHandle<()>,
}

/// The tasks of one pod. Dropping it aborts them all, and leaves the containers running.
pub(crate) struct PodWorker {
    pub(crate) sandbox: Arc<PodSandbox>,
    /// The latest known instance of each container, by its name. It outlasts a removal of the instance from Docker.
    latest: HashMap<String, ContainerInstance>,
    /// The worker of each container and its task, by the container's name.
    container_workers: HashMap<String, Supervised>,
    /// The pull of each container's image, by the container's name.
    pulls: HashMap<String, ImagePull>,
    _volume_sync: AbortOnDropHandle<()>,
    _size_limits: AbortOnDropHandle<()>,
}

impl PodWorker {
    pub(crate) fn new(sandbox: PodSandbox, pod: &Pod) -> Self {
        let sandbox = Arc::new(sandbox);
        let statuses = pod.status.all_container_statuses();
        Self {
            latest: statuses
                .filter_map(ContainerInstance::from_status)
                .map(|instance| (instance.container.clone(), instance))
                .collect(),
            container_workers: HashMap::new(),
            pulls: HashMap::new(),
            _volume_sync: AbortOnDropHandle::new(tokio::spawn(volumes::keep_in_sync(sandbox.clone()))),
            _size_limits: AbortOnDropHandle::new(tokio::spawn(eviction::enforce_size_limits(sandbox.clone()))),
            sandbox,
        }
    }

    /// Returns the latest instance of each container, with its health. A running instance that has no worker is
    /// adopted.
    pub(crate) fn sync_instances(
        &mut self,
        pod: &Pod,
        in_docker: &[ContainerInstance],
        sandbox_started_at: Time,
    ) -> anyhow::Result<Vec<ContainerInstance>> {
        self.sandbox.update_pod(pod);
        let mut instances = Vec::new();
        let now = self.sandbox.node_state.clock.now();
        for container in pod_containers(pod).map(|pod_container| pod_container.spec) {
            let instances_in_docker: Vec<_> =
                in_docker.iter().filter(|instance| instance.container == container.name).collect();
            let Some(mut instance) =
                inspect::latest_instance(&instances_in_docker, self.latest.remove(&container.name), now)
            else {
                continue;
            };
            self.latest.insert(container.name.clone(), instance.clone());
            let id = instance.id.trim_start_matches(CONTAINER_ID_PREFIX).to_owned();
            if instance.exit.is_none()
                && self.container_workers.get(&container.name).is_none_or(|supervised| supervised.id != id)
            {
                self.start_container_worker(pod, container, id.clone(), Some(&instance))?;
            }
            if let Some(Supervised { worker, task, .. }) =
                self.container_workers.get(&container.name).filter(|supervised| supervised.id == id)
            {
                let health = *worker.health.borrow();
                instance.is_starting = !health.started;
                instance.ready = health.ready;
                instance.kill_at = *worker.kill_at.borrow();
                if instance.exit.is_some() {
                    task.abort();
                }
            }
            instances.push(instance);
        }
        // In a new sandbox the pod starts again from its init containers, so the instances from the old one are hidden.
        // The exception is a pod with a regular container that has finished for good, which must not run twice.
        let is_old = |instance: &ContainerInstance| {
            instance.exit.is_some() && instance.started_at < sandbox_started_at.whole_seconds()
        };
        let has_finished = |instance: &ContainerInstance| {
            let regular = pod.spec.containers.iter().find(|container| container.name == instance.container);
            regular
                .zip(instance.exit)
                .is_some_and(|(spec, exit)| !spec.restarts_after(exit.code, pod.spec.restart_policy))
        };
        if !pod.spec.init_containers.is_empty()
            && !instances.iter().any(|instance| is_old(instance) && has_finished(instance))
        {
            let is_ephemeral =
                |name: &str| pod.spec.ephemeral_containers.iter().any(|container| container.name == name);
            instances.retain(|instance| !is_old(instance) || is_ephemeral(&instance.container));
        }
        Ok(instances)
    }

    /// Returns whether a container that mounts this image volume has ever started, so that the volume has its files.
    pub(crate) fn has_used_image_volume(&self, pod: &Pod, volume: &str) -> bool {
        let mut users =
            pod.spec.all_containers().filter(|it| it.volume_mounts.iter().any(|mount| mount.name == volume));
        users.any(|user| self.latest.contains_key(&user.name) || self.container_workers.contains_key(&user.name))
    }

    /// Returns the restart count that the container's next instance will have.
    pub(crate) fn next_restart_count(&self, container: &Container) -> i32 {
        self.latest.get(&container.name).map_or(0, |instance| instance.restart_count.saturating_add(1))
    }

    /// Starts the worker for an instance. An `adopted` instance keeps the health that the pod's status gives it, until
    /// its probes say otherwise.
    pub(crate) fn start_container_worker(
        &mut self,
        pod: &Pod,
        container: &Container,
        id: String,
        adopted: Option<&ContainerInstance>,
    ) -> anyhow::Result<()> {
        let spec = self.sandbox.container(&container.name)?;
        let instance = DockerInstance::new(self.sandbox.clone(), id.clone());
        let mut worker = ContainerWorker::new(Arc::new(instance), pod, spec);
        if let Some(adopted) = adopted {
            let mut statuses = pod.status.all_container_statuses();
            if let Some(status) = statuses.find(|status| status.container_id == adopted.id) {
                worker
                    .health
                    .send_replace(ContainerHealth { started: status.started == Some(true), ready: status.ready });
            }
            let age = self.sandbox.node.clock.now().since(adopted.started_at);
            worker.started_at = worker.started_at.checked_sub(age).unwrap_or(worker.started_at);
        }
        let worker = Arc::new(worker);
        let task = AbortOnDropHandle::new(tokio::spawn(worker.clone().run(adopted.is_none())));
        self.container_workers.insert(container.name.clone(), Supervised { id, worker, task });
        Ok(())
    }

    /// Tells the container's worker to stop it.
    pub(crate) fn stop(&self, container: &Container, kill_at: Time) {
        if let Some(Supervised { worker, .. }) = self.container_workers.get(&container.name) {
            worker.kill_at.send_replace(Some(kill_at));
        }
    }

    /// Begins to pull the container's image, or returns the progress of the pull that is under way.
    pub(crate) fn pull(&mut self, container: &Container) -> anyhow::Result<PullStatus> {
        let existing = self.pulls.remove(&container.name).filter(|pull| pull.image == container.image);
        let mut pull = existing.unwrap_or_else(|| {
            let sandbox = self.sandbox.clone();
            let image = container.image.clone();
            let (result_sender, result) = oneshot::channel();
            let task = tokio::spawn(async move {
                let _ = result_sender.send(image_pull::pull(&sandbox, &image).await);
                sandbox.node_state.request_sync(&sandbox.key);
            });
            ImagePull { image: container.image.clone(), result, _task: AbortOnDropHandle::new(task) }
        });
        if let Ok(result) = pull.result.try_recv() {
            return result.map(|()| PullStatus::Complete);
        }
        self.pulls.insert(container.name.clone(), pull);
        Ok(PullStatus::InProgress)
    }
}
