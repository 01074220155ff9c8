//! The status that a pod should have.

use std::net::IpAddr;

use coracle_api::Time;
use coracle_objects::pod::{ContainerState, ContainerStatus, Phase, PodStatus, Running, Terminated, Waiting};
use coracle_objects::{Condition, Pod};
use serde::Serialize;
use serde_json::{Value, json};

use super::{Member, ON_SHOW, Role, Situation, members};

impl Situation<'_, '_> {
    /// Only the parts that are the agent's to say.
    pub(crate) fn status(&self, host_ip: IpAddr) -> PodStatus {
        let phase = self.phase();
        let uninitialized = self.awaited().is_some();
        let finished = matches!(phase, Phase::Succeeded | Phase::Failed);
        let statuses = |main: bool| {
            let of_kind = members(self.pod).filter(|member| (member.role == Role::Main) == main);
            of_kind.map(|member| self.container_status(member, finished, uninitialized)).collect()
        };
        let (reason, message) = match (phase, self.eviction()) {
            (Phase::Failed, Some(why)) => ("Evicted", why),
            (Phase::Failed, _) if self.is_expired() => ("DeadlineExceeded", Self::EXPIRED),
            _ => ("", ""),
        };
        PodStatus {
            observed_generation: self.pod.metadata.generation,
            phase,
            reason: reason.to_owned(),
            message: message.to_owned(),
            conditions: self.conditions(phase),
            host_ip: host_ip.to_string(),
            pod_ip: self.sandbox.map(|sandbox| sandbox.ip.to_string()).unwrap_or_default(),
            start_time: Some(self.history.started_at),
            init_container_statuses: statuses(false),
            container_statuses: statuses(true),
            ..PodStatus::default()
        }
    }

    pub(crate) const EXPIRED: &'static str = "Pod was active on the node longer than the specified deadline";

    fn container_status(&self, member: Member, finished: bool, uninitialized: bool) -> ContainerStatus {
        let ended = |terminated| ContainerState { terminated, ..ContainerState::default() };
        let waiting = |waiting| ContainerState { waiting: Some(waiting), ..ContainerState::default() };
        let mut status = ContainerStatus {
            name: member.spec.name.clone(),
            image: member.spec.image.clone(),
            ready: self.is_ready(member),
            started: Some(self.running(member).is_some_and(|run| !run.starting)),
            ..ContainerStatus::default()
        };
        let Some(run) = self.run(member) else {
            let reason = if self.pod.spec.init_containers.is_empty() { "ContainerCreating" } else { "PodInitializing" };
            status.state = if finished && !uninitialized {
                let (reason, message) = ("ContainerStatusUnknown".into(), "The pod ended before it started".into());
                ended(Some(Terminated { exit_code: 137, reason, message, ..Terminated::default() }))
            } else {
                waiting(self.obstacle(member).unwrap_or(Waiting { reason: reason.into(), message: String::new() }))
            };
            return status;
        };
        let previous = ended(run.previous.as_deref().cloned());
        (status.state, status.last_state) = match run.terminated() {
            None => {
                let running = Some(Running { started_at: Some(run.started_at) });
                (ContainerState { running, ..ContainerState::default() }, previous)
            }
            terminated => match self.obstacle(member).filter(|_| !self.is_ending()) {
                Some(obstacle) => (waiting(obstacle), ended(terminated)),
                None => (ended(terminated), previous),
            },
        };
        ContainerStatus {
            image: run.image.clone(),
            image_id: run.image_id.clone(),
            container_id: run.id.clone(),
            restart_count: run.restarts,
            ..status
        }
    }

    /// What keeps the container from starting.
    fn obstacle(&self, member: Member) -> Option<Waiting> {
        let (name, image) = (&member.spec.name, &member.spec.image);
        let (reason, message) = match self.history.hold(member.spec) {
            Some(hold) if hold.reason == "ErrImagePull" && self.now >= hold.since + ON_SHOW => {
                ("ImagePullBackOff", format!("Back-off pulling image {image:?}: {}", hold.message))
            }
            Some(hold) => (hold.reason, hold.message.clone()),
            None => {
                let exit = self.run(member)?.exit.filter(|exit| self.now >= exit.at + ON_SHOW)?;
                let wait = self.restart_at(member)?.since(exit.at).as_secs();
                ("CrashLoopBackOff", format!("back-off {wait}s restarting failed container={name}"))
            }
        };
        Some(Waiting { reason: reason.to_owned(), message })
    }
}

/// The agent's parts of a status.
#[derive(PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
struct OwnParts<'a> {
    observed_generation: i64,
    phase: Phase,
    reason: &'a str,
    message: &'a str,
    conditions: Vec<&'a Condition>,
    #[serde(rename = "hostIP")]
    host_ip: &'a str,
    #[serde(rename = "hostIPs")]
    host_ips: Option<[Address<'a>; 1]>,
    #[serde(rename = "podIP")]
    pod_ip: &'a str,
    #[serde(rename = "podIPs")]
    pod_ips: Option<[Address<'a>; 1]>,
    start_time: Option<Time>,
    init_container_statuses: &'a [ContainerStatus],
    container_statuses: &'a [ContainerStatus],
}

#[derive(PartialEq, Serialize)]
struct Address<'a> {
    ip: &'a str,
}

impl<'a> OwnParts<'a> {
    fn of(status: &'a PodStatus, own: &[Condition]) -> Self {
        let list = |ip: &'a str| (!ip.is_empty()).then_some([Address { ip }]);
        Self {
            observed_generation: status.observed_generation,
            phase: status.phase,
            reason: &status.reason,
            message: &status.message,
            conditions: own.iter().filter_map(|it| Condition::find(&status.conditions, &it.r#type)).collect(),
            host_ip: &status.host_ip,
            host_ips: list(&status.host_ip),
            pod_ip: &status.pod_ip,
            pod_ips: list(&status.pod_ip),
            start_time: status.start_time,
            init_container_statuses: &status.init_container_statuses,
            container_statuses: &status.container_statuses,
        }
    }
}

/// The strategic patch that gives the pod this status, unless it has it.
pub(crate) fn status_patch(pod: &Pod, status: &PodStatus) -> Option<Value> {
    let [held, wanted] = [&pod.status, status].map(|each| OwnParts::of(each, &status.conditions));
    // Text rounds times as the API does.
    let text = |parts| serde_json::to_vec(parts).ok();
    if held == wanted || (held.phase == wanted.phase && text(&held) == text(&wanted)) {
        return None;
    }
    let mut wanted = json!(wanted);
    let spec = &pod.spec;
    for (list, containers) in
        [("initContainerStatuses", &spec.init_containers), ("containerStatuses", &spec.containers)]
    {
        for (status, container) in wanted[list].as_array_mut().into_iter().flatten().zip(containers) {
            if status["containerID"] != "" {
                status["resources"] = json!(container.resources);
                status["allocatedResources"] = json!(container.resources.requests);
            }
        }
    }
    Some(Value::from_iter([("status", wanted)]))
}
