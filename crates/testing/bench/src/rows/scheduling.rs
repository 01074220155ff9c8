//! Pods created and bound, timed from the first create to the last binding's event.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, ensure};
use futures::try_join;
use serde_json::json;

use super::Trial;
use super::fleet::{self, LABEL, PODS_ON_A_NODE, ZONES};
use crate::connection::Connection;
use crate::figures::Figures;
use crate::pods::List;
use crate::progress::Progress;
use crate::watch::{self, Watch};

/// How many pods share an `app` label.
const REPLICAS: usize = 50;

/// The numbers of the nodes that each app's pods are on.
type Placement = BTreeMap<usize, Vec<usize>>;

struct Workload {
    name: &'static str,
    pods: usize,
    replicas: usize,
    /// More of the spec, with `APP` in place of the label's value.
    rules: String,
    check: fn(&Placement) -> Result<()>,
}

pub(super) async fn bind(trial: &Trial<'_>, figures: &mut Figures) -> Result<()> {
    let pods = trial.plan.pods.get();
    measure(trial, figures, Workload { name: "bind", pods, replicas: REPLICAS, rules: String::new(), check: fits })
        .await
}

pub(super) async fn spread(trial: &Trial<'_>, figures: &mut Figures) -> Result<()> {
    ensure!(trial.plan.nodes.get() >= ZONES, "spreading needs at least {ZONES} nodes");
    let peers = json!({"matchLabels": {"app": "APP"}});
    let apart = json!([{"labelSelector": peers, "topologyKey": "kubernetes.io/hostname"}]);
    let affinity = json!({"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": apart}});
    let even = json!([{
        "labelSelector": peers,
        "topologyKey": "topology.kubernetes.io/zone",
        "maxSkew": 1,
        "whenUnsatisfiable": "DoNotSchedule",
    }]);
    let workload = Workload {
        name: "spread",
        pods: trial.share_of_pods(2),
        replicas: REPLICAS.min(trial.plan.nodes.get()),
        rules: format!(r#""affinity":{affinity},"topologySpreadConstraints":{even},"#),
        check: |placement| fits(placement).and(is_spread(placement)),
    };
    measure(trial, figures, workload).await
}

fn fits(placement: &Placement) -> Result<()> {
    let mut nodes = Vec::from_iter(placement.values().flatten());
    nodes.sort_unstable();
    ensure!(nodes.chunk_by(|a, b| a == b).all(|pods| pods.len() <= PODS_ON_A_NODE), "a node has too many pods");
    Ok(())
}

fn is_spread(placement: &Placement) -> Result<()> {
    for (app, nodes) in placement {
        ensure!(BTreeSet::from_iter(nodes).len() == nodes.len(), "two pods of app-{app} share a node");
        let mut zones = [0; ZONES];
        nodes.iter().for_each(|node| zones[node % ZONES] += 1);
        zones.sort_unstable();
        ensure!(zones[ZONES - 1] - zones[0] <= 1, "the pods of app-{app} are in the zones as {zones:?}");
    }
    Ok(())
}

async fn measure(trial: &Trial<'_>, figures: &mut Figures, workload: Workload) -> Result<()> {
    let room = trial.plan.nodes.get() * PODS_ON_A_NODE;
    ensure!(workload.pods <= room, "the nodes have room for only {room} pods");
    fleet::register(trial).await?;
    let spec = format!(r#""nodeSelector":{{"{LABEL}":"{}"}},{}"#, trial.pods.namespace, workload.rules);
    let create = async |connection: &mut Connection, number: usize| {
        let app = format!("app-{}", number / workload.replicas);
        trial.pods.create(connection, number, &app, &spec.replace("APP", &app)).await
    };
    let mut load = trial.load().await?;
    for numbers in trial.batches(workload.pods) {
        trial.pods.remove(&mut load, numbers.start.saturating_sub(workload.pods)..numbers.start).await?;
        let revision = watch::revision(trial.server, &trial.pods.path).await?;
        let mut watch = Watch::open(trial.server, &trial.pods.path, "spec.nodeName!%3D", revision).await?;
        let progress = Progress::new("pods bound", numbers.len());
        let bound = progress.during(watch.arrivals(numbers.clone(), |_| progress.step()));
        let both = async { try_join!(load.run("pods created", numbers.clone(), &create), bound) };
        let (lap, _) = trial.meter.time(both).await?;
        (workload.check)(&placement(trial, &workload).await?)?;
        figures.rate(workload.name, numbers.len(), lap);
    }
    Ok(())
}

async fn placement(trial: &Trial<'_>, workload: &Workload) -> Result<Placement> {
    let List { items } = trial.connection().await?.read(&trial.pods.path).await?;
    ensure!(items.len() == workload.pods, "there are {} pods, not {}", items.len(), workload.pods);
    let mut placement = Placement::new();
    for pod in items {
        let (name, node) = (pod.metadata.name, pod.spec.node);
        let node = fleet::number(trial, &node).with_context(|| format!("{name} is on the node {node:?}"))?;
        placement.entry(name.trim_start_matches("p-").parse::<usize>()? / workload.replicas).or_default().push(node);
    }
    Ok(placement)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_placement_that_breaks_a_rule_is_refused() {
        let one_app = |nodes: &[usize]| Placement::from([(0, nodes.to_vec())]);
        assert!(is_spread(&one_app(&[0, 1, 2, 3])).is_ok());
        assert!(is_spread(&one_app(&[0, 1, 2, 0])).is_err());
        assert!(is_spread(&one_app(&[0, 3, 1])).is_err());
        assert!(fits(&one_app(&[7; PODS_ON_A_NODE])).is_ok());
        assert!(fits(&one_app(&[7; PODS_ON_A_NODE + 1])).is_err());
    }
}
