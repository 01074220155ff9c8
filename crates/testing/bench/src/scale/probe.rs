//! What single calls cost in a cluster at rest.

use std::cell::{Cell, RefCell};
use std::ops::Range;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

use super::population::{ALL_PODS, Population};
use crate::connection::{Connection, MERGE_PATCH, expect};
use crate::figures::Figures;
use crate::load::Load;
use crate::pods::{List, Pods, UNSCHEDULED};

/// Each is one call of every kind.
const ROUNDS_A_SECOND: u32 = 20;
/// Rounds go on starting while one is held up, so that a pause of the server counts for as long as it lasts.
const CONNECTIONS: usize = 16;
const CALLS: [&str; 5] = ["create", "get", "patch", "delete", "node-list"];

async fn timed<T>(call: impl Future<Output = Result<T>>) -> Result<(Duration, T)> {
    let began = Instant::now();
    call.await.map(|answer| (began.elapsed(), answer))
}

pub(super) async fn run(all: &Population<'_>, pods: Range<usize>, seconds: u32, figures: &mut Figures) -> Result<()> {
    let scratch = Pods::of("scale-probe".to_owned());
    scratch.prepare(&mut Connection::open(all.server).await?).await?;
    let of_one_node = format!("{ALL_PODS}?fieldSelector=spec.nodeName%3D{}", all.first_node);
    let (rounds, listed) = (RefCell::new(Vec::new()), Cell::new(0));

    let round = async |connection: &mut Connection, number: usize| {
        let (create, ()) = timed(scratch.create(connection, number, "a", UNSCHEDULED)).await?;

        let pod = fastrand::usize(pods.clone());
        let (get, answer) = timed(connection.get(&format!("{}/p-{pod}", all.home_of(pod).path))).await?;
        expect(&answer, r#""phase":"Running""#)?;

        let (pod, mark) = (fastrand::usize(pods.clone()), format!(r#""probe":"{}""#, fastrand::u32(..)));
        let (path, labels) = (&all.home_of(pod).path, format!(r#"{{"metadata":{{"labels":{{{mark}}}}}}}"#));
        let (patch, answer) = timed(connection.patch(&format!("{path}/p-{pod}"), MERGE_PATCH, labels)).await?;
        expect(&answer, &mark)?;

        let (delete, _) = timed(connection.delete(&format!("{}/p-{number}", scratch.path))).await?;

        let (list, answer) = timed(connection.get(&of_one_node)).await?;
        let List { items } = serde_json::from_slice(&answer)?;
        let is_right = !items.is_empty() && items.iter().all(|pod| pod.spec.node == all.first_node);
        ensure!(is_right, "the list of the pods on {} is empty, or has others", all.first_node);
        listed.set(items.len());
        rounds.borrow_mut().push([create, get, patch, delete, list]);
        Ok(())
    };
    let mut load = Load::connect(all.server, CONNECTIONS).await?.paced(ROUNDS_A_SECOND);
    let count = seconds as usize * ROUNDS_A_SECOND as usize;
    let (lap, _) = all.meter.time(load.run("rounds of calls", 0..count, round)).await?;

    let rounds = rounds.take();
    for (column, call) in CALLS.into_iter().enumerate() {
        let mut delays = Vec::from_iter(rounds.iter().map(|round| round[column]));
        figures.delay(call, &mut delays, 0.5);
        figures.delay(&format!("{call}-p99"), &mut delays, 0.99);
    }
    figures.add("node-list-pods", "", listed.get() as f64);
    if let Some(cpu) = lap.cpu {
        figures.add("busy", "cores", cpu.as_secs_f64() / lap.wall.as_secs_f64());
    }
    Ok(())
}
