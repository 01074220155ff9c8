use std::time::Duration;

use coracle_api::ResourceId;
use coracle_client::Propagation;
use serde_json::{Value, json};

use crate::cluster::*;

const CRON_JOBS: ResourceId = ResourceId::of("batch", "v1", "cronjobs");
const HOUR: Duration = Duration::from_secs(3600);

fn job(mut spec: Value) -> Value {
    spec["template"] = template("j", "Never");
    json!({"metadata": {"name": "j"}, "spec": spec})
}

#[tokio::test]
async fn a_job_retries_after_its_back_off_completes_and_expires() {
    let cluster = Cluster::start().await;
    cluster.create(&JOBS, job(json!({"ttlSecondsAfterFinished": 3600}))).await;
    cluster.report(&cluster.pending_pod().await, "Failed").await;
    let waiting = cluster.until(&JOBS, "j", |job| job["status"]["failed"] == 1).await;
    assert!(waiting["status"]["active"].is_null());
    cluster.clock.advance(Duration::from_secs(10));
    cluster.report(&cluster.pending_pod().await, "Succeeded").await;
    cluster.until(&JOBS, "j", |job| job["status"]["conditions"][1]["type"] == "Complete").await;
    cluster.clock.advance(HOUR);
    cluster.until_gone(&JOBS, "j").await;
    cluster.until_all(&PODS, <[_]>::is_empty).await;
}

#[tokio::test]
async fn suspending_a_job_fails_no_pod_and_starts_its_deadline_again() {
    let cluster = Cluster::start().await;
    cluster.create(&JOBS, job(json!({"activeDeadlineSeconds": 3600, "backoffLimit": 0}))).await;
    cluster.start_pods(1).await;
    cluster.patch(&JOBS, "j", json!({"spec": {"suspend": true}})).await;
    cluster.until_all(&PODS, <[_]>::is_empty).await;
    cluster.until(&JOBS, "j", |job| job["status"]["conditions"][0]["reason"] == "JobSuspended").await;
    cluster.clock.advance(2 * HOUR);
    cluster.patch(&JOBS, "j", json!({"spec": {"suspend": false}})).await;
    cluster.until(&JOBS, "j", |job| job["status"]["active"] == 1).await;
    cluster.clock.advance(HOUR);
    let failed = cluster.until(&JOBS, "j", |job| job["status"]["conditions"][2]["type"] == "Failed").await;
    assert_eq!(
        (&failed["status"]["conditions"][2]["reason"], &failed["status"]["failed"]),
        (&json!("DeadlineExceeded"), &json!(1))
    );
}

#[tokio::test]
async fn the_pods_of_a_deleted_job_are_not_held_by_its_finalizer() {
    let cluster = Cluster::start().await;
    for propagation in [Propagation::Background, Propagation::Foreground] {
        cluster.create(&JOBS, job(json!({}))).await;
        cluster.start_pods(1).await;
        cluster.delete(&JOBS, "j", propagation).await;
        cluster.until_gone(&JOBS, "j").await;
        cluster.until_all(&PODS, <[_]>::is_empty).await;
    }
}

#[tokio::test]
async fn a_cron_job_runs_once_for_all_the_times_it_missed_and_replaces_what_still_runs() {
    let cluster = Cluster::start().await;
    let spec = json!({"schedule": "@every 1h", "concurrencyPolicy": "Replace", "successfulJobsHistoryLimit": 0, "jobTemplate": job(json!({}))});
    cluster.create(&CRON_JOBS, json!({"metadata": {"name": "c"}, "spec": spec})).await;
    cluster.clock.advance(24 * HOUR);
    let first =
        cluster.until(&CRON_JOBS, "c", |cron| cron["status"]["active"].is_array()).await["status"]["active"].clone();
    assert_eq!(first.as_array().unwrap().len(), 1);

    cluster.clock.advance(HOUR);
    let is_second = |owner: &Value| *owner != first[0]["name"];
    cluster.until_all(&JOBS, |jobs| jobs.len() == 1 && is_second(&jobs[0]["metadata"]["name"])).await;
    cluster
        .until_all(&PODS, |pods| pods.len() == 1 && is_second(&pods[0]["metadata"]["ownerReferences"][0]["name"]))
        .await;
    cluster.report(&cluster.pending_pod().await, "Succeeded").await;
    cluster
        .until(&CRON_JOBS, "c", |cron| {
            cron["status"]["lastSuccessfulTime"].is_string() && cron["status"]["active"].is_null()
        })
        .await;
    cluster.until_all(&JOBS, <[_]>::is_empty).await;
}

#[tokio::test]
async fn every_schedule_that_validation_accepts_runs() {
    let cluster = Cluster::start().await;
    let schedules = ["@every .5h", "@every 1h1h", "+5 * * * *"];
    for (index, schedule) in schedules.iter().enumerate() {
        let spec = json!({"schedule": schedule, "jobTemplate": job(json!({}))});
        cluster.create(&CRON_JOBS, json!({"metadata": {"name": format!("c{index}")}, "spec": spec})).await;
    }
    cluster.clock.advance(3 * HOUR);
    cluster.until_all(&CRON_JOBS, |crons| crons.iter().all(|cron| cron["status"]["active"].is_array())).await;
}
