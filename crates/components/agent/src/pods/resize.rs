//! In-place resize. A pod runs with the resources that the node has accepted, which follow its spec when there is room.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use coracle_objects::pod::{Container, PodSpec, PodStatus, RESIZE_PENDING, Resources};
use coracle_objects::{Condition, Pod, Resource};
use parking_lot::Mutex;
use serde_json::{Value, json};

use super::allocations::NodeAllocations;
use crate::agent::Agent;
use crate::lifecycle::{PodHistory, PodState, RESIZE_IN_PROGRESS, pod_containers};

/// How long to wait after the runtime has failed to resize a container.
pub(super) const RETRY_DELAY: Duration = Duration::from_secs(10);

/// The resources that the node has accepted for one pod.
pub(super) struct Allocated {
    /// The latest version of the pod, with the accepted resources in its spec.
    pub(super) pod: Arc<Pod>,
    /// Why the resources in the pod's real spec are not accepted, as a `PodResizePending` condition.
    pending: Option<Condition>,
    /// Whether a resize was accepted and its completion has yet to be recorded.
    is_resizing: bool,
    /// The containers that the runtime has yet to resize in place, by name, each with the resources that it still has.
    unapplied: BTreeMap<String, Resources>,
}

fn containers(spec: &PodSpec) -> impl Iterator<Item = &Container> {
    spec.init_containers.iter().chain(&spec.containers)
}

/// Returns the pod with these pod-level resources, and with others for the containers that `resources_of` knows by name.
fn with_resources<'a>(
    pod: &Arc<Pod>,
    pod_level: &Resources,
    resources_of: impl Fn(&str) -> Option<&'a Resources>,
) -> Arc<Pod> {
    if *pod_level == pod.spec.resources
        && containers(&pod.spec).all(|each| resources_of(&each.name).is_none_or(|other| *other == each.resources))
    {
        return pod.clone();
    }
    let mut changed = Pod::clone(pod);
    changed.spec.resources = pod_level.clone();
    for container in changed.spec.init_containers.iter_mut().chain(&mut changed.spec.containers) {
        if let Some(resources) = resources_of(&container.name) {
            container.resources = resources.clone();
        }
    }
    Arc::new(changed)
}

/// Returns the pod with the resources that its status shows. An agent that adopts the pod starts from those.
pub(super) fn as_reported(pod: &Arc<Pod>) -> Arc<Pod> {
    let statuses = || pod.status.init_container_statuses.iter().chain(&pod.status.container_statuses);
    let pod_level = pod.status.resources.as_deref().unwrap_or(&pod.spec.resources);
    with_resources(pod, pod_level, |name| statuses().find(|status| status.name == name)?.resources.as_deref())
}

/// Returns a container's resources, with the pod-level limits in place of those that it lacks.
fn effective(own: &Resources, pod: &PodSpec) -> Resources {
    let mut limits = pod.resources.limits.clone();
    limits.extend(own.limits.clone());
    Resources { requests: own.requests.clone(), limits }
}

/// Returns whether the container's `resizePolicy` asks for a restart to get from the `old` resources to the `new` ones.
fn needs_restart(container: &Container, old: &Resources, new: &Resources) -> bool {
    container.resize_policy.iter().filter(|policy| policy.restart_policy == "RestartContainer").any(|policy| {
        let name = &policy.resource_name;
        old.requests.get(name) != new.requests.get(name) || old.limits.get(name) != new.limits.get(name)
    })
}

impl Allocated {
    pub(super) fn new(pod: &Arc<Pod>) -> Self {
        Self { pod: as_reported(pod), pending: None, is_resizing: false, unapplied: BTreeMap::new() }
    }

    /// Follows a new version of the pod, and accepts its resources if they have changed and the node has room.
    pub(super) fn update(
        &mut self,
        pod: &Arc<Pod>,
        agent: &Agent,
        allocations: &Mutex<NodeAllocations>,
        history: &mut PodHistory,
    ) {
        let old = self.pod.clone();
        let old_resources = |name: &str| Some(&containers(&old.spec).find(|each| each.name == name)?.resources);
        self.pod = with_resources(pod, &old.spec.resources, old_resources);
        let was_pending = self.pending.take();
        if Arc::ptr_eq(&self.pod, pod) {
            return;
        }
        let Some(node) = agent.node() else { return };
        let Err((reason, message)) = allocations.lock().resize(pod, &node) else {
            for container in containers(&pod.spec) {
                let Some(before) = old_resources(&container.name) else { continue };
                let wanted = effective(&container.resources, &pod.spec);
                if *before == container.resources && effective(before, &old.spec) == wanted {
                    continue;
                }
                let actual = self.unapplied.remove(&container.name).unwrap_or_else(|| before.clone());
                if needs_restart(container, &effective(&actual, &old.spec), &wanted) {
                    history.record_resize(container, &actual);
                } else {
                    self.unapplied.insert(container.name.clone(), actual);
                }
            }
            self.pod = pod.clone();
            self.is_resizing = true;
            return;
        };
        let observed_generation = Some(pod.metadata.generation);
        if was_pending.is_none_or(|old| old.reason != reason || old.observed_generation != observed_generation) {
            agent.recorder.warning(
                pod.reference(),
                &format!("Resize{reason}"),
                format!("Pod resize {reason}: {message}"),
            );
        }
        self.pending = Some(Condition { observed_generation, ..Condition::new(RESIZE_PENDING, true, reason, message) });
    }

    /// Has the runtime resize the containers that need no restart. The error is the message of the last failure.
    pub(super) async fn apply(&mut self, agent: &Agent) -> Result<(), String> {
        let mut outcome = Ok(());
        for (name, actual) in std::mem::take(&mut self.unapplied) {
            let Some(container) = containers(&self.pod.spec).find(|each| each.name == name) else { continue };
            if let Err(error) = agent.runtime.resize_container(&self.pod, container).await {
                outcome = Err(format!("cannot resize container {name}: {error:#}"));
                self.unapplied.insert(name, actual);
            }
        }
        outcome
    }

    /// Adds the pod's totals to a patch of its status. Until a resize has finished, `resources` keeps its stored value.
    pub(super) fn add_totals(&self, status: &mut Value) {
        let spec = &self.pod.spec;
        status["allocatedResources"] = json!(coracle_placement::requests(spec));
        if !self.is_resizing {
            let mut totals = coracle_placement::totals(spec);
            // One container without a limit leaves the whole pod without it.
            totals.limits.retain(|name, _| {
                spec.resources.limits.contains_key(name)
                    || containers(spec).all(|container| container.resources.limits.contains_key(name))
            });
            status["resources"] = json!(totals);
        }
    }

    /// Adds what an unfinished resize shows to the status of `pod`, which has the real spec. Records an event when a
    /// resize has finished. `error` is that of [`Self::apply`].
    pub(super) fn report(
        &mut self,
        pod: &Pod,
        state: &PodState,
        status: &mut PodStatus,
        error: Option<&str>,
        agent: &Agent,
    ) {
        if self.pending.is_none() && !self.is_resizing {
            return;
        }
        let mut is_in_progress = false;
        let statuses = status.init_container_statuses.iter_mut().chain(&mut status.container_statuses);
        for ((status, allocated), wanted) in statuses.zip(pod_containers(state.pod)).zip(containers(&pod.spec)) {
            let old = state.resources_before_restart(allocated).or(self.unapplied.get(&allocated.spec.name));
            is_in_progress |= old.is_some();
            let allocated = &allocated.spec.resources;
            let actual = old.unwrap_or(allocated);
            let differs = *actual != wanted.resources || allocated.requests != wanted.resources.requests;
            if differs && !status.container_id.is_empty() {
                status.resources = Some(actual.clone().into());
                status.allocated_resources = Some(allocated.requests.clone().into());
            }
        }
        let observed_generation = Some(pod.metadata.generation);
        let (reason, message) = error.map_or(("", ""), |message| ("Error", message));
        let in_progress = is_in_progress
            .then(|| Condition { observed_generation, ..Condition::new(RESIZE_IN_PROGRESS, true, reason, message) });
        let conditions = self.pending.clone().into_iter().chain(in_progress);
        status.conditions.extend(conditions.map(|each| each.with_transition_time(&pod.status.conditions, state.now)));
        if !is_in_progress && std::mem::take(&mut self.is_resizing) {
            agent.recorder.normal(pod.reference(), "ResizeCompleted", "Pod resize completed");
        }
    }
}
