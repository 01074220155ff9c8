//! Tests of Jobs and CronJobs.

use std::time::Duration;

use coracle_scenario::PODS;
use serde_json::{Value, json};

use crate::fixtures::{JOBS, start_cluster, template};

const CRON_JOBS: &str = "/apis/batch/v1/namespaces/default/cronjobs";
const HOUR: Duration = Duration::from_secs(3600);

fn job(mut spec: Value) -> Value {
    spec["template"] = template("j", "Never");
    json!({"metadata": {"name": "j"}, "spec": spec})
}

#[tokio::test]
async fn a_job_retries_after_its_back_off_completes_and_expires() {
    let cluster = start_cluster().await;
    cluster.create(JOBS, job(json!({"ttlSecondsAfterFinished": 3600}))).await;
    cluster.set_pod_phase(&cluster.wait_for_pending_pod().await, "Failed").await;
    let waiting = cluster.wait_for_object(JOBS, "j", |job| job["status"]["failed"] == 1).await;
    assert!(waiting["status"]["active"].is_null());
    cluster.clock.advance(Duration::from_secs(10));
    cluster.set_pod_phase(&cluster.wait_for_pending_pod().await, "Succeeded").await;
    cluster.wait_for_object(JOBS, "j", |job| job["status"]["conditions"][1]["type"] == "Complete").await;
    cluster.clock.advance(HOUR);
    cluster.wait_for_deletion(JOBS, "j").await;
    cluster.wait_for_list(PODS, <[_]>::is_empty).await;
}

#[tokio::test]
async fn suspending_a_job_fails_no_pod_and_starts_its_deadline_again() {
    let cluster = start_cluster().await;
    cluster.create(JOBS, job(json!({"activeDeadlineSeconds": 3600, "backoffLimit": 0}))).await;
    cluster.start_pods(1).await;
    cluster.patch(&format!("{JOBS}/j"), json!({"spec": {"suspend": true}})).await;
    cluster.wait_for_list(PODS, <[_]>::is_empty).await;
    cluster.wait_for_object(JOBS, "j", |job| job["status"]["conditions"][0]["reason"] == "JobSuspended").await;
    cluster.clock.advance(2 * HOUR);
    cluster.patch(&format!("{JOBS}/j"), json!({"spec": {"suspend": false}})).await;
    cluster.wait_for_object(JOBS, "j", |job| job["status"]["active"] == 1).await;
    cluster.clock.advance(HOUR);
    let failed = cluster.wait_for_object(JOBS, "j", |job| job["status"]["conditions"][2]["type"] == "Failed").await;
    assert_eq!(
        (&failed["status"]["conditions"][2]["reason"], &failed["status"]["failed"]),
        (&json!("DeadlineExceeded"), &json!(1))
    );
}

#[tokio::test]
async fn the_pods_of_a_deleted_job_are_not_held_by_its_finalizer() {
    let cluster = start_cluster().await;
    for propagation in ["Background", "Foreground"] {
        cluster.create(JOBS, job(json!({}))).await;
        cluster.start_pods(1).await;
        cluster.delete(&format!("{JOBS}/j?propagationPolicy={propagation}")).await;
        cluster.wait_for_deletion(JOBS, "j").await;
        cluster.wait_for_list(PODS, <[_]>::is_empty).await;
    }
}

#[tokio::test]
async fn a_cron_job_runs_once_for_all_the_times_it_missed_and_replaces_what_still_runs() {
    let cluster = start_cluster().await;
    let spec = json!({"schedule": "@every 1h", "concurrencyPolicy": "Replace", "successfulJobsHistoryLimit": 0, "jobTemplate": job(json!({}))});
    cluster.create(CRON_JOBS, json!({"metadata": {"name": "c"}, "spec": spec})).await;
    cluster.clock.advance(24 * HOUR);
    let first =
        cluster.wait_for_object(CRON_JOBS, "c", |cron| cron["status"]["active"].is_array()).await["status"]["active"]
            .clone();
    assert_eq!(first.as_array().unwrap().len(), 1);

    cluster.clock.advance(HOUR);
    let is_second = |owner: &Value| *owner != first[0]["name"];
    cluster.wait_for_list(JOBS, |jobs| jobs.len() == 1 && is_second(&jobs[0]["metadata"]["name"])).await;
    cluster
        .wait_for_list(PODS, |pods| pods.len() == 1 && is_second(&pods[0]["metadata"]["ownerReferences"][0]["name"]))
        .await;
    cluster.set_pod_phase(&cluster.wait_for_pending_pod().await, "Succeeded").await;
    cluster
        .wait_for_object(CRON_JOBS, "c", |cron| {
            cron["status"]["lastSuccessfulTime"].is_string() && cron["status"]["active"].is_null()
        })
        .await;
    cluster.wait_for_list(JOBS, <[_]>::is_empty).await;
}

#[tokio::test]
async fn every_schedule_that_validation_accepts_runs() {
    let cluster = start_cluster().await;
    let schedules = ["@every .5h", "@every 1h1h", "+5 * * * *"];
    for (index, schedule) in schedules.iter().enumerate() {
        let spec = json!({"schedule": schedule, "jobTemplate": job(json!({}))});
        cluster.create(CRON_JOBS, json!({"metadata": {"name": format!("c{index}")}, "spec": spec})).await;
    }
    cluster.clock.advance(3 * HOUR);
    cluster.wait_for_list(CRON_JOBS, |crons| crons.iter().all(|cron| cron["status"]["active"].is_array())).await;
}
