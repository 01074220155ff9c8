//! How long the clock takes to pass an eviction and a day of a CronJob: `cargo run --release --example clock`.

use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use coracle::Cluster;
use k8s_openapi::api::batch::v1::CronJob;
use k8s_openapi::api::core::v1::Pod;
use kube::Api;
use serde_json::{from_value, json};

const RUNS: usize = 5;

async fn eviction() -> anyhow::Result<Duration> {
    let cluster = Cluster::start().await?;
    let pods = Api::<Pod>::default_namespaced(cluster.client());
    let spec = json!({"nodeName": "node01", "containers": [{"name": "app", "image": "web"}]});
    pods.create(&Default::default(), &from_value(json!({"metadata": {"name": "web"}, "spec": spec}))?).await?;
    cluster.settle().await?;

    let began = Instant::now();
    cluster.stop_node("node01").await?;
    cluster.advance(Duration::from_secs(6 * 60)).await?;
    let took = began.elapsed();
    ensure!(pods.get("web").await?.metadata.deletion_timestamp.is_some(), "the pod was not evicted");
    Ok(took)
}

async fn day(every_minutes: u32) -> anyhow::Result<Duration> {
    let cluster = Cluster::start().await?;
    let cron_jobs = Api::<CronJob>::default_namespaced(cluster.client());
    let pod = json!({"spec": {"restartPolicy": "Never", "containers": [{"name": "app", "image": "backup"}]}});
    let schedule = if every_minutes == 60 { "0 * * * *".to_owned() } else { format!("*/{every_minutes} * * * *") };
    let spec = json!({"schedule": schedule, "jobTemplate": {"spec": {"template": pod}}});
    cron_jobs.create(&Default::default(), &from_value(json!({"metadata": {"name": "backup"}, "spec": spec}))?).await?;
    cluster.settle().await?;

    let began = Instant::now();
    cluster.advance(Duration::from_secs(86_400)).await?;
    let took = began.elapsed();
    let last = cron_jobs.get("backup").await?.status.and_then(|it| it.last_successful_time).context("no job ran")?;
    let age = jiff::Timestamp::try_from(cluster.now().await?)?.as_second() - last.0.as_second();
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
