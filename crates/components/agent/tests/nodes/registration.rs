use coracle_node_controller::Config;
use coracle_scenario::NODES;
use serde_json::{Value, json};

use crate::fleet::{Fleet, LEASES, has_taint, machine};

#[tokio::test]
async fn an_idle_agent_writes_nothing_but_the_lease_that_its_node_owns() {
    let fleet = Fleet::of(&["a"]).await;
    fleet.node("a", |node| !has_taint(node, "NoSchedule")).await;
    let pod = fleet.run("p", json!({})).await;
    let node = fleet.node("a", Value::is_object).await;
    fleet.pass(240).await;
    assert_eq!(fleet.node("a", Value::is_object).await, node);
    assert_eq!(fleet.pod("p", Value::is_object).await, pod);
    let lease = fleet.get(&format!("{LEASES}/a")).await;
    assert_eq!(lease["metadata"]["ownerReferences"][0]["uid"], node["metadata"]["uid"]);
    fleet.in_time(&format!("{NODES}/a"), |later| later["status"] != node["status"]).await;
}

#[tokio::test]
async fn an_adopted_node_keeps_its_capacity_and_labels() {
    let mut fleet = Fleet::of(&[]).await;
    let made = json!({"metadata": {"name": "a", "labels": {"own": "1"}}, "status": {"capacity": {"cpu": "64"}}});
    fleet.create(NODES, made).await;
    let mut machine = machine("a");
    machine.zone = Some("z".to_owned());
    fleet.start(machine).await;
    let node = fleet.node("a", |node| !has_taint(node, "NoSchedule")).await;
    let (allocatable, labels) = (&node["status"]["allocatable"], &node["metadata"]["labels"]);
    assert_eq!([&allocatable["cpu"], &allocatable["memory"]], ["64", "8Gi"]);
    assert_eq!([&labels["own"], &labels["failure-domain.beta.kubernetes.io/zone"]], ["1", "z"]);
}

#[tokio::test]
async fn subnets_outlast_the_controller_run_out_and_are_reused() {
    let config = Config { cluster_cidr: "10.1.0.0/23".parse().unwrap(), ..Config::default() };
    let mut fleet = Fleet::with(&["a", "b"], config.clone()).await;
    fleet.restart_controller(config).await;
    fleet.create(NODES, json!({"metadata": {"name": "c"}})).await;
    fleet.events("c", "CIDRNotAvailable").await;
    let deleted = fleet.node("a", Value::is_object).await;
    fleet.delete(&format!("{NODES}/a")).await;
    fleet.node("c", |node| node["spec"]["podCIDR"] == deleted["spec"]["podCIDR"]).await;
}
