//! Creating, getting and listing pods.

use std::collections::HashSet;

use anyhow::{Result, ensure};
use http::Method;
use http_body_util::BodyExt;

use super::Trial;
use crate::connection::Connection;
use crate::figures::Figures;
use crate::load::Load;
use crate::pods::{List, UNSCHEDULED};

const LISTS_IN_A_RUN: usize = 5;

pub(super) async fn create(trial: &Trial<'_>, figures: &mut Figures) -> Result<()> {
    let mut load = trial.load().await?;
    for numbers in trial.batches(trial.plan.pods.get()) {
        let (lap, ()) = trial.meter.time(trial.pods.fill(&mut load, numbers.clone())).await?;
        figures.rate("create", numbers.len(), lap);
    }
    Ok(())
}

pub(super) async fn create_one(trial: &Trial<'_>, figures: &mut Figures) -> Result<()> {
    let mut load = Load::connect(trial.server, 1).await?;
    let create = async |connection: &mut Connection, n| trial.pods.create(connection, n, "a", UNSCHEDULED).await;
    for numbers in trial.batches(trial.share_of_pods(5)) {
        let (lap, mut delays) = trial.meter.time(load.run("pods created", numbers, &create)).await?;
        figures.delay("create-one", &mut delays, 0.5);
        figures.cpu("create-one", delays.len(), lap);
    }
    Ok(())
}

pub(super) async fn get(trial: &Trial<'_>, figures: &mut Figures) -> Result<()> {
    let (mut load, stored) = (trial.load().await?, trial.plan.pods.get());
    trial.pods.fill(&mut load, 0..stored).await?;
    let get = async |connection: &mut Connection, number| trial.pods.get(connection, number % stored).await;
    for numbers in trial.batches(stored * 4) {
        let (lap, delays) = trial.meter.time(load.run("pods got", numbers, &get)).await?;
        figures.rate("get", delays.len(), lap);
    }
    Ok(())
}

pub(super) async fn list(trial: &Trial<'_>, figures: &mut Figures) -> Result<()> {
    let stored = trial.plan.pods.get();
    trial.pods.fill(&mut trial.load().await?, 0..stored).await?;
    let mut connection = trial.connection().await?;
    let mut answer = Vec::new();
    for _ in 0..trial.plan.runs.get() {
        let mut laps = Vec::new();
        for _ in 0..LISTS_IN_A_RUN {
            answer.clear();
            let receive = async {
                let mut body = connection.begin(Method::GET, &trial.pods.path, None).await?;
                while let Some(frame) = body.frame().await {
                    answer.extend_from_slice(&frame?.into_data().unwrap_or_default());
                }
                Ok(())
            };
            laps.push(trial.meter.time(receive).await?.0.wall);
            let List { items } = serde_json::from_slice(&answer)?;
            let names: HashSet<_> = items.iter().map(|pod| &pod.metadata.name).collect();
            ensure!([items.len(), names.len()] == [stored; 2], "a list has {} of the {stored} pods", names.len());
        }
        figures.delay("list", &mut laps, 0.5);
    }
    Ok(())
}
