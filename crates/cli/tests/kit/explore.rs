//! The Rust kit's `Explore`.

use std::fs;
use std::panic::catch_unwind;
use std::path::Path;
use std::time::Duration;

use coracle::{Exploration, Explore};
use coracle_api::Clock;
use rustix::process::{Pid, test_kill_process};

use crate::PROGRAM;

const CRASH_AFTER_FIRST_WRITE: &str = "crash:1:patch:1:ConfigMap/app/first";

/// Creates two ConfigMaps once `input` exists, unless the one named by its second argument exists already. If that is
/// `first`, a crash between the two writes loses `second` for good.
const CONTROLLER: &str = r#"
coracle=$1
create() { echo "{apiVersion: v1, kind: ConfigMap, metadata: {name: $1, namespace: app}}" | "$coracle" object apply; }
"$coracle" object watch configmap/input 1h | while read -r _; do
  "$coracle" object get "configmap/$2 -n app" || { create first && create second; }
done
"#;

fn explore_command(dir: &Path, command: &str) -> Explore {
    let namespace = dir.join("namespace.yaml");
    fs::write(&namespace, "{apiVersion: v1, kind: Namespace, metadata: {name: app}}").unwrap();
    let step = dir.join("step.yaml");
    fs::write(&step, "{apiVersion: v1, kind: ConfigMap, metadata: {name: input}}").unwrap();
    Explore::new(command).program(PROGRAM).manifests(namespace).step(step).flag("--patience=3s")
}

/// Replays one trial against [`CONTROLLER`], which takes the ConfigMap `proof` as proof that its work is done.
async fn replay(proof: &str, trial: &str) -> Exploration {
    let dir = tempfile::tempdir().unwrap();
    let script = dir.path().join("controller.sh");
    fs::write(&script, CONTROLLER).unwrap();
    let command = format!("sh '{}' '{PROGRAM}' {proof}", script.display());
    explore_command(dir.path(), &command).replay(trial).run().await.unwrap()
}

fn assertion_failure(exploration: &Exploration) -> String {
    *catch_unwind(|| exploration.assert_no_findings()).unwrap_err().downcast().unwrap()
}

async fn wait_until(mut condition: impl FnMut() -> bool) {
    let poll = async {
        while !condition() {
            Clock::system().sleep(Duration::from_millis(20)).await;
        }
    };
    tokio::time::timeout(Duration::from_secs(30), poll).await.unwrap();
}

#[tokio::test]
async fn a_replay_fails_with_the_bug_and_passes_with_its_fix() {
    let buggy = replay("first", CRASH_AFTER_FIRST_WRITE).await;
    let [finding] = &buggy.findings[..] else { panic!("{buggy}") };
    assert_eq!(finding.replay, CRASH_AFTER_FIRST_WRITE);
    assert_eq!(finding.pattern, "crash");
    assert_eq!(finding.differences[0].object, "ConfigMap/app/second");
    assert!(assertion_failure(&buggy).contains(&finding.title));

    let fixed = replay("second", &finding.replay).await;
    fixed.assert_no_findings();
    assert!(fixed.runs > 1 && fixed.not_reached.is_empty(), "{fixed}");
}

#[tokio::test]
async fn a_replay_that_is_not_reached_does_not_pass() {
    let exploration = replay("second", "crash:1:patch:1:ConfigMap/app/absent").await;
    assert!(exploration.findings.is_empty() && exploration.not_reached[0].reason.is_some(), "{exploration}");
    assert!(assertion_failure(&exploration).contains("checked nothing"));
}

#[tokio::test]
async fn an_exploration_that_cannot_run_is_an_error_that_says_why() {
    let dir = tempfile::tempdir().unwrap();
    let explore = explore_command(dir.path(), "echo out of $((6 * 7)) cheeses; exit 3");
    for (explore, expected) in [
        (explore.clone(), "out of 42 cheeses"),
        (explore.clone().step("-absent.yaml"), "-absent.yaml"),
        (explore.clone().flag("--no-such-flag"), "--no-such-flag"),
        (explore.clone().flag("--keep"), "Ctrl-C"),
        (explore.clone().program(dir.path().join("absent")), "cannot run"),
        (explore.program("false"), "without a result"),
    ] {
        let error = explore.run().await.unwrap_err().to_string();
        assert!(error.contains(expected) && !error.contains("Learning"), "{error}");
    }
}

#[tokio::test]
async fn dropping_the_future_stops_the_controllers() {
    let dir = tempfile::tempdir().unwrap();
    let pid_file = dir.path().join("pids");
    let command = format!("echo $$ >> '{}'; exec sleep 120", pid_file.display());
    let controllers = || -> Vec<Pid> {
        let pids = fs::read_to_string(&pid_file).unwrap_or_default();
        pids.lines().map(|pid| Pid::from_raw(pid.parse().unwrap()).unwrap()).collect()
    };
    tokio::select! {
        result = explore_command(dir.path(), &command).run() => panic!("{result:?}"),
        () = wait_until(|| !controllers().is_empty()) => {}
    }
    wait_until(|| controllers().into_iter().all(|pid| test_kill_process(pid).is_err())).await;
}
