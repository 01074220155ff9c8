//! Tests of the Deployment controller's decisions.

use super::replica_sets::{DESIRED_REPLICAS, MAX_REPLICAS};
use super::*;
use crate::fixtures::{at, names, view};
use serde_json::Value;

/// Returns a Deployment of ten replicas with revision 3's template. At most 13 pods may exist, and 8 must be available.
fn deployment(changes: Value) -> Deployment {
    let strategy = json!({"rollingUpdate": {"maxSurge": "25%", "maxUnavailable": "25%"}});
    let spec = json!({"replicas": 10, "template": {"spec": 3}, "strategy": strategy, "progressDeadlineSeconds": 60});
    view(json!({"metadata": {"name": "d"}, "spec": spec}), json!({"spec": changes}))
}

/// Builds ReplicaSets. Each row is a revision, and how many pods it wants, has, and has available.
fn sets<'a>(deployment: &'a Deployment, rows: &[[i32; 4]]) -> ReplicaSets<'a> {
    let set = |&[revision, wanted, existing, available]: &[i32; 4]| {
        let annotations = json!({REVISION: revision.to_string(), DESIRED_REPLICAS: "10", MAX_REPLICAS: "13"});
        let set = json!({
            "metadata": {"name": format!("r{revision}"), "annotations": annotations},
            "spec": {"replicas": wanted, "template": {"spec": revision}},
            "status": {"replicas": existing, "availableReplicas": available},
        });
        Arc::new(view(set, json!({})))
    };
    ReplicaSets::new(deployment, rows.iter().map(set).collect())
}

fn describe(step: Step) -> String {
    match step {
        Step::Create(replicas) => format!("create {replicas}"),
        Step::UpdateRevision(set, patch) => {
            format!("{} becomes {}", set.metadata.name, patch["metadata"]["annotations"][REVISION])
        }
        Step::Resize(sizes) => {
            sizes.iter().map(|(set, size)| format!("{}={size}", set.metadata.name)).collect::<Vec<_>>().join(" ")
        }
        Step::Prune(old) if old.is_empty() => "wait".to_owned(),
        Step::Prune(old) => format!("delete {}", names(&old).join(" ")),
    }
}

#[test]
fn each_state_has_its_next_step() {
    let recreate = json!({"strategy": {"type": "Recreate"}});
    let tight = json!({"strategy": {"rollingUpdate": {"maxSurge": 0, "maxUnavailable": "1%"}}});
    let cases: &[(&str, Value, &[[i32; 4]], &str)] = &[
        ("the first rollout", json!({}), &[], "create 10"),
        ("a new template surges", json!({}), &[[2, 10, 10, 10]], "create 3"),
        ("old pods make way", json!({}), &[[2, 10, 10, 10], [3, 3, 3, 0]], "r2=8"),
        ("pods not yet deleted do not count", json!({}), &[[2, 8, 10, 10], [3, 3, 3, 0]], "r3=5"),
        ("new pods fill the room", json!({}), &[[2, 8, 8, 8], [3, 3, 3, 0]], "r3=5"),
        ("nothing moves until one is available", json!({}), &[[2, 8, 8, 8], [3, 5, 5, 0]], "wait"),
        ("broken old pods go first", json!({}), &[[1, 8, 8, 8], [2, 5, 5, 0], [3, 0, 0, 0]], "r2=0"),
        ("bounds of nothing still move", tight, &[[2, 10, 10, 10], [3, 0, 0, 0]], "r2=9"),
        ("an undo revives a revision", json!({}), &[[3, 0, 0, 0], [4, 10, 10, 10]], "r3 becomes \"5\""),
        ("a pause holds the template back", json!({"paused": true}), &[[2, 10, 10, 10]], "wait"),
        ("a pause lets it scale", json!({"paused": true, "replicas": 4}), &[[2, 10, 10, 10]], "r2=4"),
        ("growth is shared", json!({"replicas": 15}), &[[2, 8, 8, 8], [3, 5, 5, 0]], "r2=12 r3=7"),
        ("shrinking is shared", json!({"replicas": 5}), &[[2, 8, 8, 8], [3, 5, 5, 0]], "r2=4 r3=3"),
        ("zero empties all", json!({"replicas": 0}), &[[2, 8, 8, 8], [3, 5, 5, 0]], "r2=0 r3=0"),
        ("the largest size does not overflow", json!({"replicas": i32::MAX}), &[[2, 13, 0, 0]], "r2=2147483647"),
        ("a recreation empties first", recreate.clone(), &[[2, 10, 10, 10]], "r2=0"),
        ("then waits", recreate.clone(), &[[2, 0, 1, 0]], "wait"),
        ("then fills", recreate, &[[2, 0, 0, 0]], "create 10"),
        (
            "history is cut",
            json!({"revisionHistoryLimit": 1}),
            &[[1, 0, 0, 0], [2, 0, 0, 0], [3, 10, 10, 10]],
            "delete r1",
        ),
        ("but not during a rollout", json!({"revisionHistoryLimit": 0}), &[[2, 0, 0, 0], [3, 10, 10, 9]], "wait"),
    ];
    for (case, changes, rows, expected) in cases {
        assert_eq!(describe(rollout::step(&sets(&deployment(changes.clone()), rows), false)), *expected, "{case}");
    }
}

#[test]
fn a_recreation_waits_for_pods_that_are_still_stopping() {
    let deployment = deployment(json!({"strategy": {"type": "Recreate"}}));
    assert_eq!(describe(rollout::step(&sets(&deployment, &[[2, 0, 0, 0]]), true)), "wait");
}

#[test]
fn the_deadline_runs_from_the_last_progress_and_not_while_paused() {
    let mut deployment = deployment(json!({}));
    for (now, paused, available, reason, next) in [
        (0, false, 0, "ReplicaSetUpdated", Some(61)),
        (50, false, 1, "ReplicaSetUpdated", Some(111)),
        (100, true, 1, "DeploymentPaused", None),
        (500, false, 1, "DeploymentResumed", Some(561)),
        (561, false, 1, "ProgressDeadlineExceeded", None),
        (600, false, 10, "NewReplicaSetAvailable", None),
        (999, false, 0, "NewReplicaSetAvailable", None),
    ] {
        deployment.spec.paused = paused;
        let sets = sets(&deployment, &[[3, 10, 10, available]]);
        let (status, due) = StatusBuilder::new(&deployment, at(now)).finish(&sets, rollout::is_rolling_out(&sets));
        assert_eq!((&*Condition::find(&status.conditions, PROGRESSING).unwrap().reason, due), (reason, next.map(at)));
        assert_eq!(Condition::is_true(&status.conditions, "Available"), available >= 8);
        deployment.status = status;
    }
}
