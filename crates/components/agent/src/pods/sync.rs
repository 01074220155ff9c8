//! One sync of one pod: carries out the actions that its life cycle calls for, and records their events.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use coracle_api::{Result, Status, Time, Version};
use coracle_client::WorkQueue;
use coracle_objects::pod::{Container, Volume};
use coracle_objects::{ObjectReference, Pod, Resource};
use parking_lot::Mutex;

use super::allocations::NodeAllocations;
use super::attachments::VolumesInUse;
use super::certificates::CertificateRequests;
use super::dependencies::{self, Dependency, DependencyWatches};
use super::resize::Allocated;
use super::subnets::PodSubnets;
use crate::agent::Agent;
use crate::lifecycle::{
    DEADLINE_EXCEEDED_MESSAGE, PodAction, PodContainer, PodHistory, PodState, pod_containers, volume_images,
};
use crate::runtime::{ContainerInstance, PullStatus, Rejection, SandboxStatus};

const CONFIG_ERROR_REASON: &str = "CreateContainerConfigError";
const SANDBOX_RETRY_DELAY: Duration = Duration::from_secs(10);

/// What the agent remembers about a pod from its admission until it finishes or is deleted.
pub(super) struct AdmittedPod {
    pub(super) uid: String,
    pub(super) history: PodHistory,
    pub(super) allocated: Allocated,
    pub(super) certificates: CertificateRequests,
    watches: DependencyWatches,
    /// The warnings that applied at the last sync. They are not recorded again for as long as they apply.
    active_warnings: Vec<String>,
}

impl AdmittedPod {
    pub(super) fn new(pod: &Arc<Pod>, started_at: Time) -> Self {
        Self {
            uid: pod.metadata.uid.clone(),
            history: PodHistory::new(started_at).adopting(pod),
            allocated: Allocated::new(pod),
            certificates: CertificateRequests::new(pod),
            watches: DependencyWatches::default(),
            active_warnings: Vec::new(),
        }
    }
}

/// What the syncs of all of a node's pods share.
#[derive(Clone, Copy)]
pub(super) struct SyncContext<'a> {
    pub(super) agent: &'a Agent,
    pub(super) queue: &'a WorkQueue,
    pub(super) allocations: &'a Mutex<NodeAllocations>,
    pub(super) volumes_in_use: &'a VolumesInUse,
}

/// The state of one sync of one pod.
struct PodSync<'a> {
    context: SyncContext<'a>,
    pod: &'a Pod,
    admitted: &'a mut AdmittedPod,
    /// The warnings that apply so far.
    warnings: Vec<String>,
    is_missing_dependency: bool,
    has_created_sandbox: bool,
}

/// Carries out actions until none is left. Returns the status of the sandbox after the last one, and the time at which
/// it was read.
pub(super) async fn run_actions(
    context: SyncContext<'_>,
    pod: &Pod,
    admitted: &mut AdmittedPod,
) -> Result<(Option<SandboxStatus>, Time)> {
    let agent = context.agent;
    admitted.history.begin_sync(agent.clock.now());
    let mut sync = PodSync {
        context,
        pod,
        admitted,
        warnings: Vec::new(),
        is_missing_dependency: false,
        has_created_sandbox: false,
    };
    for problem in agent.runtime.invalid_annotations(pod) {
        sync.warn_once(pod.reference(), "InvalidAnnotation", problem, "");
    }
    loop {
        let sandbox = agent.runtime.sandbox_status(pod).await.map_err(Status::internal)?;
        let now = agent.clock.now();
        let state = PodState { pod, sandbox: sandbox.as_ref(), history: &sync.admitted.history, now };
        let actions = state.actions();
        if actions.is_empty() {
            let is_past_deadline = state.is_past_deadline();
            let backing_off: Vec<_> =
                state.backing_off().into_iter().map(|(container, instance)| (container, instance.id.clone())).collect();
            sync.finish(is_past_deadline, backing_off);
            return Ok((sandbox, now));
        }
        for action in actions {
            let last = |container: PodContainer| {
                sandbox.as_ref().and_then(|sandbox| sandbox.latest_instance(&container.spec.name))
            };
            match action {
                PodAction::CreateSandbox => sync.create_sandbox().await?,
                PodAction::StartContainer(container) => sync.start_container(container, last(container)).await?,
                PodAction::RestartAllContainers => {
                    let history = &mut sync.admitted.history;
                    let removed = PodState { pod, sandbox: sandbox.as_ref(), history, now }.instances_to_remove();
                    history.record_restart_of_all(removed, now);
                }
                PodAction::StopContainer { container, kill_at } => {
                    sync.stop_container(container, last(container), kill_at).await?
                }
            }
        }
        // A simulated action never waits, so a long chain of init containers would otherwise keep the thread from other
        // tasks.
        tokio::task::coop::consume_budget().await;
    }
}

impl PodSync<'_> {
    /// Records a Normal event about a container.
    fn record_event(&self, container: PodContainer, reason: &str, message: String) {
        self.context.agent.recorder.normal(container.reference(self.pod), reason, message);
    }

    /// Records a Warning event, unless the last sync gave the same message for the same `scope`, such as a container
    /// ID.
    fn warn_once(&mut self, object: ObjectReference, reason: &str, message: String, scope: &str) {
        let warning = format!("{scope}{message}");
        if !self.admitted.active_warnings.contains(&warning) {
            self.context.agent.recorder.warning(object, reason, message);
        }
        self.warnings.push(warning);
    }

    /// Records the warnings that follow from the pod's final state, and keeps what the next sync needs.
    fn finish(mut self, is_past_deadline: bool, backing_off: Vec<(PodContainer, String)>) {
        if is_past_deadline {
            self.warn_once(self.pod.reference(), "DeadlineExceeded", DEADLINE_EXCEEDED_MESSAGE.to_owned(), "");
        }
        for (container, instance_id) in backing_off {
            let name = &container.spec.name;
            let pod = &self.pod.metadata.name;
            let message = format!("Back-off restarting failed container {name} in pod {pod}");
            self.warn_once(container.reference(self.pod), "BackOff", message, &instance_id);
        }
        if !self.is_missing_dependency {
            self.admitted.watches = DependencyWatches::default();
        }
        self.admitted.active_warnings = self.warnings;
    }

    async fn first_missing(&mut self, mut dependencies: Vec<Dependency>) -> Result<Option<String>> {
        let SyncContext { agent, queue, .. } = self.context;
        dependencies.retain(|dependency| !dependency.is_assumed(&*agent.runtime, self.pod));
        let missing = self.admitted.watches.first_missing(&agent.client, queue, self.pod, dependencies).await?;
        self.is_missing_dependency |= missing.is_some();
        Ok(missing)
    }

    async fn first_missing_of_volume(&mut self, volume: &Volume) -> Result<Option<String>> {
        if let Some(missing) = self.first_missing(dependencies::of_volume(self.pod, volume)).await? {
            return Ok(Some(missing));
        }
        let SyncContext { agent, queue, .. } = self.context;
        let missing = self.admitted.watches.missing_trust_bundle(&agent.client, queue, self.pod, volume).await?;
        self.is_missing_dependency |= missing.is_some();
        Ok(missing.or_else(|| self.admitted.certificates.problem_of(&volume.name)))
    }

    /// Creates the sandbox if the sources of its volumes exist. On any failure it sets `sandbox_retry`, which ends this
    /// sync's attempts.
    async fn create_sandbox(&mut self) -> Result<()> {
        let agent = self.context.agent;
        let pod = self.pod;
        for volume in &pod.spec.volumes {
            if let Some(missing) = self.first_missing_of_volume(volume).await? {
                let message = format!("MountVolume.SetUp failed for volume {:?} : {missing}", volume.name);
                self.warn_once(pod.reference(), "FailedMount", message, "");
                // No timer is needed, so the time is in the past: the watch on the missing object triggers the next
                // sync.
                self.admitted.history.sandbox_retry = Some(Time::default());
                return Ok(());
            }
        }
        if !self.context.volumes_in_use.acquire(agent, pod).await? || !self.has_resource_claims().await? {
            self.admitted.history.sandbox_retry = Some(Time::default());
            return Ok(());
        }
        // Creating it again and again would keep this sync from ever ending.
        let is_second_attempt = std::mem::replace(&mut self.has_created_sandbox, true);
        let created = async {
            tracing::debug!("creating the sandbox");
            anyhow::ensure!(!is_second_attempt, "it stopped as soon as it had started");
            agent.runtime.create_sandbox(pod, self.assign_address()?).await
        };
        if let Err(error) = created.await {
            if let Some(rejection) = error.downcast_ref::<Rejection>() {
                pod_containers(pod).for_each(|container| {
                    self.record_failure(container, CONFIG_ERROR_REASON, &rejection.to_string(), false)
                });
                self.admitted.history.sandbox_retry = Some(Time::default());
                return Ok(());
            }
            let message = format!("Failed to create pod sandbox: {error:#}");
            self.warn_once(pod.reference(), "FailedCreatePodSandBox", message, "");
            self.admitted.history.sandbox_retry = Some(agent.clock.now() + SANDBOX_RETRY_DELAY);
        }
        Ok(())
    }

    /// Returns whether every ResourceClaim of the pod is reserved for it. No driver is asked to prepare the devices.
    async fn has_resource_claims(&mut self) -> Result<bool> {
        let pod = self.pod;
        for (entry, claim) in pod.resource_claims() {
            let missing = match claim {
                Some(claim) => self.first_missing(dependencies::of_resource_claim(pod, claim.name)).await?,
                None => Some(format!("the resourceclaim for {:?} has yet to be created", entry.name)),
            };
            if let Some(missing) = missing {
                let message = format!("Failed to prepare dynamic resources: {missing}");
                self.warn_once(pod.reference(), "FailedPrepareDynamicResources", message, "");
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Chooses the pod's IP address.
    fn assign_address(&self) -> anyhow::Result<IpAddr> {
        let agent = self.context.agent;
        if self.pod.spec.host_network {
            return Ok(agent.machine.internal_ip);
        }
        let Some(subnets) = agent.node().and_then(|node| PodSubnets::of(&node)) else {
            anyhow::bail!("the node has no pod subnet; the node controller assigns one");
        };
        let assigned = self.context.allocations.lock().assign_address(&self.pod.metadata.uid, subnets);
        assigned.ok_or_else(|| anyhow::anyhow!("no IP address is left in {}", subnets.primary))
    }

    /// Pulls the image and starts the container. A failure is recorded in the pod's history and is not an error. `last`
    /// is the container's previous instance.
    async fn start_container(&mut self, container: PodContainer<'_>, last: Option<&ContainerInstance>) -> Result<()> {
        let runtime = &self.context.agent.runtime;
        let spec = container.spec;
        tracing::debug!(container = spec.name, "starting the container");
        if let Some(missing) = self.first_missing(dependencies::of_container(spec)).await? {
            self.record_failure(container, CONFIG_ERROR_REASON, &missing, false);
            return Ok(());
        }
        if let Some(missing) = dependencies::unwritten_file(&self.context.agent.client, self.pod, spec).await? {
            self.record_failure(container, CONFIG_ERROR_REASON, &missing, false);
            return Ok(());
        }
        for volume in volume_images(self.pod, spec) {
            if self.admitted.history.pulled_volumes.contains(&volume.name) {
                continue;
            }
            if !self.has_image(container, &volume).await {
                self.admitted.history.record_volume_pull(spec);
                self.admitted.history.record_failed_volume(spec, &volume.image);
                return Ok(());
            }
            self.admitted.history.pulled_volumes.insert(volume.name);
        }
        if !self.has_image(container, spec).await {
            return Ok(());
        }
        if let Err(error) = runtime.start_container(self.pod, spec).await {
            let reason = if error.is::<Rejection>() { CONFIG_ERROR_REASON } else { "RunContainerError" };
            self.record_failure(container, reason, &format!("{error:#}"), true);
            return Ok(());
        }
        let (created, started) = if self.context.agent.profile.is_at_least(Version::V1_35) {
            ("Container created".to_owned(), "Container started".to_owned())
        } else {
            (format!("Created container: {}", spec.name), format!("Started container {}", spec.name))
        };
        self.record_event(container, "Created", created);
        self.record_event(container, "Started", started);
        self.admitted.history.record_start(spec, last);
        Ok(())
    }

    /// Returns whether the node has the image of `source`, which is the container itself or one of its image volumes.
    /// Otherwise it records the pull that is in progress, or the container's failure.
    async fn has_image(&mut self, container: PodContainer<'_>, source: &Container) -> bool {
        let image = &source.image;
        match self.ensure_image(container, source).await {
            Ok(Some(PullStatus::Complete)) => return true,
            Ok(Some(PullStatus::InProgress)) => self.admitted.history.record_pull(source),
            Ok(None) => {
                let message = format!("Container image {image:?} is not present with pull policy of Never");
                self.record_failure(container, "ErrImageNeverPull", &message, true);
            }
            Err(error) => {
                let message = format!("Failed to pull image {image:?}: {error:#}");
                self.record_failure(container, "ErrImagePull", &message, true);
            }
        }
        false
    }

    /// Records why the container cannot start, in the history and, unless it is a repeat, as an event.
    fn record_failure(&mut self, container: PodContainer, reason: &'static str, message: &str, back_off: bool) {
        let agent = self.context.agent;
        if self.admitted.history.record_start_failure(container.spec, reason, message, back_off, agent.clock.now()) {
            agent.recorder.warning(container.reference(self.pod), "Failed", format!("Error: {message}"));
        }
    }

    /// Applies the pull policy of `spec`. Returns `None` if the image is missing and may not be pulled.
    async fn ensure_image(
        &mut self,
        container: PodContainer<'_>,
        spec: &Container,
    ) -> anyhow::Result<Option<PullStatus>> {
        let runtime = &self.context.agent.runtime;
        let image = &spec.image;
        let policy = &spec.image_pull_policy;
        if !self.admitted.history.take_pull(spec) {
            if policy != "Always" && runtime.has_image(spec).await? {
                self.record_event(container, "Pulled", format!("Container image {image:?} already present on machine"));
                return Ok(Some(PullStatus::Complete));
            }
            if policy == "Never" {
                return Ok(None);
            }
            self.record_event(container, "Pulling", format!("Pulling image {image:?}"));
        }
        let pull = runtime.pull_image(self.pod, spec).await?;
        if pull == PullStatus::Complete {
            self.record_event(container, "Pulled", format!("Successfully pulled image {image:?}"));
        }
        Ok(Some(pull))
    }

    /// Asks the runtime to stop the container. Only the first request records an event.
    async fn stop_container(
        &self,
        container: PodContainer<'_>,
        instance: Option<&ContainerInstance>,
        kill_at: Time,
    ) -> Result<()> {
        let name = &container.spec.name;
        tracing::debug!(container = name, "stopping the container");
        match instance.filter(|instance| instance.kill_at.is_none()) {
            Some(instance) if instance.image != container.spec.image && self.pod.is_active() => {
                let message = format!("Container {name} definition changed, will be restarted");
                self.record_event(container, "Killing", message);
            }
            Some(_) if self.admitted.history.resources_before_restart(name).is_some() && self.pod.is_active() => {
                self.record_event(container, "Killing", format!("Container {name} resize requires restart"));
            }
            Some(_) => self.record_event(container, "Killing", format!("Stopping container {name}")),
            None => {}
        }
        self.context.agent.runtime.stop_container(self.pod, container.spec, kill_at).await.map_err(Status::internal)
    }
}
