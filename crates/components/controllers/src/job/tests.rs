//! Tests of the Job controller's decisions.

use serde_json::{Value, json};

use super::backoff::FAILURES;
use super::tracking::TRACKING_FINALIZER;
use super::view::INDEX;
use super::*;
use crate::fixtures::{PodBuilder, at, names, pod, view};

/// Returns a Job that needs three completions, runs two pods at a time, and started at time zero.
fn job(changes: Value) -> Job {
    let spec = json!({"completions": 3, "parallelism": 2, "backoffLimit": 2});
    view(json!({"metadata": {"name": "j"}, "spec": spec, "status": {"startTime": at(0)}}), json!({"spec": changes}))
}

fn tracked(name: &str, phase: &str) -> PodBuilder {
    pod(name)
        .phase(phase)
        .with(json!({"metadata": {"finalizers": [TRACKING_FINALIZER], "annotations": {INDEX: &name[..1]}}}))
}

fn exited(name: &str, code: i32) -> PodBuilder {
    let state = json!({"terminated": {"exitCode": code, "finishedAt": at(95)}});
    tracked(name, "Failed").with(json!({"status": {"containerStatuses": [{"name": "app", "state": state}]}}))
}

fn on_exit(operator: &str, action: &str) -> Value {
    json!({"rules": [{"action": action, "onExitCodes": {"operator": operator, "values": [42]}}]})
}

fn build(pods: Vec<PodBuilder>) -> Vec<Arc<Pod>> {
    pods.into_iter().map(PodBuilder::build).collect()
}

#[test]
fn each_way_of_finishing_has_its_reason() {
    let succeeded_pod = |name| tracked(name, "Succeeded");
    let thrice = || vec![exited("0", 42), exited("1", 42), exited("2", 42)];
    let restarted = tracked("0", "Running").with(json!({"status": {"containerStatuses": [{"restartCount": 2}]}}));
    let per_index = json!({"completionMode": "Indexed", "backoffLimitPerIndex": 0});
    let succeeds_with = |rule| json!({"completionMode": "Indexed", "successPolicy": {"rules": [rule]}});
    for (changes, pods, expected) in [
        (json!({}), vec![succeeded_pod("0"), succeeded_pod("1"), exited("2", 1), exited("3", 1)], ""),
        (json!({}), vec![succeeded_pod("0"), succeeded_pod("1"), succeeded_pod("2")], "CompletionsReached"),
        (json!({"completions": 0}), vec![], "CompletionsReached"),
        (json!({"completions": null}), vec![succeeded_pod("0"), tracked("1", "Running")], ""),
        (json!({"completions": null}), vec![succeeded_pod("0")], "CompletionsReached"),
        (
            json!({"completionMode": "Indexed"}),
            vec![succeeded_pod("0"), succeeded_pod("0b"), succeeded_pod("1"), succeeded_pod("7")],
            "",
        ),
        (json!({}), thrice(), "BackoffLimitExceeded"),
        (json!({"backoffLimit": 0}), vec![tracked("0", "Running").deleting()], "BackoffLimitExceeded"),
        (json!({"backoffLimit": 0, "podReplacementPolicy": "Failed"}), vec![tracked("0", "Running").deleting()], ""),
        (json!({"template": {"spec": {"restartPolicy": "OnFailure"}}}), vec![restarted], "BackoffLimitExceeded"),
        (json!({"activeDeadlineSeconds": 100}), vec![], "DeadlineExceeded"),
        (json!({"activeDeadlineSeconds": 100, "suspend": true}), vec![], "JobSuspended"),
        (json!({"podFailurePolicy": on_exit("In", "Ignore")}), thrice(), ""),
        (json!({"podFailurePolicy": on_exit("In", "FailJob")}), vec![exited("0", 42)], "PodFailurePolicy"),
        (json!({"podFailurePolicy": on_exit("NotIn", "FailJob")}), vec![exited("0", 42), exited("1", 0)], ""),
        (per_index.clone(), vec![exited("0", 1), succeeded_pod("1")], ""),
        (per_index, vec![exited("0", 1), succeeded_pod("1"), succeeded_pod("2")], "FailedIndexes"),
        (
            json!({"completionMode": "Indexed", "backoffLimitPerIndex": 5, "maxFailedIndexes": 0, "podFailurePolicy": on_exit("In", "FailIndex")}),
            vec![exited("0", 42)],
            "MaxFailedIndexesExceeded",
        ),
        (succeeds_with(json!({"succeededIndexes": "0,2"})), vec![succeeded_pod("0"), succeeded_pod("1")], ""),
        (
            succeeds_with(json!({"succeededIndexes": "0,2", "succeededCount": 1})),
            vec![succeeded_pod("2")],
            "SuccessPolicy",
        ),
        (succeeds_with(json!({"succeededCount": 2})), vec![succeeded_pod("0"), succeeded_pod("1")], "SuccessPolicy"),
    ] {
        let status = Accounting::new(&job(changes.clone()), &build(pods), at(100)).status;
        assert_eq!(status.conditions.first().map_or("", |first| &first.reason), expected, "{changes}");
    }
}

#[test]
fn a_pod_is_counted_once_wherever_the_controller_is_interrupted() {
    let mut job = job(json!({"completions": 1}));
    let pods = build(vec![tracked("0", "Succeeded")]);
    for _ in 0..2 {
        let accounting = Accounting::new(&job, &pods, at(1));
        assert_eq!(
            (accounting.succeeded, accounting.status.succeeded, names(&accounting.counted)),
            (1, 0, vec!["0".to_owned()])
        );
        job.status = accounting.status;
        assert!(job.outcome().is_none());
    }
    job.status = Accounting::new(&job, &[], at(2)).status;
    assert_eq!((job.status.succeeded, job.status.completion_time), (1, Some(at(2))));
    job.spec.ttl_seconds_after_finished = Some(5);
    assert_eq!(ttl::expiry(&job), Some(at(7)));
}

#[test]
fn many_endings_at_once_are_counted_in_batches() {
    let mut job = job(json!({"completions": 600}));
    let mut pods = build((0..600).map(|number| tracked(&number.to_string(), "Succeeded")).collect());
    for batch in [500, 100, 0] {
        let accounting = Accounting::new(&job, &pods, at(1));
        assert_eq!((accounting.counted.len(), accounting.succeeded), (batch, 600));
        pods.drain(..batch);
        job.status = accounting.status;
        assert_eq!(job.outcome().is_some(), batch == 0);
    }
}

#[test]
fn pods_are_made_up_to_the_parallelism_and_after_the_back_off() {
    let running = |name| tracked(name, "Running");
    let indexed = json!({"completionMode": "Indexed"});
    let per_index = json!({"completionMode": "Indexed", "backoffLimitPerIndex": 3});
    for (changes, pods, now, create, delete, retry) in [
        (json!({}), vec![], 0, "j- j-", "", None),
        (json!({}), vec![tracked("0", "Succeeded"), tracked("1", "Succeeded")], 0, "j-", "", None),
        (json!({}), vec![exited("0", 1)], 100, "", "", Some(105)),
        (json!({}), vec![exited("0", 1), exited("1", 1)], 110, "", "", Some(115)),
        (json!({}), vec![exited("0", 1)], 105, "j- j-", "", None),
        (json!({}), vec![running("0"), running("1").deleting()], 99, "j-", "", None),
        (json!({"podReplacementPolicy": "Failed"}), vec![running("0"), running("1").deleting()], 99, "", "", None),
        (json!({"parallelism": 1}), vec![running("0"), tracked("1", "Pending")], 0, "", "1", None),
        (json!({"suspend": true}), vec![running("0")], 0, "", "0", None),
        (indexed.clone(), vec![tracked("1", "Succeeded")], 0, "j-0- j-2-", "", None),
        (indexed, vec![running("0"), tracked("0b", "Pending")], 0, "", "0b", None),
        (per_index.clone(), vec![exited("0", 1)], 100, "j-1-", "", Some(105)),
        (per_index, vec![exited("0", 1), running("1")], 105, "j-0-1", "", None),
    ] {
        let job = job(changes.clone());
        let pods = build(pods);
        let plan = plan::plan(
            &job,
            &pods,
            &Accounting::new(&job, &pods, at(now)),
            FailureStreak::default().after(&job, &pods),
            at(now),
        );
        let describe = |pod: &Value| {
            let failures = pod["metadata"]["annotations"][FAILURES].as_str().filter(|count| *count != "0");
            format!("{}{}", pod["metadata"]["generateName"].as_str().unwrap(), failures.unwrap_or_default())
        };
        let created = plan.create.iter().map(describe).collect::<Vec<_>>().join(" ");
        assert_eq!(
            (&*created, &*names(&plan.delete).join(" "), plan.retry),
            (create, delete, retry.map(at)),
            "{changes}"
        );
    }
}
