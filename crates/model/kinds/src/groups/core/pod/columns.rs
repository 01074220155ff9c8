//! The printer columns of Pod.

use coracle_api::Time;
use coracle_json::Value;

use super::{has_ended, is_sidecar};
use crate::column::{AGE, NAME, PrinterColumn, field_or, or, text, timed};
use crate::{ValueExt, age};

pub(super) const ALL: &[PrinterColumn] = &[
    NAME,
    text("Ready", "Ready containers, out of those that keep running.", ready_column),
    text("Status", "The state of the pod and its containers, in a word.", status_column),
    timed("Restarts", "How often its containers restarted, and when last.", restarts_column),
    AGE,
    field_or("IP", "Its address.", "status.podIP", "<none>").wide(),
    field_or("Node", "Where it runs.", "spec.nodeName", "<none>").wide(),
    field_or("Nominated Node", "Where room is being made for it.", "status.nominatedNodeName", "<none>").wide(),
    text("Readiness Gates", "Gates that are open, out of all.", readiness_gates_column).wide(),
];

/// How far a pod has progressed through its init containers.
struct Progress<'a> {
    /// The statuses of the init containers that have been reached.
    reached: &'a [Value],
    /// Whether the last of those has not finished yet, or has not started yet if it is a sidecar.
    is_blocked: bool,
    /// The statuses of the regular containers, or none while the pod is still initialising.
    main: &'a [Value],
}

fn progress(pod: &Value) -> Progress<'_> {
    let init = pod.list("status.initContainerStatuses");
    let passed = |status: &Value| succeeded(status) || (is_sidecar_status(pod, status) && status.flag("started"));
    let blocker = init.iter().position(|status| !passed(status));
    let counts = blocker.is_none() || is_condition_true(pod, "Initialized");
    Progress {
        reached: blocker.map_or(init, |index| &init[..=index]),
        is_blocked: blocker.is_some(),
        main: if counts { pod.list("status.containerStatuses") } else { &[] },
    }
}

fn succeeded(status: &Value) -> bool {
    status.has("state.terminated") && status.int("state.terminated.exitCode") == 0
}

fn is_sidecar_status(pod: &Value, status: &Value) -> bool {
    pod.list("spec.initContainers").iter().any(|each| is_sidecar(each) && !each.differs("name", status))
}

fn is_condition_true(pod: &Value, condition: &str) -> bool {
    pod.list("status.conditions").iter().any(|each| each.text("type") == condition && each.text("status") == "True")
}

/// Returns the reason that a container is not running.
fn not_running_reason(status: &Value) -> Option<String> {
    let ended = status.at("state.terminated");
    match (status.text("state.waiting.reason"), ended.text("reason"), ended.int("signal")) {
        ("", _, _) if ended.is_null() => None,
        ("", "", 0) => Some(format!("ExitCode:{}", ended.int("exitCode"))),
        ("", "", signal) => Some(format!("Signal:{signal}")),
        (waiting, reason, _) => Some(or(waiting, reason)),
    }
}

fn is_serving(status: &Value) -> bool {
    status.flag("ready") && status.has("state.running") && not_running_reason(status).is_none()
}

fn ready_column(pod: &Value) -> String {
    let Progress { reached, main, .. } = progress(pod);
    let started = |status: &&Value| is_sidecar_status(pod, status) && !succeeded(status) && status.flag("started");
    let ready = reached.iter().filter(started).filter(|status| status.flag("ready")).count()
        + main.iter().filter(|status| is_serving(status)).count();
    let sidecars = pod.list("spec.initContainers").iter().filter(|each| is_sidecar(each)).count();
    format!("{ready}/{}", sidecars + pod.list("spec.containers").len())
}

fn status_column(pod: &Value) -> String {
    if pod.has("metadata.deletionTimestamp") {
        if pod.text("status.reason") == "NodeLost" {
            return "Unknown".to_owned();
        } else if !has_ended(pod) {
            return "Terminating".to_owned();
        }
    }
    let Progress { reached, is_blocked, main } = progress(pod);
    let gated = |each: &Value| each.text("type") == "PodScheduled" && each.text("reason") == "SchedulingGated";
    let reason = if let Some(not_running_reason) = main.iter().find_map(not_running_reason) {
        not_running_reason
    } else if let Some(blocker) = reached.last().filter(|_| is_blocked) {
        let count = || format!("{}/{}", reached.len() - 1, pod.list("spec.initContainers").len());
        format!(
            "Init:{}",
            not_running_reason(blocker).filter(|reason| reason != "PodInitializing").unwrap_or_else(count)
        )
    } else if pod.list("status.conditions").iter().any(gated) {
        "SchedulingGated".to_owned()
    } else {
        or(pod.text("status.reason"), pod.text("status.phase"))
    };
    if reason != "Completed" {
        return reason;
    }
    let failure =
        main.iter().filter(|status| status.int("state.terminated.exitCode") != 0).find_map(not_running_reason);
    match (main.iter().any(is_serving), failure) {
        (true, _) if is_condition_true(pod, "Ready") => "Running".to_owned(),
        (_, Some(failure)) => failure,
        (true, None) => "NotReady".to_owned(),
        (false, None) => reason,
    }
}

fn restarts_column(pod: &Value, now: Time) -> String {
    let Progress { reached, is_blocked, main } = progress(pod);
    let initialising = is_blocked && !is_condition_true(pod, "Initialized");
    let counted = || reached.iter().filter(|status| initialising || is_sidecar_status(pod, status)).chain(main);
    let count: i64 = counted().map(|status| status.int("restartCount")).sum();
    match counted().filter_map(|status| status.time("lastState.terminated.finishedAt")).max() {
        Some(last) if count != 0 => format!("{count} ({} ago)", age(last, now)),
        _ => count.to_string(),
    }
}

fn readiness_gates_column(pod: &Value) -> String {
    match pod.list("spec.readinessGates") {
        [] => "<none>".to_owned(),
        gates => {
            format!(
                "{}/{}",
                gates.iter().filter(|gate| is_condition_true(pod, gate.text("conditionType"))).count(),
                gates.len()
            )
        }
    }
}
