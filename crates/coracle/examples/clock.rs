//! Measures how long it takes to advance the clock through a pod's eviction, and through a day of a CronJob.
//!
//! Run it with `cargo run --profile fast --example clock`.

use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use coracle::Cluster;
use serde_json::json;

const RUNS: usize = 5;

async fn eviction() -> anyhow::Result<Duration> {
    let cluster = Cluster::start().await?;
    let spec = json!({"nodeName": "node01", "containers": [{"name": "app", "image": "web"}]});
    let pod = json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "web"}, "spec": spec});
    cluster.apply_text(&pod.to_string()).await?;
    cluster.settle().await?;

    let started = Instant::now();
    cluster.stop_node("node01").await?;
    cluster.advance(Duration::from_secs(6 * 60)).await?;
    let took = started.elapsed();
    ensure!(cluster.get("pod/web").await?["metadata"]["deletionTimestamp"].is_string(), "the pod was not evicted");
    Ok(took)
}

async fn day(every_minutes: u32) -> anyhow::Result<Duration> {
    let cluster = Cluster::start().await?;
    let pod = json!({"spec": {"restartPolicy": "Never", "containers": [{"name": "app", "image": "backup"}]}});
    let schedule = if every_minutes == 60 { "0 * * * *".to_owned() } else { format!("*/{every_minutes} * * * *") };
    let spec = json!({"schedule": schedule, "jobTemplate": {"spec": {"template": pod}}});
    let cron_job = json!({"apiVersion": "batch/v1", "kind": "CronJob", "metadata": {"name": "backup"}, "spec": spec});
    cluster.apply_text(&cron_job.to_string()).await?;
    cluster.settle().await?;

    let started = Instant::now();
    cluster.advance(Duration::from_secs(86_400)).await?;
    let took = started.elapsed();
    let cron_job = cluster.get("cronjob/backup").await?;
    let last: jiff::Timestamp = cron_job["status"]["lastSuccessfulTime"].as_str().context("no job ran")?.parse()?;
    let age = jiff::Timestamp::try_from(cluster.now().await?)?.as_second() - last.as_second();
    ensure!(age <= i64::from(every_minutes) * 60 + 1, "the last job ran {age} s ago");
    Ok(took)
}

async fn report(title: &str, run: impl AsyncFn() -> anyhow::Result<Duration>) -> anyhow::Result<()> {
    let mut times = Vec::new();
    for _ in 0..RUNS {
        times.push(run().await?);
    }
    times.sort();
    println!("{title}: median {:.1?}, slowest {:.1?} of {RUNS}", times[RUNS / 2], times[RUNS - 1]);
    Ok(())
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> anyhow::Result<()> {
    report("A five-minute eviction", eviction).await?;
    for minutes in [60, 5, 1] {
        report(&format!("A day of a CronJob that runs every {minutes} min"), async || day(minutes).await).await?;
    }
    Ok(())
}
