//! Measures scheduling, as the time from the first create to the last binding's event.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, ensure};
use futures::try_join;
use serde_json::json;

use super::context::RowContext;
use super::fake_nodes::{self, LABEL, MAX_PODS_PER_NODE, ZONES};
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
    /// JSON text of further fields of the spec. `APP` stands for the value of the pod's `app` label.
    rules: String,
    check: fn(&Placement) -> Result<()>,
}

pub(super) async fn bind(context: &RowContext<'_>, figures: &mut Figures) -> Result<()> {
    let pods = context.flags.pods.get();
    measure(context, figures, Workload { name: "bind", pods, replicas: REPLICAS, rules: String::new(), check: fits })
        .await
}

pub(super) async fn spread(context: &RowContext<'_>, figures: &mut Figures) -> Result<()> {
    ensure!(context.flags.nodes.get() >= ZONES, "spreading needs at least {ZONES} nodes");
    let peers = json!({"matchLabels": {"app": "APP"}});
    let anti_affinity = json!([{"labelSelector": peers, "topologyKey": "kubernetes.io/hostname"}]);
    let affinity = json!({"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": anti_affinity}});
    let constraints = json!([{
        "labelSelector": peers,
        "topologyKey": "topology.kubernetes.io/zone",
        "maxSkew": 1,
        "whenUnsatisfiable": "DoNotSchedule",
    }]);
    let workload = Workload {
        name: "spread",
        pods: context.pods_divided_by(2),
        replicas: REPLICAS.min(context.flags.nodes.get()),
        rules: format!(r#""affinity":{affinity},"topologySpreadConstraints":{constraints},"#),
        check: |placement| fits(placement).and(is_spread(placement)),
    };
    measure(context, figures, workload).await
}

fn fits(placement: &Placement) -> Result<()> {
    let mut nodes = Vec::from_iter(placement.values().flatten());
    nodes.sort_unstable();
    ensure!(nodes.chunk_by(|a, b| a == b).all(|pods| pods.len() <= MAX_PODS_PER_NODE), "a node has too many pods");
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

async fn measure(context: &RowContext<'_>, figures: &mut Figures, workload: Workload) -> Result<()> {
    let room = context.flags.nodes.get() * MAX_PODS_PER_NODE;
    ensure!(workload.pods <= room, "the nodes have room for only {room} pods");
    fake_nodes::register(context).await?;
    let spec = format!(r#""nodeSelector":{{"{LABEL}":"{}"}},{}"#, context.pods.namespace, workload.rules);
    let create = async |connection: &mut Connection, number: usize| {
        let app = format!("app-{}", number / workload.replicas);
        context.pods.create(connection, number, &app, &spec.replace("APP", &app)).await
    };
    let mut load = context.load().await?;
    for numbers in context.batches(workload.pods) {
        context.pods.delete_all(&mut load, numbers.start.saturating_sub(workload.pods)..numbers.start).await?;
        let revision = watch::revision(context.server, &context.pods.path).await?;
        let mut watch = Watch::open(context.server, &context.pods.path, "spec.nodeName!%3D", revision).await?;
        let progress = Progress::new("pods bound", numbers.len());
        let bound = progress.during(watch.wait_for_added(numbers.clone(), |_| progress.step()));
        let both = async { try_join!(load.run("pods created", numbers.clone(), &create), bound) };
        let (elapsed, _) = context.meter.time(both).await?;
        (workload.check)(&placement(context, &workload).await?)?;
        figures.add_rate(workload.name, numbers.len(), elapsed);
    }
    Ok(())
}

async fn placement(context: &RowContext<'_>, workload: &Workload) -> Result<Placement> {
    let List { items } = context.connection().await?.get_json(&context.pods.path).await?;
    ensure!(items.len() == workload.pods, "there are {} pods, not {}", items.len(), workload.pods);
    let mut placement = Placement::new();
    for pod in items {
        let name = pod.metadata.name;
        let node = pod.spec.node;
        let node = fake_nodes::number(context, &node).with_context(|| format!("{name} is on the node {node:?}"))?;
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
        assert!(fits(&one_app(&[7; MAX_PODS_PER_NODE])).is_ok());
        assert!(fits(&one_app(&[7; MAX_PODS_PER_NODE + 1])).is_err());
    }
}
