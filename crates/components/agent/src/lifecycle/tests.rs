//! Tests of the life cycle, with pods that are described in a short notation.

use std::time::Duration;

use coracle_api::Time;
use coracle_objects::{Condition, Pod, View};
use serde_json::{Value, json};

use super::*;
use crate::parse;
use crate::runtime::{ContainerExit, ContainerInstance, SandboxStatus};

/// Builds a pod and its sandbox from a list of container names. A name that begins with `i` is an init container, one
/// with `s` a sidecar, one with `e` an ephemeral container, and any other a regular container.
///
/// A name may be followed by `+` if the container runs, by `!` if it was asked to stop, and by `=CODE` if it has
/// exited.
fn pod_with_containers(containers: &str, mut pod: Value) -> (Pod, SandboxStatus) {
    let mut init = Vec::new();
    let mut regular = Vec::new();
    let mut ephemeral = Vec::new();
    let mut instances = Vec::new();
    for word in containers.split(' ') {
        let (name, state) = word.split_at(word.find(['+', '!', '=']).unwrap_or(word.len()));
        match &name[..1] {
            "i" => init.push(json!({"name": name})),
            "s" => init.push(json!({"name": name, "restartPolicy": "Always"})),
            "e" => ephemeral.push(json!({"name": name})),
            _ => regular.push(json!({"name": name})),
        }
        let code = state.split_once('=').map(|(_, code)| code.parse().unwrap());
        instances.extend((!state.is_empty()).then(|| ContainerInstance {
            container: name.to_owned(),
            id: name.to_owned(),
            ready: code.is_none(),
            kill_at: state.starts_with('!').then(Time::default),
            exit: code.map(|code| ContainerExit { at: Time::default(), code, out_of_memory: false }),
            ..ContainerInstance::default()
        }));
    }
    pod["spec"]["initContainers"] = init.into();
    pod["spec"]["containers"] = regular.into();
    pod["spec"]["ephemeralContainers"] = ephemeral.into();
    (parse(pod), SandboxStatus { ip: [192, 0, 2, 1].into(), instances, next_change: None, eviction: None })
}

/// Returns the phase and the next actions as text.
fn describe(state: &PodState) -> String {
    let actions = state.actions().into_iter().map(|action| match action {
        PodAction::CreateSandbox => " sandbox".to_owned(),
        PodAction::StartContainer(container) => format!(" start {}", container.spec.name),
        PodAction::RestartAllContainers => " restart all".to_owned(),
        PodAction::StopContainer { container, .. } => format!(" stop {}", container.spec.name),
    });
    format!("{:?}{}", state.phase(), actions.collect::<String>())
}

#[test]
fn the_phase_and_the_next_actions_follow_from_what_runs() {
    let policy = |policy| json!({"spec": {"restartPolicy": policy}});
    let always = policy("Always");
    let on_failure = policy("OnFailure");
    let never = policy("Never");
    let deleted = json!({"metadata": {"deletionTimestamp": Time::default()}});
    let has_run_e = json!({"status": {"ephemeralContainerStatuses": [{"name": "e", "containerID": "x://1"}]}});
    let expired = json!({"spec": {"activeDeadlineSeconds": 0}});
    for (pod, containers, expected) in [
        (&always, "i1 i2 a", "Pending start i1"),
        (&always, "i1+ i2 a", "Pending"),
        (&always, "i1=0 i2=1 a", "Pending start i2"),
        (&always, "s+ i=0 a b", "Pending start a start b"),
        (&always, "s=1 i+ a", "Pending start s"),
        (&always, "s=0 a=0 b+", "Running start s start a"),
        (&always, "i+ a e", "Pending start e"),
        (&always, "i+ a e+", "Pending"),
        (&always, "a+ e=1", "Running"),
        (&has_run_e, "a+ e", "Running"),
        (&never, "a=0 e+", "Running stop e"),
        (&never, "a=0 e!=137", "Succeeded"),
        (&never, "a=0 e", "Succeeded"),
        (&on_failure, "a=0 b=1", "Running start b"),
        (&on_failure, "a=0 b=0", "Succeeded"),
        (&never, "a=1 b+", "Running"),
        (&never, "a=1 b=0", "Failed"),
        (&never, "a!=143", "Running start a"),
        (&never, "s+ i=1 a", "Pending stop s"),
        (&never, "s!=0 i=1 a", "Failed"),
        (&never, "s1+ s2+ a=0", "Running stop s2"),
        (&never, "s1!=137 s2!=0 a=0", "Succeeded"),
        (&deleted, "s+ a+ b+", "Running stop a stop b"),
        (&deleted, "s+ a! b!=0", "Running"),
        (&deleted, "a!=0", "Succeeded"),
        (&deleted, "a!=137", "Failed"),
        (&deleted, "a", "Failed"),
        (&expired, "a+", "Running stop a"),
        (&expired, "a!=0", "Failed"),
    ] {
        let (built, sandbox) = pod_with_containers(containers, pod.clone());
        let state =
            PodState { pod: &built, sandbox: Some(&sandbox), history: &PodHistory::default(), now: Time::default() };
        assert_eq!(describe(&state), expected, "{containers} in {pod}");
    }
}

#[test]
fn a_containers_rules_come_before_its_own_policy_and_that_before_the_pods() {
    let rule = |action, operator| json!({"action": action, "exitCodes": {"operator": operator, "values": [42]}});
    let own = |policy, rules: &[Value]| json!({"restartPolicy": policy, "restartPolicyRules": rules});
    let all = own("Never", &[rule("RestartAllContainers", "In"), rule("Restart", "In")]);
    // The policy is that of the first container in the list.
    for (pod_policy, first, containers, expected) in [
        ("Always", own("Never", &[]), "a=1", "Failed"),
        ("Always", own("OnFailure", &[]), "a=0", "Succeeded"),
        ("Always", own("Never", &[]), "i=1 a", "Failed"),
        ("Never", own("OnFailure", &[]), "i=1 a", "Pending start i"),
        ("Never", own("Always", &[]), "a=0", "Running start a"),
        ("Never", own("Never", &[rule("Restart", "In")]), "a=42", "Running start a"),
        ("Never", own("Never", &[rule("Restart", "In")]), "a=1", "Failed"),
        ("Never", own("Never", &[rule("Restart", "NotIn")]), "a=1", "Running start a"),
        ("Never", all.clone(), "a=42 s+ b+ e+", "Running stop s stop b"),
        ("Never", all.clone(), "a=42 b=0", "Running"),
        ("Never", all.clone(), "a=1 b=0", "Failed"),
        ("Never", all, "a!=42 b+", "Running start a"),
    ] {
        let (mut pod, sandbox) = pod_with_containers(containers, json!({"spec": {"restartPolicy": pod_policy}}));
        let list = if containers.starts_with('i') { &mut pod.spec.init_containers } else { &mut pod.spec.containers };
        list[0] = coracle_objects::pod::Container { name: list[0].name.clone(), ..parse(first.clone()) };
        let state =
            PodState { pod: &pod, sandbox: Some(&sandbox), history: &PodHistory::default(), now: Time::default() };
        assert_eq!(describe(&state), expected, "{containers} with {first}");
    }
}

#[test]
fn a_restart_of_all_containers_begins_at_the_init_containers_even_under_a_new_agent() {
    let restarting = json!({"conditions": [{"type": "AllContainersRestarting", "status": "True"}]});
    let (mut pod, sandbox) =
        pod_with_containers("i=0 a=42 b!=143", json!({"spec": {"restartPolicy": "Never"}, "status": restarting}));
    pod.spec.containers[0].restart_policy_rules =
        parse(json!([{"action": "RestartAllContainers", "exitCodes": {"operator": "In", "values": [42]}}]));
    let now = Time::default();
    let mut history = PodHistory::default();
    let state = PodState { pod: &pod, sandbox: Some(&sandbox), history: &history, now };
    assert_eq!(describe(&state), "Running restart all");

    history.record_restart_of_all(state.instances_to_remove(), now);
    let state = PodState { pod: &pod, sandbox: Some(&sandbox), history: &history, now };
    assert_eq!(describe(&state), "Running start i");
    pod.status = pod_status(&state, sandbox.ip);
    let last_exits = pod.status.container_statuses.iter().flat_map(|status| &status.last_state.terminated);
    assert_eq!(last_exits.map(|last| last.exit_code).collect::<Vec<_>>(), [42, 137]);

    let adopted = PodHistory::default().adopting(&pod);
    assert_eq!(describe(&PodState { pod: &pod, sandbox: Some(&sandbox), history: &adopted, now }), "Running start i");
}

#[test]
fn restarts_wait_longer_each_time_until_a_run_is_long_or_the_image_is_new() {
    let (pod, mut sandbox) = pod_with_containers("a=1", json!({}));
    let mut history = PodHistory::default();
    let wait = |pod: &Pod, sandbox: &SandboxStatus, history: &PodHistory| {
        let state = PodState { pod, sandbox: Some(sandbox), history, now: Time::default() };
        state.restart_at(pod_containers(pod).next().unwrap()).unwrap().unix_seconds()
    };
    let waits = [(); 8].map(|()| {
        let seconds = wait(&pod, &sandbox, &history);
        history.record_start(&pod.spec.containers[0], sandbox.latest_instance("a"));
        seconds
    });
    assert_eq!(waits, [0, 10, 20, 40, 80, 160, 300, 300]);

    let mut updated = pod.clone();
    updated.spec.containers[0].image = "new".to_owned();
    assert_eq!(wait(&updated, &sandbox, &history), 0);
    sandbox.instances[0].started_at = Time::default().plus_seconds(-601);
    assert_eq!(wait(&pod, &sandbox, &history), 0);
}

#[test]
fn each_false_condition_gives_its_reason() {
    let gated = |status| {
        json!({
            "spec": {"readinessGates": [{"conditionType": "x.io/gate"}]},
            "status": {"conditions": [{"type": "x.io/gate", "status": status}]},
        })
    };
    let never = json!({"spec": {"restartPolicy": "Never"}});
    for (pod, containers, expected) in [
        (json!({}), "i+ a", "ContainersNotInitialized ContainersNotReady ContainersNotReady"),
        (json!({}), "i=0 s=1 a+", "ContainersNotReady ContainersNotReady"),
        (gated("False"), "a+", "ReadinessGatesNotReady"),
        (gated("True"), "i=0 s+ a+", ""),
        (never.clone(), "a=0", " PodCompleted PodCompleted"),
        (never, "a=1", " PodFailed PodFailed"),
    ] {
        let (mut pod, sandbox) = pod_with_containers(containers, pod);
        let now = Time::default() + Duration::from_millis(500);
        let state = PodState { pod: &pod, sandbox: Some(&sandbox), history: &PodHistory::new(now), now };
        let status = pod_status(&state, sandbox.ip);
        let unmet = status.conditions.iter().filter(|condition| condition.status != true.into());
        assert_eq!(
            unmet.map(|condition| condition.reason.as_str()).collect::<Vec<_>>().join(" "),
            expected,
            "{containers}"
        );

        pod.status = Pod::parse(&status_patch(&pod, &status).unwrap().to_string()).unwrap().status;
        assert_eq!(status_patch(&pod, &status), None, "a status is written once");

        pod.status.conditions.push(Condition::new("x.io/other", true, "", ""));
        assert_eq!(status_patch(&pod, &status), None, "another writer's condition is no difference");
    }
}
