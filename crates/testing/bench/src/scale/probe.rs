//! Measures the latency of single requests in an idle cluster.

use std::cell::{Cell, RefCell};
use std::ops::Range;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use serde_json::{Value, json};

use super::population::{ALL_PODS, Population};
use crate::connection::{Connection, MERGE_PATCH, check_response};
use crate::figures::Figures;
use crate::load::Load;
use crate::pods::{List, NO_SCHEDULER, PodNamespace};

/// A round makes each of the [`REQUESTS`] once.
const ROUNDS_PER_SECOND: u32 = 20;
/// With several connections, new rounds start while one is blocked. Otherwise a long pause of the server would show in
/// only one sample.
const CONNECTIONS: usize = 16;
const REQUESTS: [&str; 5] = ["create", "get", "patch", "delete", "node-list"];

async fn timed<T>(request: impl Future<Output = Result<T>>) -> Result<(Duration, T)> {
    let started = Instant::now();
    request.await.map(|response| (started.elapsed(), response))
}

pub(super) async fn run(
    population: &Population<'_>,
    pods: Range<usize>,
    seconds: u32,
    figures: &mut Figures,
) -> Result<()> {
    let scratch = PodNamespace::of("scale-probe".to_owned());
    scratch.prepare(&mut Connection::open(population.server).await?).await?;
    let of_one_node = format!("{ALL_PODS}?fieldSelector=spec.nodeName%3D{}", population.first_node);
    let rounds = RefCell::new(Vec::new());
    let listed = Cell::new(0);

    let round = async |connection: &mut Connection, number: usize| {
        let (create, ()) = timed(scratch.create(connection, number, "a", NO_SCHEDULER)).await?;

        let pod = fastrand::usize(pods.clone());
        let (get, response) = timed(connection.get(&format!("{}/p-{pod}", population.namespace_of(pod).path))).await?;
        let read: Value = serde_json::from_slice(&response)?;
        check_response(&response, read["status"]["phase"] == "Running", "the phase Running")?;

        let pod = fastrand::usize(pods.clone());
        let path = &population.namespace_of(pod).path;
        let label = fastrand::u32(..).to_string();
        let labels = json!({"metadata": {"labels": {"probe": label}}}).to_string();
        let (patch, response) = timed(connection.patch(&format!("{path}/p-{pod}"), MERGE_PATCH, labels)).await?;
        let patched: Value = serde_json::from_slice(&response)?;
        check_response(&response, patched["metadata"]["labels"]["probe"] == label, "the patched label")?;

        let (delete, _) = timed(connection.delete(&format!("{}/p-{number}", scratch.path))).await?;

        let (list, response) = timed(connection.get(&of_one_node)).await?;
        let List { items } = serde_json::from_slice(&response)?;
        let is_right = !items.is_empty() && items.iter().all(|pod| pod.spec.node == population.first_node);
        ensure!(is_right, "the list of the pods on {} is empty, or has others", population.first_node);
        listed.set(items.len());
        rounds.borrow_mut().push([create, get, patch, delete, list]);
        Ok(())
    };
    let mut load = Load::connect(population.server, CONNECTIONS).await?.paced(ROUNDS_PER_SECOND);
    let count = seconds as usize * ROUNDS_PER_SECOND as usize;
    let (elapsed, _) = population.meter.time(load.run("rounds of calls", 0..count, round)).await?;

    let rounds = rounds.take();
    for (column, call) in REQUESTS.into_iter().enumerate() {
        let mut latencies = Vec::from_iter(rounds.iter().map(|round| round[column]));
        figures.add_latency(call, &mut latencies, 0.5);
        figures.add_latency(&format!("{call}-p99"), &mut latencies, 0.99);
    }
    figures.add("node-list-pods", "", listed.get() as f64);
    if let Some(cpu) = elapsed.cpu {
        figures.add("busy", "cores", cpu.as_secs_f64() / elapsed.wall.as_secs_f64());
    }
    Ok(())
}
