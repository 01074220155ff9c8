//! Computes the status that a pod should have, and the patch that writes it.

use std::net::IpAddr;

use coracle_api::Time;
use coracle_objects::pod::{
    ContainerState, ContainerStatus, Phase, PodStatus, RESIZE_PENDING, Running, Terminated, Waiting,
};
use coracle_objects::{Condition, Pod};
use serde::{Serialize, Serializer};
use serde_json::{Value, json};

use super::conditions::{is_container_ready, pod_conditions};
use super::containers::{ContainerKind, PodContainer, pod_containers};
use super::history::RESTARTING_ALL;
use super::state::{FAILURE_DISPLAY_DURATION, PodState};

/// The kubelet's message for a pod that has exceeded `activeDeadlineSeconds`.
pub(crate) const DEADLINE_EXCEEDED_MESSAGE: &str = "Pod was active on the node longer than the specified deadline";

/// The condition of a pod whose resize is accepted, but has not reached all its containers.
pub(crate) const RESIZE_IN_PROGRESS: &str = "PodResizeInProgress";

const REMOVED_MESSAGE: &str = "The container was removed, because all containers of the pod restart";

/// Returns the pod's status. Only the fields that the agent owns are set.
pub(crate) fn pod_status(state: &PodState, host_ip: IpAddr) -> PodStatus {
    let phase = state.phase();
    let is_uninitialized = state.blocking_init_container().is_some();
    let is_finished = matches!(phase, Phase::Succeeded | Phase::Failed);
    let statuses = |kind: ContainerKind| {
        let of_kind = pod_containers(state.pod).filter(|container| container.kind.list() == kind.list());
        of_kind.map(|container| container_status(state, container, is_finished, is_uninitialized)).collect()
    };
    let (reason, message) = match (phase, state.eviction()) {
        (Phase::Failed, Some(message)) => ("Evicted", message),
        (Phase::Failed, _) if state.is_past_deadline() => ("DeadlineExceeded", DEADLINE_EXCEEDED_MESSAGE),
        _ => ("", ""),
    };
    PodStatus {
        observed_generation: state.pod.metadata.generation,
        phase,
        reason: reason.to_owned(),
        message: message.to_owned(),
        conditions: pod_conditions(state, phase),
        host_ip: host_ip.to_string(),
        pod_ip: state.sandbox.map(|sandbox| sandbox.ip.to_string()).unwrap_or_default(),
        start_time: Some(state.history.started_at),
        init_container_statuses: statuses(ContainerKind::Init),
        container_statuses: statuses(ContainerKind::Regular),
        ephemeral_container_statuses: statuses(ContainerKind::Ephemeral),
        ..PodStatus::default()
    }
}

fn container_status(
    state: &PodState,
    container: PodContainer,
    is_finished: bool,
    is_uninitialized: bool,
) -> ContainerStatus {
    let terminated_state = |terminated: Option<Terminated>| ContainerState {
        terminated: terminated.map(Box::new),
        ..ContainerState::default()
    };
    let waiting = |waiting| ContainerState { waiting: Some(Box::new(waiting)), ..ContainerState::default() };
    if let Some(stored) = state.lost_ephemeral_status(container) {
        return stored.clone();
    }
    let is_ephemeral = container.kind == ContainerKind::Ephemeral;
    let is_started = state.running_instance(container).is_some_and(|instance| !instance.is_starting);
    let mut status = ContainerStatus {
        name: container.spec.name.clone(),
        image: container.spec.image.clone(),
        ready: is_container_ready(state, container),
        started: (!is_ephemeral).then_some(is_started),
        ..ContainerStatus::default()
    };
    let Some(instance) = state.last_reported_instance(container) else {
        let reason = if state.pod.spec.init_containers.is_empty() { "ContainerCreating" } else { "PodInitializing" };
        status.state = if is_finished && !is_uninitialized && !is_ephemeral {
            let reason = "ContainerStatusUnknown".into();
            let message = "The pod ended before it started".into();
            terminated_state(Some(Terminated { exit_code: 137, reason, message, ..Terminated::default() }))
        } else {
            waiting(
                waiting_state(state, container).unwrap_or(Waiting { reason: reason.into(), message: String::new() }),
            )
        };
        return status;
    };
    let as_shown = |terminated: Terminated| match state.history.removed.get(&terminated.container_id) {
        Some(false) => {
            let message = REMOVED_MESSAGE.to_owned();
            Terminated { exit_code: 137, reason: RESTARTING_ALL.to_owned(), message, ..terminated }
        }
        _ => terminated,
    };
    let previous = terminated_state(instance.previous.as_deref().cloned().map(as_shown));
    let removed = || {
        let is_removed = state.history.removed.contains_key(&instance.id);
        is_removed.then(|| Waiting { reason: RESTARTING_ALL.to_owned(), message: REMOVED_MESSAGE.to_owned() })
    };
    (status.state, status.last_state) = match instance.terminated().map(as_shown) {
        None => {
            let running = Some(Running { started_at: Some(instance.started_at) });
            (ContainerState { running, ..ContainerState::default() }, previous)
        }
        terminated => match waiting_state(state, container).or_else(removed).filter(|_| !state.is_terminating()) {
            Some(reason) => (waiting(reason), terminated_state(terminated)),
            None => (terminated_state(terminated), previous),
        },
    };
    ContainerStatus {
        image: instance.image.clone(),
        image_id: instance.image_id.clone(),
        container_id: instance.id.clone(),
        restart_count: instance.restart_count,
        ..status
    }
}

/// Returns what keeps the container from starting, as its `waiting` state.
fn waiting_state(state: &PodState, container: PodContainer) -> Option<Waiting> {
    let name = &container.spec.name;
    let (reason, message) = match state.history.start_failure(container.spec) {
        Some(failure) if failure.reason == "ErrImagePull" && state.now >= failure.since + FAILURE_DISPLAY_DURATION => {
            let image = failure.volume_image.as_ref().unwrap_or(&container.spec.image);
            ("ImagePullBackOff", format!("Back-off pulling image {image:?}: {}", failure.message))
        }
        Some(failure) => (failure.reason, failure.message.clone()),
        None => {
            let exit = state
                .latest_instance(container)?
                .exit
                .filter(|exit| state.now >= exit.at + FAILURE_DISPLAY_DURATION)?;
            let wait = state.restart_at(container)?.since(exit.at).as_secs();
            ("CrashLoopBackOff", format!("back-off {wait}s restarting failed container={name}"))
        }
    };
    Some(Waiting { reason: reason.to_owned(), message })
}

/// The fields of a pod's status that the agent owns.
#[derive(PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
struct OwnedStatusFields<'a> {
    observed_generation: i64,
    phase: Phase,
    reason: &'a str,
    message: &'a str,
    conditions: Vec<&'a Condition>,
    #[serde(rename = "hostIP")]
    host_ip: &'a str,
    #[serde(rename = "hostIPs")]
    host_ips: Addresses<'a>,
    #[serde(rename = "podIP")]
    pod_ip: &'a str,
    #[serde(rename = "podIPs")]
    pod_ips: Addresses<'a>,
    start_time: Option<Time>,
    init_container_statuses: &'a [ContainerStatus],
    container_statuses: &'a [ContainerStatus],
    #[serde(skip_serializing_if = "<[_]>::is_empty")]
    ephemeral_container_statuses: &'a [ContainerStatus],
}

/// The list `hostIPs` or `podIPs`: the primary address, which may be empty, and the one of the other IP family.
#[derive(PartialEq)]
struct Addresses<'a>(&'a str, Option<IpAddr>);

impl Serialize for Addresses<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let Self(primary, secondary) = self;
        if primary.is_empty() {
            return serializer.serialize_none();
        }
        serializer.collect_seq(std::iter::once(json!({"ip": primary})).chain(secondary.map(|ip| json!({"ip": ip}))))
    }
}

impl<'a> OwnedStatusFields<'a> {
    /// Borrows those fields from `status`, with only the conditions whose types are in `owned_conditions`.
    fn of(status: &'a PodStatus, owned_conditions: &[Condition]) -> Self {
        Self {
            observed_generation: status.observed_generation,
            phase: status.phase,
            reason: &status.reason,
            message: &status.message,
            conditions: owned_conditions
                .iter()
                .filter_map(|condition| Condition::find(&status.conditions, &condition.r#type))
                .collect(),
            host_ip: &status.host_ip,
            host_ips: Addresses(&status.host_ip, status.secondary_host_ip),
            pod_ip: &status.pod_ip,
            pod_ips: Addresses(&status.pod_ip, status.secondary_pod_ip),
            start_time: status.start_time,
            init_container_statuses: &status.init_container_statuses,
            container_statuses: &status.container_statuses,
            ephemeral_container_statuses: &status.ephemeral_container_statuses,
        }
    }
}

/// Returns the strategic merge patch that gives the pod this status, or `None` if it has it already.
pub(crate) fn status_patch(pod: &Pod, status: &PodStatus) -> Option<Value> {
    let current = OwnedStatusFields::of(&pod.status, &status.conditions);
    let desired = OwnedStatusFields::of(status, &status.conditions);
    // The API stores times in whole seconds. So statuses that differ in memory are compared again as JSON, which rounds
    // them in the same way.
    let to_json = |fields| serde_json::to_vec(fields).ok();
    let has_ended = |r#type: &&str| {
        Condition::find(&pod.status.conditions, r#type).is_some()
            && Condition::find(&status.conditions, r#type).is_none()
    };
    let ended: Vec<&str> = [RESIZE_PENDING, RESIZE_IN_PROGRESS].into_iter().filter(has_ended).collect();
    let is_same = current == desired || (current.phase == desired.phase && to_json(&current) == to_json(&desired));
    if is_same && ended.is_empty() {
        return None;
    }
    let changed_lists =
        [("hostIPs", &current.host_ips, &desired.host_ips), ("podIPs", &current.pod_ips, &desired.pod_ips)]
            .map(|(list, current, desired)| (!current.0.is_empty() && current != desired).then_some(list));
    let mut desired = json!(desired);
    // The lists merge by address, so an old address would stay beside the new one.
    for list in changed_lists.into_iter().flatten() {
        desired[list].as_array_mut().into_iter().for_each(|items| items.push(json!({"$patch": "replace"})));
    }
    if let Some(conditions) = desired["conditions"].as_array_mut() {
        conditions.extend(ended.into_iter().map(|r#type| json!({"type": r#type, "$patch": "delete"})));
    }
    let spec = &pod.spec;
    for (list, containers) in
        [("initContainerStatuses", &spec.init_containers), ("containerStatuses", &spec.containers)]
    {
        for (status, container) in desired[list].as_array_mut().into_iter().flatten().zip(containers) {
            if status["containerID"] != "" && status["resources"].is_null() {
                status["resources"] = json!(container.resources);
                status["allocatedResources"] = json!(container.resources.requests);
            }
        }
    }
    Some(Value::from_iter([("status", desired)]))
}
