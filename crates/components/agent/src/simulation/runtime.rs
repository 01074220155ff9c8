//! A runtime whose containers follow their scripts on the cluster's clock, and run nothing.

use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::Arc;

use anyhow::Context;
use coracle_api::{Clock, Time};
use coracle_client::WorkQueue;
use coracle_objects::Pod;
use coracle_objects::pod::{Container, ContainerStatus};
use futures::FutureExt;
use futures::future::{BoxFuture, ready};
use parking_lot::Mutex;

use super::control::Simulation;
use super::program;
use super::script::{self, Script};
use crate::runtime::{
    ContainerExit, ContainerInstance, PROGRAM_ID_PREFIX, ProgramRuntime, PullStatus, Runtime, RuntimeFuture,
    SandboxStatus,
};

/// The simulated containers of one node. They advance only when their status is read, so they need no tasks or timers.
pub(crate) struct SimulatedRuntime {
    pub(super) clock: Clock,
    pub(super) simulation: Arc<Simulation>,
    /// What runs the containers whose images are mapped to programs of the host.
    programs: Option<Arc<dyn ProgramRuntime>>,
    /// The address and the containers of each pod, by its uid.
    sandboxes: Mutex<HashMap<String, (IpAddr, Vec<SimulatedContainer>)>>,
}

/// The latest instance of a simulated container.
struct SimulatedContainer {
    instance: ContainerInstance,
    stop_requested_at: Option<Time>,
    /// When the script said that it would exit, as of the last sync.
    predicted_exit: Option<Time>,
}

impl SimulatedContainer {
    fn new(instance: ContainerInstance) -> Self {
        Self { instance, stop_requested_at: None, predicted_exit: None }
    }

    /// Rebuilds a container after a restart of the agent. The pod's status has everything that is needed.
    fn from_status(status: &ContainerStatus) -> Option<Self> {
        ContainerInstance::from_status(status).map(Self::new)
    }

    /// Follows the script up to `now`, and returns when the container will next change.
    fn advance(&mut self, script: &Script, now: Time) -> Option<Time> {
        let instance = &mut self.instance;
        if instance.exit.is_some() {
            return None;
        }
        let stopped = self
            .stop_requested_at
            .zip(instance.kill_at)
            .map(|(requested_at, kill_at)| script.exit_when_stopped(requested_at, kill_at));
        let exit = script.exit(instance.started_at).into_iter().chain(stopped).min_by_key(|exit| exit.at);
        if let Some(exit) = exit.filter(|exit| exit.at <= now) {
            // An exit time that was not predicted comes from a changed script, and must not date the exit in the past.
            let at = if self.predicted_exit == Some(exit.at) { exit.at } else { now };
            instance.exit = Some(ContainerExit { at, ..exit });
            instance.ready = false;
            return None;
        }
        self.predicted_exit = exit.map(|exit| exit.at);
        let ready_at = script.ready_at(instance.started_at);
        instance.ready = ready_at.is_some_and(|at| at <= now);
        self.predicted_exit.into_iter().chain(ready_at.filter(|_| !instance.ready)).min()
    }
}

impl SimulatedRuntime {
    pub(crate) fn new(clock: Clock, simulation: Arc<Simulation>, programs: Option<Arc<dyn ProgramRuntime>>) -> Self {
        Self { clock, simulation, programs, sandboxes: Mutex::default() }
    }

    /// Advances the pod's containers to the present and returns their status. It adopts a pod that an earlier agent
    /// started.
    fn advance_pod(&self, pod: &Pod) -> Option<SandboxStatus> {
        let mut sandboxes = self.sandboxes.lock();
        let now = self.clock.now();
        if !sandboxes.contains_key(&pod.metadata.uid) && !pod.is_finished() {
            let statuses = pod.status.all_container_statuses();
            let recovered =
                (pod.status.pod_ip.parse().ok()?, statuses.filter_map(SimulatedContainer::from_status).collect());
            sandboxes.insert(pod.metadata.uid.clone(), recovered);
        }
        let (ip, containers) = sandboxes.get_mut(&pod.metadata.uid)?;
        let rules = self.simulation.rules();
        let changes = containers.iter_mut().filter_map(|simulated| {
            let name = &simulated.instance.container;
            let commands = self.simulation.take_commands(&pod.metadata.uid, name);
            if simulated.instance.id.starts_with(PROGRAM_ID_PREFIX) {
                program::follow(&mut simulated.instance, self.programs.as_deref(), pod, commands, now);
                return None;
            }
            let script = Script::for_container(pod, name, &rules).with_commands(commands);
            simulated.advance(&script, now)
        });
        let next_change = changes.min();
        Some(SandboxStatus {
            ip: *ip,
            instances: containers.iter().map(|simulated| simulated.instance.clone()).collect(),
            next_change,
            eviction: None,
        })
    }

    /// Records a new instance of the container, in place of its last one.
    fn add_instance(&self, pod: &Pod, container: &Container, id: String) -> RuntimeFuture<'_> {
        self.update_containers(pod, |containers| {
            let last = containers.iter().position(|simulated| simulated.instance.container == container.name);
            let last = last.map(|at| containers.swap_remove(at).instance);
            containers.reserve_exact(1);
            containers.push(SimulatedContainer::new(ContainerInstance {
                container: container.name.clone(),
                id,
                image: container.image.clone(),
                image_id: image_id(&container.image),
                restart_count: last.as_ref().map_or(0, |last| last.restart_count.saturating_add(1)),
                started_at: self.clock.now(),
                previous: last.and_then(|last| last.terminated()).map(Box::new),
                ..ContainerInstance::default()
            }));
        })
    }

    /// Forgets a pod, and ends its programs.
    fn free_sandbox<'a>(&'a self, uid: &'a str, keeps_logs: bool) -> RuntimeFuture<'a> {
        self.sandboxes.lock().remove(uid);
        self.simulation.forget(uid);
        self.programs.as_ref().map_or_else(|| ready(Ok(())).boxed(), |programs| programs.stop_sandbox(uid, keeps_logs))
    }

    /// Changes the pod's containers, or fails if it has no sandbox.
    fn update_containers(&self, pod: &Pod, change: impl FnOnce(&mut Vec<SimulatedContainer>)) -> RuntimeFuture<'_> {
        let mut sandboxes = self.sandboxes.lock();
        let changed = sandboxes.get_mut(&pod.metadata.uid).map(|(_, containers)| change(containers));
        ready(changed.context("the pod has no sandbox")).boxed()
    }
}

/// Makes up an image ID. The same image always gets the same one.
fn image_id(image: &str) -> String {
    if image.contains('@') {
        return image.to_owned();
    }
    let repository = image.rsplit_once(':').filter(|(_, tag)| !tag.contains('/')).map_or(image, |(name, _)| name);
    let digest = ring::digest::digest(&ring::digest::SHA256, image.as_bytes());
    let digest: String = digest.as_ref().iter().map(|byte| format!("{byte:02x}")).collect();
    format!("{repository}@sha256:{digest}")
}

impl Runtime for SimulatedRuntime {
    fn version(&self) -> &str {
        concat!("simulated://", env!("CARGO_PKG_VERSION"))
    }

    fn run_background_tasks(&self, queue: WorkQueue) -> BoxFuture<'_, ()> {
        self.programs.iter().for_each(|programs| programs.set_sync_queue(queue.clone()));
        ready(()).boxed()
    }

    fn invalid_annotations(&self, pod: &Pod) -> Vec<String> {
        let messages = script::invalid_annotations(pod);
        messages.iter().for_each(|message| self.simulation.record_ignored_annotation(pod, message));
        messages
    }

    /// Volumes belong to the whole pod, so the setting of any one container counts for all. A program needs them all.
    fn assumes(&self, pod: &Pod, kind: &str, name: &str) -> bool {
        let is_mapped = |container: &Container| self.programs.iter().any(|programs| programs.runs(&container.image));
        if pod.spec.all_containers().any(is_mapped) {
            return false;
        }
        let rules = self.simulation.rules();
        let mut containers = pod.spec.all_containers();
        containers.any(|container| Script::for_container(pod, &container.name, &rules).settings.assumes(kind, name))
    }

    fn sandbox_status<'a>(&'a self, pod: &'a Pod) -> RuntimeFuture<'a, Option<SandboxStatus>> {
        ready(Ok(self.advance_pod(pod))).boxed()
    }

    fn create_sandbox<'a>(&'a self, pod: &'a Pod, ip: IpAddr) -> RuntimeFuture<'a> {
        self.sandboxes.lock().insert(pod.metadata.uid.clone(), (ip, Vec::new()));
        ready(Ok(())).boxed()
    }

    /// No image is cached, so that a pod's events do not depend on the pods that ran before it.
    fn has_image<'a>(&'a self, container: &'a Container) -> RuntimeFuture<'a, bool> {
        ready(Ok(container.image_pull_policy == "Never")).boxed()
    }

    fn pull_image<'a>(&'a self, pod: &'a Pod, container: &'a Container) -> RuntimeFuture<'a, PullStatus> {
        let script = Script::for_pull(pod, container, &self.simulation.rules());
        ready(script.settings.pull_error.map_or(Ok(PullStatus::Complete), |error| Err(anyhow::anyhow!(error)))).boxed()
    }

    fn start_container<'a>(&'a self, pod: &'a Pod, container: &'a Container) -> RuntimeFuture<'a> {
        let random = format!("{:032x}{:032x}", fastrand::u128(..), fastrand::u128(..));
        let Some(programs) = self.programs.as_ref().filter(|programs| programs.runs(&container.image)) else {
            return self.add_instance(pod, container, format!("simulated://{random}"));
        };
        let ip = self.sandboxes.lock().get(&pod.metadata.uid).map(|(ip, _)| *ip);
        Box::pin(async move {
            let id = format!("{PROGRAM_ID_PREFIX}{random}");
            programs.start(pod, container, ip.context("the pod has no sandbox")?, &id).await?;
            self.add_instance(pod, container, id).await
        })
    }

    fn stop_container<'a>(&'a self, pod: &'a Pod, container: &'a Container, kill_at: Time) -> RuntimeFuture<'a> {
        self.update_containers(pod, |containers| {
            for simulated in containers.iter_mut().filter(|simulated| simulated.instance.container == container.name) {
                simulated.stop_requested_at.get_or_insert(self.clock.now());
                simulated.instance.kill_at = Some(kill_at);
                self.programs
                    .iter()
                    .for_each(|programs| programs.stop(&pod.metadata.uid, &simulated.instance.id, kill_at));
            }
        })
    }

    fn stop_sandbox<'a>(&'a self, uid: &'a str) -> RuntimeFuture<'a> {
        self.free_sandbox(uid, true)
    }

    fn remove_sandbox<'a>(&'a self, uid: &'a str) -> RuntimeFuture<'a> {
        self.free_sandbox(uid, false)
    }
}
