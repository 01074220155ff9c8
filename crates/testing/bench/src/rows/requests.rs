//! Measures creating, getting and listing pods.

use std::collections::HashSet;

use anyhow::{Result, ensure};
use http::Method;
use http_body_util::BodyExt;

use super::context::RowContext;
use crate::connection::Connection;
use crate::figures::Figures;
use crate::load::Load;
use crate::pods::{List, NO_SCHEDULER};

const LISTS_PER_RUN: usize = 5;

pub(super) async fn create(context: &RowContext<'_>, figures: &mut Figures) -> Result<()> {
    let mut load = context.load().await?;
    for numbers in context.batches(context.flags.pods.get()) {
        let (elapsed, ()) = context.meter.time(context.pods.create_all(&mut load, numbers.clone())).await?;
        figures.add_rate("create", numbers.len(), elapsed);
    }
    Ok(())
}

pub(super) async fn create_one(context: &RowContext<'_>, figures: &mut Figures) -> Result<()> {
    let mut load = Load::connect(context.server, 1).await?;
    let create = async |connection: &mut Connection, n| context.pods.create(connection, n, "a", NO_SCHEDULER).await;
    for numbers in context.batches(context.pods_divided_by(5)) {
        let (elapsed, mut latencies) = context.meter.time(load.run("pods created", numbers, &create)).await?;
        figures.add_latency("create-one", &mut latencies, 0.5);
        figures.add_cpu_time("create-one", latencies.len(), elapsed);
    }
    Ok(())
}

pub(super) async fn get(context: &RowContext<'_>, figures: &mut Figures) -> Result<()> {
    let mut load = context.load().await?;
    let stored = context.flags.pods.get();
    context.pods.create_all(&mut load, 0..stored).await?;
    let get = async |connection: &mut Connection, number| context.pods.get(connection, number % stored).await;
    for numbers in context.batches(stored * 4) {
        let (elapsed, latencies) = context.meter.time(load.run("pods read", numbers, &get)).await?;
        figures.add_rate("get", latencies.len(), elapsed);
    }
    Ok(())
}

pub(super) async fn list(context: &RowContext<'_>, figures: &mut Figures) -> Result<()> {
    let stored = context.flags.pods.get();
    context.pods.create_all(&mut context.load().await?, 0..stored).await?;
    let mut connection = context.connection().await?;
    let mut response = Vec::new();
    for _ in 0..context.flags.runs.get() {
        let mut latencies = Vec::new();
        for _ in 0..LISTS_PER_RUN {
            response.clear();
            let receive = async {
                let mut body = connection.send(Method::GET, &context.pods.path, None).await?;
                while let Some(frame) = body.frame().await {
                    response.extend_from_slice(&frame?.into_data().unwrap_or_default());
                }
                Ok(())
            };
            latencies.push(context.meter.time(receive).await?.0.wall);
            let List { items } = serde_json::from_slice(&response)?;
            let names: HashSet<_> = items.iter().map(|pod| &pod.metadata.name).collect();
            ensure!([items.len(), names.len()] == [stored; 2], "a list has {} of the {stored} pods", names.len());
        }
        figures.add_latency("list", &mut latencies, 0.5);
    }
    Ok(())
}
