use serde_json::{Value, json};

use super::*;
use crate::parse;
use crate::runtime::Exit;

/// Containers are named by role: `i` init, `s` sidecar, anything else main. A name may be followed by `+` for a run
/// that goes on, `!` for one that was asked to stop, or `=CODE` for one that exited.
fn cast(containers: &str, mut pod: Value) -> (Pod, Sandbox) {
    let (mut init, mut main, mut runs) = (Vec::new(), Vec::new(), Vec::new());
    for word in containers.split(' ') {
        let (name, state) = word.split_at(word.find(['+', '!', '=']).unwrap_or(word.len()));
        match &name[..1] {
            "i" => init.push(json!({"name": name})),
            "s" => init.push(json!({"name": name, "restartPolicy": "Always"})),
            _ => main.push(json!({"name": name})),
        }
        let code = state.split_once('=').map(|(_, code)| code.parse().unwrap());
        runs.extend((!state.is_empty()).then(|| Run {
            container: name.to_owned(),
            ready: code.is_none(),
            kill_at: state.starts_with('!').then(Time::default),
            exit: code.map(|code| Exit { at: Time::default(), code, out_of_memory: false }),
            ..Run::default()
        }));
    }
    (pod["spec"]["initContainers"], pod["spec"]["containers"]) = (init.into(), main.into());
    (parse(pod), Sandbox { ip: [192, 0, 2, 1].into(), runs, next_change: None, eviction: None })
}

fn verdict(situation: &Situation) -> String {
    let steps = situation.steps().into_iter().map(|step| match step {
        Step::CreateSandbox => " sandbox".to_owned(),
        Step::Start(member) => format!(" start {}", member.spec.name),
        Step::Stop { member, .. } => format!(" stop {}", member.spec.name),
    });
    format!("{:?}{}", situation.phase(), steps.collect::<String>())
}

#[test]
fn the_phase_and_the_next_steps_follow_from_what_runs() {
    let policy = |policy| json!({"spec": {"restartPolicy": policy}});
    let (always, on_failure, never) = (policy("Always"), policy("OnFailure"), policy("Never"));
    let deleted = json!({"metadata": {"deletionTimestamp": Time::default()}});
    let expired = json!({"spec": {"activeDeadlineSeconds": 0}});
    for (pod, containers, expected) in [
        (&always, "i1 i2 a", "Pending start i1"),
        (&always, "i1+ i2 a", "Pending"),
        (&always, "i1=0 i2=1 a", "Pending start i2"),
        (&always, "s+ i=0 a b", "Pending start a start b"),
        (&always, "s=1 i+ a", "Pending start s"),
        (&always, "s=0 a=0 b+", "Running start s start a"),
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
        let (cast, sandbox) = cast(containers, pod.clone());
        let situation =
            Situation { pod: &cast, sandbox: Some(&sandbox), history: &History::default(), now: Time::default() };
        assert_eq!(verdict(&situation), expected, "{containers} in {pod}");
    }
}

#[test]
fn restarts_wait_longer_each_time_until_a_run_is_long_or_the_image_is_new() {
    let ((pod, mut sandbox), mut history) = (cast("a=1", json!({})), History::default());
    let wait = |pod: &Pod, sandbox: &Sandbox, history: &History| {
        let situation = Situation { pod, sandbox: Some(sandbox), history, now: Time::default() };
        situation.restart_at(members(pod).next().unwrap()).unwrap().unix_seconds()
    };
    let waits = [(); 8].map(|()| {
        let seconds = wait(&pod, &sandbox, &history);
        history.started(&pod.spec.containers[0], sandbox.run("a"));
        seconds
    });
    assert_eq!(waits, [0, 10, 20, 40, 80, 160, 300, 300]);

    let mut updated = pod.clone();
    updated.spec.containers[0].image = "new".to_owned();
    assert_eq!(wait(&updated, &sandbox, &history), 0);
    sandbox.runs[0].started_at = Time::default().plus_seconds(-601);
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
        let (mut pod, sandbox) = cast(containers, pod);
        let now = Time::default() + Duration::from_millis(500);
        let status =
            Situation { pod: &pod, sandbox: Some(&sandbox), history: &History::new(now), now }.status(sandbox.ip);
        let unmet = status.conditions.iter().filter(|condition| condition.status != true.into());
        assert_eq!(unmet.map(|it| it.reason.as_str()).collect::<Vec<_>>().join(" "), expected, "{containers}");

        pod.status = parse(status_patch(&pod, &status).unwrap()["status"].take());
        assert_eq!(status_patch(&pod, &status), None, "a status is written once");
    }
}
