//! What the agent remembers about a pod beyond what the runtime shows: its failures, and the back-off after them.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use coracle_api::Time;
use coracle_objects::Pod;
use coracle_objects::pod::{Container, Resources};

use crate::runtime::ContainerInstance;

const INITIAL_BACKOFF: Duration = Duration::from_secs(10);
const MAX_BACKOFF: Duration = Duration::from_secs(300);
/// An instance that runs for longer than this resets the container's back-off, as in the kubelet.
const BACKOFF_RESET_DURATION: Duration = Duration::from_secs(600);
/// The least time between two restarts of all containers. They have no back-off, so a container that exits at once would
/// otherwise keep the agent busy for ever.
const RESTART_ALL_INTERVAL: Duration = Duration::from_secs(1);

/// The reason in the state of a container that a restart of all containers has removed.
pub(super) const RESTARTING_ALL: &str = "RestartingAllContainers";

/// The back-off state of one pod. It is kept only in memory, so a restarted agent begins again without delays.
#[derive(Debug, Default)]
pub(crate) struct PodHistory {
    /// The pod's `startTime`.
    pub(crate) started_at: Time,
    /// When to try again to create the sandbox. It is set once an attempt of the current sync has failed.
    pub(crate) sandbox_retry: Option<Time>,
    /// How many times in a row each container has restarted, by its name.
    consecutive_restarts: BTreeMap<String, u32>,
    /// The last failure to start each container, by its name.
    start_failures: BTreeMap<String, StartFailure>,
    /// The containers whose images are being pulled, each with whether the current sync has already checked the pull.
    pulls: BTreeMap<String, bool>,
    /// The containers that a resize has to restart, by name, each with the resources that it has until then.
    resized: BTreeMap<String, Resources>,
    /// The image volumes whose images have been pulled. They are not pulled again for this pod.
    pub(crate) pulled_volumes: BTreeSet<String>,
    /// The containers that wait for the image of a volume in the current sync.
    awaiting_volumes: BTreeSet<String>,
    /// The instances that the last restart of all containers removed, by ID, each with whether its exit caused it.
    pub(super) removed: BTreeMap<String, bool>,
    /// The earliest time for the next restart of all containers.
    pub(super) restart_all_at: Option<Time>,
}

/// Why a container that is due cannot start.
#[derive(Debug)]
pub(crate) struct StartFailure {
    pub(super) reason: &'static str,
    pub(super) message: String,
    pub(super) since: Time,
    /// When the back-off ends. Without one, the next sync tries again.
    pub(super) retry_at: Option<Time>,
    /// The image of a volume, if that is what could not be pulled.
    pub(super) volume_image: Option<String>,
    /// The container's image. The failure no longer applies once the pod names another.
    image: String,
    count: u32,
    /// Whether the failure prevents a start in the current sync.
    is_active: bool,
}

/// Returns the back-off after this many failures: none at first, then 10 seconds, doubling up to 5 minutes.
fn backoff_delay(count: u32) -> Duration {
    let doubled = |times| INITIAL_BACKOFF.saturating_mul(2_u32.saturating_pow(times)).min(MAX_BACKOFF);
    count.checked_sub(1).map_or(Duration::ZERO, doubled)
}

impl PodHistory {
    pub(crate) fn new(started_at: Time) -> Self {
        Self { started_at, ..Self::default() }
    }

    /// Takes up a restart of all containers that an earlier agent began.
    pub(crate) fn adopting(mut self, pod: &Pod) -> Self {
        for status in pod.status.all_container_statuses() {
            if status.state.waiting.as_ref().is_some_and(|waiting| waiting.reason == RESTARTING_ALL) {
                let is_cause = status.last_state.terminated.as_ref().is_some_and(|last| last.reason != RESTARTING_ALL);
                self.removed.insert(status.container_id.clone(), is_cause);
            }
        }
        self
    }

    /// Records that the pod starts again from its first init container, as if these instances had never run.
    pub(crate) fn record_restart_of_all(&mut self, removed: BTreeMap<String, bool>, now: Time) {
        self.removed = removed;
        self.consecutive_restarts.clear();
        self.restart_all_at = Some(now + RESTART_ALL_INTERVAL);
    }

    fn consecutive_restarts_before(&self, instance: &ContainerInstance) -> u32 {
        let ran_long_enough =
            instance.exit.is_some_and(|exit| exit.at.since(instance.started_at) > BACKOFF_RESET_DURATION);
        self.consecutive_restarts.get(&instance.container).filter(|_| !ran_long_enough).copied().unwrap_or(0)
    }

    /// Returns how long after this instance's exit the next one may start.
    pub(super) fn restart_delay(&self, instance: &ContainerInstance) -> Duration {
        if self.resized.contains_key(&instance.container) {
            return Duration::ZERO;
        }
        backoff_delay(self.consecutive_restarts_before(instance))
    }

    /// Records that the container has to restart to get its new resources.
    pub(crate) fn record_resize(&mut self, container: &Container, old: &Resources) {
        self.resized.entry(container.name.clone()).or_insert_with(|| old.clone());
    }

    /// Returns the old resources of a container that has not started since a resize that needs a restart.
    pub(crate) fn resources_before_restart(&self, container: &str) -> Option<&Resources> {
        self.resized.get(container)
    }

    /// Records that the container has started. `last` is its previous instance.
    pub(crate) fn record_start(&mut self, container: &Container, last: Option<&ContainerInstance>) {
        self.start_failures.remove(&container.name);
        let is_resized = self.resized.remove(&container.name).is_some();
        match last.filter(|last| last.image == container.image && !is_resized && !self.removed.contains_key(&last.id)) {
            Some(last) => {
                let count = self.consecutive_restarts_before(last).saturating_add(1);
                self.consecutive_restarts.insert(container.name.clone(), count)
            }
            None => self.consecutive_restarts.remove(&container.name),
        };
    }

    /// Returns the failure that currently keeps the container from starting.
    pub(super) fn start_failure(&self, container: &Container) -> Option<&StartFailure> {
        self.start_failures.get(&container.name).filter(|failure| failure.is_active && failure.image == container.image)
    }

    /// Returns whether the current sync can do nothing more to start the container.
    pub(super) fn is_waiting(&self, container: &Container) -> bool {
        self.start_failure(container).is_some()
            || self.pulls.get(&container.name) == Some(&true)
            || self.awaiting_volumes.contains(&container.name)
    }

    /// Records that the container waits for the image of one of its volumes.
    pub(crate) fn record_volume_pull(&mut self, container: &Container) {
        self.awaiting_volumes.insert(container.name.clone());
    }

    /// Records that the container's last failure to start is that of a volume's image.
    pub(crate) fn record_failed_volume(&mut self, container: &Container, image: &str) {
        if let Some(failure) = self.start_failures.get_mut(&container.name) {
            failure.volume_image = Some(image.to_owned());
        }
    }

    /// Records that the container's image is still being pulled.
    pub(crate) fn record_pull(&mut self, container: &Container) {
        self.pulls.insert(container.name.clone(), true);
    }

    /// Forgets the container's pull, and returns whether there was one.
    pub(crate) fn take_pull(&mut self, container: &Container) -> bool {
        self.pulls.remove(&container.name).is_some()
    }

    /// Records a failure to start the container. The next attempt is in the next sync or, with `back_off`, after a
    /// growing delay. Returns whether the failure deserves an event.
    pub(crate) fn record_start_failure(
        &mut self,
        container: &Container,
        reason: &'static str,
        message: &str,
        back_off: bool,
        now: Time,
    ) -> bool {
        let previous = self
            .start_failures
            .get(&container.name)
            .filter(|failure| failure.reason == reason && failure.image == container.image);
        let count = previous.map_or(1, |previous| previous.count.saturating_add(1));
        let is_new = back_off || previous.is_none_or(|previous| previous.message != message);
        let message = message.to_owned();
        let image = container.image.clone();
        let retry_at = back_off.then(|| now + backoff_delay(count));
        let failure =
            StartFailure { reason, message, since: now, retry_at, volume_image: None, image, count, is_active: true };
        self.start_failures.insert(container.name.clone(), failure);
        is_new
    }

    /// Begins a new sync, in which everything whose back-off has ended is tried again.
    pub(crate) fn begin_sync(&mut self, now: Time) {
        self.sandbox_retry = None;
        self.awaiting_volumes.clear();
        self.pulls.values_mut().for_each(|is_checked| *is_checked = false);
        self.start_failures
            .values_mut()
            .for_each(|failure| failure.is_active = failure.retry_at.is_some_and(|at| now < at));
    }
}
