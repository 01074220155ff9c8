//! Measures what a test's cluster costs, on Linux: `cargo run --profile fast -p coracle --example benchmark`.

use std::fs;
use std::time::{Duration, Instant};

use anyhow::Context;
use clap::Parser;
use coracle::{Builder, Cluster};

#[derive(Parser)]
struct Flags {
    /// How many warm starts to time
    #[arg(long, default_value_t = 100)]
    starts: usize,
    /// How many clusters to start, use and stop, one after another
    #[arg(long, default_value_t = 1000)]
    cycles: usize,
    /// How many clusters to have alive at once
    #[arg(long, default_value_t = 200)]
    alive: usize,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> anyhow::Result<()> {
    let flags = Flags::parse();
    println!("first start: {:.1?}", time(Cluster::builder(), false).await?);
    for (what, builder, makes_request) in [
        ("three nodes", Cluster::builder(), false),
        ("three nodes and a first call", Cluster::builder(), true),
        ("API only", Cluster::builder().api_only(), false),
    ] {
        let mut times = Vec::new();
        for _ in 0..flags.starts.max(1) {
            times.push(time(builder.clone(), makes_request).await?);
        }
        times.sort();
        let [least, median, high] = [0, 50, 95].map(|percent| times[times.len() * percent / 100]);
        println!("warm start, {what}: least {least:.1?}, median {median:.1?}, 95th percentile {high:.1?}");
    }

    for cycle in 1..=flags.cycles {
        drop(start_and_use().await?);
        if cycle == 1 || cycle.is_multiple_of(flags.cycles.div_ceil(5)) {
            println!("after {cycle} starts and stops: {}", usage()?);
        }
    }

    let mut alive = Vec::new();
    for _ in 0..flags.alive {
        alive.push(start_and_use().await?);
    }
    println!("{} clusters alive: {}", alive.len(), usage()?);
    Ok(())
}

async fn time(builder: Builder, makes_request: bool) -> coracle::Result<Duration> {
    let started = Instant::now();
    let cluster = builder.start().await?;
    if makes_request {
        cluster.get("namespace/default").await?;
    }
    Ok(started.elapsed())
}

/// Starts a cluster, and runs one pod on it.
async fn start_and_use() -> coracle::Result<Cluster> {
    let cluster = Cluster::start().await?;
    let pod = "{apiVersion: v1, kind: Pod, metadata: {name: web}, spec: {containers: [{name: web, image: nginx}]}}";
    cluster.apply_text(pod).await?;
    cluster.wait_for("pod/web", |pod| pod["status"]["phase"] == "Running").await?;
    Ok(cluster)
}

fn usage() -> anyhow::Result<String> {
    let status = fs::read_to_string("/proc/self/status")?;
    let field = |name: &str| {
        let number =
            status.lines().find_map(|line| line.strip_prefix(name)?.split_whitespace().next()?.parse::<u32>().ok());
        number.with_context(|| format!("/proc/self/status has no {name}"))
    };
    let threads = field("Threads:")?;
    let descriptors = fs::read_dir("/proc/self/fd")?.count();
    Ok(format!(
        "{threads} threads, {descriptors} descriptors, {:.1} MiB resident",
        f64::from(field("VmRSS:")?) / 1024.0
    ))
}
