//! Computes the pod conditions that the kubelet owns.

use coracle_objects::Condition;
use coracle_objects::pod::Phase;

use super::containers::{ContainerKind, PodContainer, pod_containers};
use super::state::{ALL_CONTAINERS_RESTARTING, PodState};

/// Joins the containers' names for a condition's message.
fn join_names<'a>(containers: impl Iterator<Item = PodContainer<'a>>) -> String {
    containers.map(|container| container.spec.name.as_str()).collect::<Vec<_>>().join(" ")
}

/// Returns the conditions. One whose status is unchanged keeps its `lastTransitionTime`.
pub(super) fn pod_conditions(state: &PodState, phase: Phase) -> Vec<Condition> {
    let is_finished = matches!(phase, Phase::Succeeded | Phase::Failed);
    let containers_ready = containers_ready_condition(state, phase);
    let conditions = [
        Condition::new("PodReadyToStartContainers", state.sandbox.is_some() && !is_finished, "", ""),
        initialized_condition(state, phase),
        ready_condition(state, &containers_ready),
        containers_ready,
        Condition::new("PodScheduled", true, "", ""),
    ];
    let observed_generation = Some(state.pod.metadata.generation);
    let with_times = |condition| {
        Condition { observed_generation, ..condition }.with_transition_time(&state.pod.status.conditions, state.now)
    };
    let mut conditions = Vec::from(conditions.map(with_times));
    if state.pod.spec.can_restart_all_containers() {
        conditions
            .push(restarting_condition(state, phase).with_transition_time(&state.pod.status.conditions, state.now));
    }
    conditions
}

fn restarting_condition(state: &PodState, phase: Phase) -> Condition {
    let (is_true, reason, message) = match phase {
        Phase::Succeeded => (false, "PodCompleted", ""),
        Phase::Failed => (false, "PodFailed", ""),
        _ if state.is_restarting_all() => (true, "RestartAllContainersStarted", "a container's exit matches its rule"),
        _ => (false, "", ""),
    };
    Condition::new(ALL_CONTAINERS_RESTARTING, is_true, reason, message)
}

fn initialized_condition(state: &PodState, phase: Phase) -> Condition {
    // A pod stays initialized while a restart of all containers runs its init containers again.
    let has_restarted =
        !state.history.removed.is_empty() && Condition::is_true(&state.pod.status.conditions, "Initialized");
    let Some(blocking) = state.blocking_init_container().filter(|_| !has_restarted) else {
        return Condition::new("Initialized", true, if phase == Phase::Succeeded { "PodCompleted" } else { "" }, "");
    };
    let incomplete = join_names(
        pod_containers(state.pod)
            .skip(blocking)
            .filter(|container| matches!(container.kind, ContainerKind::Init | ContainerKind::Sidecar)),
    );
    let message = format!("containers with incomplete status: [{incomplete}]");
    Condition::new("Initialized", false, "ContainersNotInitialized", message)
}

fn containers_ready_condition(state: &PodState, phase: Phase) -> Condition {
    let unready = join_names(
        pod_containers(state.pod)
            .filter(|container| matches!(container.kind, ContainerKind::Sidecar | ContainerKind::Regular))
            .filter(|container| !is_container_ready(state, *container)),
    );
    let (reason, message) = match phase {
        Phase::Succeeded => ("PodCompleted", String::new()),
        Phase::Failed => ("PodFailed", String::new()),
        _ if unready.is_empty() => ("", String::new()),
        _ => ("ContainersNotReady", format!("containers with unready status: [{unready}]")),
    };
    Condition::new("ContainersReady", reason.is_empty(), reason, message)
}

/// Returns the Ready condition, which is ContainersReady combined with the readiness gates.
fn ready_condition(state: &PodState, containers: &Condition) -> Condition {
    let gates = state.pod.spec.readiness_gates.iter().map(|gate| gate.condition_type.as_str());
    let unmet: Vec<_> = gates.filter(|gate| !Condition::is_true(&state.pod.status.conditions, gate)).collect();
    if unmet.is_empty() || !containers.reason.is_empty() {
        return Condition { r#type: "Ready".to_owned(), ..containers.clone() };
    }
    let message = format!("readiness gates that are not True: [{}]", unmet.join(" "));
    Condition::new("Ready", false, "ReadinessGatesNotReady", message)
}

/// Returns whether the container is ready. An init container is ready once it has succeeded, and an ephemeral
/// container never is.
pub(super) fn is_container_ready(state: &PodState, container: PodContainer) -> bool {
    match container.kind {
        ContainerKind::Init => state.final_exit_code(container) == Some(0),
        ContainerKind::Ephemeral => false,
        _ => state.running_instance(container).is_some_and(|instance| instance.ready),
    }
}
