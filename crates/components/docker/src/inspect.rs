//! Reads from Docker the state of a pod's sandbox and of its containers.

use std::net::IpAddr;

use bollard::models::{ContainerInspectResponse, ContainerStateStatusEnum as State};
use coracle_agent::runtime::{ContainerExit, ContainerInstance};
use coracle_api::Time;
use futures::future::try_join_all;

use crate::engine::ignore_not_found;
use crate::labels::{CONTAINER, IMAGE, IMAGE_ID, IP, NODE, RESTARTS, UID, label};
use crate::node_state::NodeState;
use crate::tasks::{TERMINATION_MESSAGE_VOLUME, VOLUMES_DIR};

/// How a `containerID` in a pod's status begins. Docker's own ID follows it.
pub(crate) const CONTAINER_ID_PREFIX: &str = "docker://";
/// The exit code of a container that could not be started.
const START_ERROR_EXIT_CODE: i32 = 128;

/// A sandbox container that is running.
pub(crate) struct RunningSandbox {
    pub(crate) id: String,
    pub(crate) ip: IpAddr,
    pub(crate) started_at: Time,
    /// The folder on the engine's host that holds the pod's termination messages. A sandbox that the first release
    /// created has none.
    pub(crate) message_dir: Option<String>,
}

/// What Docker has of one pod.
#[derive(Default)]
pub(crate) struct InspectedPod {
    pub(crate) sandbox: Option<RunningSandbox>,
    /// Every instance that Docker still has, oldest first.
    pub(crate) instances: Vec<ContainerInstance>,
}

/// Inspects all containers of the pod with this uid.
pub(crate) async fn inspect_pod(node_state: &NodeState, uid: &str) -> anyhow::Result<InspectedPod> {
    let listed = node_state.engine.list_containers(&[(NODE, &node_state.node_name), (UID, uid)]).await?;
    let ids = listed.iter().filter_map(|container| container.id.as_deref());
    let inspected =
        try_join_all(ids.map(async |id| ignore_not_found(node_state.engine.api.inspect_container(id, None).await)));
    let mut inspected_pod = InspectedPod::default();
    for mut container in inspected.await?.into_iter().flatten() {
        let mounts = container.mounts.take().unwrap_or_default();
        let Some((instance, ip)) = parse_container(container) else { continue };
        if !instance.container.is_empty() {
            inspected_pod.instances.push(instance);
        } else if let (None, Some(ip)) = (instance.exit, ip) {
            let id = instance.id.trim_start_matches(CONTAINER_ID_PREFIX).to_owned();
            let messages = Some(format!("{VOLUMES_DIR}/{TERMINATION_MESSAGE_VOLUME}"));
            let message_dir =
                mounts.into_iter().find(|mount| mount.destination == messages).and_then(|mount| mount.source);
            inspected_pod.sandbox = Some(RunningSandbox { id, ip, started_at: instance.started_at, message_dir });
        }
    }
    inspected_pod.instances.sort_by_key(|instance| instance.restart_count);
    Ok(inspected_pod)
}

/// Converts Docker's description of a container, and also returns the pod's address if it is a sandbox. Returns `None`
/// for a container that nobody has tried to start.
fn parse_container(container: ContainerInspectResponse) -> Option<(ContainerInstance, Option<IpAddr>)> {
    let state = container.state?;
    let labels = container.config?.labels;
    let time = |text: &Option<String>| text.as_ref()?.parse::<Time>().ok().filter(|time| *time > Time::default());
    let started_at = time(&state.started_at).or(time(&container.created))?;
    let exit = |code| ContainerExit {
        at: time(&state.finished_at).unwrap_or(started_at).max(started_at),
        code,
        out_of_memory: state.oom_killed == Some(true),
    };
    let (exit, termination_detail) = match state.status? {
        State::CREATED => {
            let error = state.error.clone().filter(|error| !error.is_empty())?;
            (Some(exit(START_ERROR_EXIT_CODE)), Some(Box::new(("StartError", error))))
        }
        _ if state.running == Some(true) => (None, None),
        _ => (Some(exit(state.exit_code?.try_into().ok()?)), None),
    };
    let instance = ContainerInstance {
        container: label(&labels, CONTAINER).to_owned(),
        id: format!("{CONTAINER_ID_PREFIX}{}", container.id?),
        image: label(&labels, IMAGE).to_owned(),
        image_id: label(&labels, IMAGE_ID).to_owned(),
        restart_count: label(&labels, RESTARTS).parse().unwrap_or(0),
        started_at,
        exit,
        termination_detail,
        ..ContainerInstance::default()
    };
    Some((instance, label(&labels, IP).parse().ok()))
}

/// Returns a container's latest instance, given those that Docker has and the one that was `known` before.
///
/// Someone may have removed an instance from Docker. It then counts as killed, and the restart count does not go back.
pub(crate) fn latest_instance(
    instances: &[&ContainerInstance],
    known: Option<ContainerInstance>,
    now: Time,
) -> Option<ContainerInstance> {
    let as_removed = |instance: ContainerInstance| match instance.exit {
        Some(_) => instance,
        None => ContainerInstance {
            exit: Some(ContainerExit { at: now, code: 137, out_of_memory: false }),
            termination_detail: Some(Box::new((
                "ContainerStatusUnknown",
                "The container was removed from Docker".to_owned(),
            ))),
            ..instance
        },
    };
    let Some((&last, earlier)) = instances.split_last() else { return known.map(as_removed) };
    let previous = match known {
        Some(known) if known.restart_count > last.restart_count => return Some(as_removed(known)),
        Some(known) if known.id == last.id => known.previous,
        known => known
            .filter(|known| known.restart_count + 1 == last.restart_count)
            .and_then(|known| as_removed(known).terminated())
            .map(Box::new),
    };
    let previous_in_docker = earlier
        .last()
        .filter(|instance| instance.restart_count + 1 == last.restart_count)
        .and_then(|instance| instance.terminated());
    Some(ContainerInstance { previous: previous_in_docker.map(Box::new).or(previous), ..last.clone() })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn instance(restart_count: i32, code: Option<i32>) -> ContainerInstance {
        let exit = code.map(|code| ContainerExit { at: Time::default(), code, out_of_memory: false });
        ContainerInstance { id: restart_count.to_string(), restart_count, exit, ..ContainerInstance::default() }
    }

    #[test]
    fn an_instance_that_was_removed_from_docker_has_exited_and_still_counts() {
        for (in_docker, known, expected) in [
            (vec![instance(0, Some(1)), instance(1, None)], None, (1, None, Some(1))),
            (vec![instance(0, Some(1))], Some(instance(1, None)), (1, Some(137), None)),
            (vec![], Some(instance(4, Some(0))), (4, Some(0), None)),
            (vec![instance(2, None)], Some(instance(1, None)), (2, None, Some(137))),
        ] {
            let last = latest_instance(&Vec::from_iter(&in_docker), known, Time::default()).unwrap();
            assert_eq!(
                (last.restart_count, last.exit.map(|exit| exit.code), last.previous.map(|previous| previous.exit_code)),
                expected
            );
        }
    }
}
