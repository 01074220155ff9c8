//! Decides a pod's phase, and which containers to start or stop, as the kubelet's `computePodActions` does.

use std::collections::BTreeMap;
use std::time::Duration;

use coracle_api::Time;
use coracle_objects::pod::{ContainerStatus, Phase, Resources, RestartAction};
use coracle_objects::{Condition, Pod};

use super::containers::{ContainerKind, PodContainer, grace_period_seconds, pod_containers};
use super::history::PodHistory;
use crate::runtime::{ContainerInstance, SandboxStatus};

/// How long the status shows a failure itself, such as `Error` or `ErrImagePull`, before it shows the back-off.
pub(super) const FAILURE_DISPLAY_DURATION: Duration = Duration::from_secs(1);

/// The condition of a pod whose containers are being stopped, so that they can all start again.
pub(super) const ALL_CONTAINERS_RESTARTING: &str = "AllContainersRestarting";

/// Something that the agent asks the runtime to do.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum PodAction<'a> {
    CreateSandbox,
    StartContainer(PodContainer<'a>),
    StopContainer {
        container: PodContainer<'a>,
        kill_at: Time,
    },
    /// Start again from the first init container, in the same sandbox.
    RestartAllContainers,
}

/// Everything that the decisions about a pod depend on, at one moment.
pub(crate) struct PodState<'a, 'b> {
    pub(crate) pod: &'a Pod,
    pub(crate) sandbox: Option<&'b SandboxStatus>,
    pub(crate) history: &'b PodHistory,
    pub(crate) now: Time,
}

impl<'a, 'b> PodState<'a, 'b> {
    /// Returns the container's latest instance, whether it still runs or not. One that a restart of all containers has
    /// removed does not count.
    pub(super) fn latest_instance(&self, container: PodContainer) -> Option<&'b ContainerInstance> {
        self.last_reported_instance(container).filter(|instance| !self.history.removed.contains_key(&instance.id))
    }

    /// Returns the latest instance that the runtime shows, even if it counts as removed.
    pub(super) fn last_reported_instance(&self, container: PodContainer) -> Option<&'b ContainerInstance> {
        self.sandbox?.latest_instance(&container.spec.name)
    }

    /// Returns whether a container has exited by itself with a code for which its rules restart all containers.
    pub(super) fn is_restarting_all(&self) -> bool {
        pod_containers(self.pod)
            .filter(|container| !container.spec.restart_policy_rules.is_empty())
            .any(|container| self.latest_instance(container).is_some_and(|instance| restarts_all(container, instance)))
    }

    /// Returns the ID of each instance that a restart of all containers removes, with whether its exit is the cause.
    pub(crate) fn instances_to_remove(&self) -> BTreeMap<String, bool> {
        let entry = |container| {
            let instance = self.last_reported_instance(container)?;
            Some((instance.id.clone(), restarts_all(container, instance)))
        };
        pod_containers(self.pod)
            .filter(|container| container.kind != ContainerKind::Ephemeral)
            .filter_map(entry)
            .collect()
    }

    pub(super) fn running_instance(&self, container: PodContainer) -> Option<&'b ContainerInstance> {
        self.latest_instance(container).filter(|instance| instance.exit.is_none())
    }

    /// Returns the resources that the container still runs with, if a resize has to restart it.
    pub(crate) fn resources_before_restart(&self, container: PodContainer) -> Option<&'b Resources> {
        self.running_instance(container).and(self.history.resources_before_restart(&container.spec.name))
    }

    fn regular_containers(&self) -> impl Iterator<Item = PodContainer<'a>> {
        pod_containers(self.pod).filter(|container| container.kind == ContainerKind::Regular)
    }

    fn exit_code(&self, container: PodContainer) -> Option<i32> {
        Some(self.latest_instance(container)?.exit?.code)
    }

    /// Returns the exit code of a container that will not run again. An exit that the agent caused, such as for a new
    /// image, is not final.
    pub(super) fn final_exit_code(&self, container: PodContainer) -> Option<i32> {
        if container.kind == ContainerKind::Ephemeral {
            return self.exit_code(container);
        }
        let code = self
            .exit_code(container)
            .filter(|_| self.latest_instance(container).is_some_and(|instance| instance.kill_at.is_none()))?;
        let has_initialized = container.kind == ContainerKind::Init && code == 0;
        (has_initialized || !container.spec.restarts_after(code, self.pod.spec.restart_policy)).then_some(code)
    }

    /// Returns whether the pod has completed by itself: an init container has failed for good, or all regular
    /// containers have exited for good.
    fn is_complete(&self) -> bool {
        if self.is_restarting_all() {
            return false;
        }
        let has_failed = |container| self.final_exit_code(container).is_some_and(|code| code != 0);
        pod_containers(self.pod).any(|container| container.kind == ContainerKind::Init && has_failed(container))
            || self.regular_containers().all(|container| self.final_exit_code(container).is_some())
    }

    /// Returns when `activeDeadlineSeconds` runs out.
    fn deadline(&self) -> Option<Time> {
        Some(self.history.started_at.plus_seconds(self.pod.spec.active_deadline_seconds?))
    }

    /// Returns whether the pod was still active at its deadline. After a jump of the clock both the deadline and the
    /// pod's completion can be in the past, so this compares the times.
    pub(crate) fn is_past_deadline(&self) -> bool {
        self.deadline().filter(|deadline| *deadline <= self.now).is_some_and(|deadline| {
            let ran_past_deadline = |container| {
                self.latest_instance(container)
                    .and_then(|instance| instance.exit)
                    .is_some_and(|exit| exit.at > deadline)
            };
            !self.is_complete() || self.regular_containers().any(ran_past_deadline)
        })
    }

    pub(super) fn eviction(&self) -> Option<&'b str> {
        self.sandbox?.eviction.as_deref()
    }

    /// Returns whether the pod's containers should stop and not start again.
    pub(super) fn is_terminating(&self) -> bool {
        !self.pod.is_active() || self.is_complete() || self.is_past_deadline() || self.eviction().is_some()
    }

    /// Returns the position of the init container that the later containers are waiting for. The search begins at the
    /// last container that has ever run, so a sidecar that crashes does not stop the others from restarting.
    pub(super) fn blocking_init_container(&self) -> Option<usize> {
        let last_started = pod_containers(self.pod)
            .enumerate()
            .filter(|(_, container)| container.kind != ContainerKind::Ephemeral)
            .filter(|(_, container)| self.latest_instance(*container).is_some())
            .last();
        let has_passed = |container: PodContainer| match container.kind {
            ContainerKind::Init => self.final_exit_code(container) == Some(0),
            ContainerKind::Sidecar => self.running_instance(container).is_some_and(|instance| !instance.is_starting),
            ContainerKind::Regular | ContainerKind::Ephemeral => true,
        };
        let mut rest = pod_containers(self.pod).enumerate().skip(last_started.map_or(0, |(position, _)| position));
        rest.find(|(_, container)| !has_passed(*container)).map(|(position, _)| position)
    }

    /// Returns the stored status of an ephemeral container that has run, but that the runtime no longer shows. Such a
    /// container must not start again, and the API server refuses a status in which it waits.
    pub(super) fn lost_ephemeral_status(&self, container: PodContainer) -> Option<&'a ContainerStatus> {
        let mut statuses = self.pod.status.ephemeral_container_statuses.iter();
        let status = statuses.find(|status| status.name == container.spec.name && !status.container_id.is_empty());
        status.filter(|_| self.latest_instance(container).is_none())
    }

    /// Returns when a container that has exited is to start again. A new image skips the back-off.
    pub(super) fn restart_at(&self, container: PodContainer) -> Option<Time> {
        let instance = self.latest_instance(container).filter(|_| self.final_exit_code(container).is_none())?;
        let exit = instance.exit.filter(|_| !self.is_restarting_all())?;
        let wait =
            if instance.image == container.spec.image { self.history.restart_delay(instance) } else { Duration::ZERO };
        Some(exit.at + wait)
    }

    /// Returns the containers that are in `CrashLoopBackOff`, each with its last instance.
    pub(crate) fn backing_off(&self) -> Vec<(PodContainer<'a>, &'b ContainerInstance)> {
        let waiting =
            pod_containers(self.pod).filter(|container| self.restart_at(*container).is_some_and(|at| at > self.now));
        let waiting: Vec<_> =
            waiting.filter_map(|container| Some((container, self.latest_instance(container)?))).collect();
        if waiting.is_empty() || self.is_terminating() { Vec::new() } else { waiting }
    }

    /// Returns the actions that can be taken now, in any order.
    pub(crate) fn actions(&self) -> Vec<PodAction<'a>> {
        let kill_at =
            self.pod.metadata.deletion_timestamp.unwrap_or(self.now.plus_seconds(grace_period_seconds(self.pod)));
        if self.is_terminating() {
            return self.shutdown_actions(if self.eviction().is_some() { self.now } else { kill_at });
        }
        if self.sandbox.is_none() {
            return if self.history.sandbox_retry.is_none() { vec![PodAction::CreateSandbox] } else { Vec::new() };
        }
        if self.is_restarting_all() {
            return self.restart_all_actions();
        }
        let action = |container: PodContainer<'a>| match self.running_instance(container) {
            Some(instance) => {
                let is_outdated =
                    instance.image != container.spec.image || self.resources_before_restart(container).is_some();
                (is_outdated && instance.kill_at.is_none()).then_some(PodAction::StopContainer { container, kill_at })
            }
            None if self.lost_ephemeral_status(container).is_some() => None,
            None => {
                let is_due = self.latest_instance(container).is_none()
                    || self.restart_at(container).is_some_and(|at| at <= self.now);
                (is_due && !self.history.is_waiting(container.spec)).then_some(PodAction::StartContainer(container))
            }
        };
        // An ephemeral container does not wait for the init containers, so that it can be used to debug them.
        let last_due = self.blocking_init_container().unwrap_or(usize::MAX);
        pod_containers(self.pod)
            .enumerate()
            .filter(|(position, container)| *position <= last_due || container.kind == ContainerKind::Ephemeral)
            .filter_map(|(_, container)| action(container))
            .collect()
    }

    /// Kills the containers without a grace period. They start again only once the pod's stored status shows the
    /// restart, so that a watcher cannot miss it.
    fn restart_all_actions(&self) -> Vec<PodAction<'a>> {
        let running: Vec<_> = pod_containers(self.pod)
            .filter(|container| container.kind != ContainerKind::Ephemeral)
            .filter_map(|container| Some((container, self.running_instance(container)?)))
            .collect();
        if running.is_empty()
            && Condition::is_true(&self.pod.status.conditions, ALL_CONTAINERS_RESTARTING)
            && self.history.restart_all_at.is_none_or(|at| at <= self.now)
        {
            return vec![PodAction::RestartAllContainers];
        }
        let not_yet_asked = running.into_iter().filter(|(_, instance)| instance.kill_at.is_none_or(|at| self.now < at));
        not_yet_asked.map(|(container, _)| PodAction::StopContainer { container, kill_at: self.now }).collect()
    }

    /// Returns the next containers to stop. Sidecars stop after all the others, one at a time and in reverse order.
    fn shutdown_actions(&self, kill_at: Time) -> Vec<PodAction<'a>> {
        let running =
            pod_containers(self.pod).filter_map(|container| Some((container, self.running_instance(container)?)));
        let (mut sidecars, mut next_to_stop): (Vec<_>, Vec<_>) =
            running.partition(|(container, _)| container.kind == ContainerKind::Sidecar);
        if next_to_stop.is_empty() {
            next_to_stop.extend(sidecars.pop());
        }
        let not_yet_asked = next_to_stop
            .into_iter()
            .filter(|(_, instance)| instance.kill_at.is_none_or(|earlier_kill_at| kill_at < earlier_kill_at));
        not_yet_asked.map(|(container, _)| PodAction::StopContainer { container, kill_at }).collect()
    }

    /// Returns the pod's phase. It becomes final only after every container has stopped.
    pub(crate) fn phase(&self) -> Phase {
        if self.is_terminating() && pod_containers(self.pod).all(|container| self.running_instance(container).is_none())
        {
            let was_interrupted = self.is_past_deadline() || self.eviction().is_some();
            let succeeded =
                !was_interrupted && self.regular_containers().all(|container| self.exit_code(container) == Some(0));
            if succeeded { Phase::Succeeded } else { Phase::Failed }
        } else if self.regular_containers().all(|container| self.last_reported_instance(container).is_some())
            && !pod_containers(self.pod)
                .any(|container| container.kind == ContainerKind::Init && self.running_instance(container).is_some())
        {
            Phase::Running
        } else {
            Phase::Pending
        }
    }

    /// Returns the next time at which the actions or the status can change without any event.
    pub(crate) fn next_sync_time(&self) -> Option<Time> {
        let mut times = vec![self.deadline(), self.history.sandbox_retry, self.history.restart_all_at];
        // These times were computed before `now` was read. They count even if they have passed since, or their sync
        // would be lost.
        let mut retries = Vec::from_iter(self.sandbox.and_then(|sandbox| sandbox.next_change));
        for container in pod_containers(self.pod) {
            let exited = self
                .latest_instance(container)
                .and_then(|instance| instance.exit)
                .map(|exit| exit.at + FAILURE_DISPLAY_DURATION);
            times.extend(self.restart_at(container).into_iter().flat_map(|at| [Some(at), exited]));
            if let Some(failure) = self.history.start_failure(container.spec) {
                retries.extend(failure.retry_at);
                times.push(failure.retry_at.map(|_| failure.since + FAILURE_DISPLAY_DURATION));
            }
        }
        times.into_iter().flatten().filter(|time| *time > self.now).chain(retries).min()
    }
}

fn restarts_all(container: PodContainer, instance: &ContainerInstance) -> bool {
    let exit = instance.exit.filter(|_| instance.kill_at.is_none());
    exit.and_then(|exit| container.spec.restart_action(exit.code)) == Some(RestartAction::RestartAllContainers)
}
