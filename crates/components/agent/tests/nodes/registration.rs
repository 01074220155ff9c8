//! Tests of how a node is registered or adopted, and of how it gets its subnet.

use coracle_node_controller::Config;
use coracle_scenario::NODES;
use serde_json::{Value, json};

use crate::fixtures::{
    LEASES, advance, advance_until, has_taint, machine, restart_node_controller, run_pod, start_agent, start_cluster,
    start_cluster_with,
};

#[tokio::test]
async fn an_idle_agent_writes_nothing_but_the_lease_that_its_node_owns() {
    let cluster = start_cluster(&["a"]).await;
    cluster.wait_for_node("a", |node| !has_taint(node, "NoSchedule")).await;
    let pod = run_pod(&cluster, "p", json!({})).await;
    let node = cluster.wait_for_node("a", Value::is_object).await;
    advance(&cluster, 240).await;
    assert_eq!(cluster.wait_for_node("a", Value::is_object).await, node);
    assert_eq!(cluster.wait_for_pod("p", Value::is_object).await, pod);
    let lease = cluster.get(&format!("{LEASES}/a")).await;
    assert_eq!(lease["metadata"]["ownerReferences"][0]["uid"], node["metadata"]["uid"]);
    advance_until(&cluster, &format!("{NODES}/a"), |later| later["status"] != node["status"]).await;
}

#[tokio::test]
async fn an_adopted_node_keeps_its_capacity_and_labels() {
    let cluster = start_cluster(&[]).await;
    let made = json!({"metadata": {"name": "a", "labels": {"own": "1"}}, "status": {"capacity": {"cpu": "64"}}});
    cluster.create(NODES, made).await;
    let mut machine = machine("a");
    machine.zone = Some("z".to_owned());
    start_agent(&cluster, machine).await;
    let node = cluster.wait_for_node("a", |node| !has_taint(node, "NoSchedule")).await;
    let allocatable = &node["status"]["allocatable"];
    let labels = &node["metadata"]["labels"];
    assert_eq!([&allocatable["cpu"], &allocatable["memory"]], ["64", "8Gi"]);
    assert_eq!([&labels["own"], &labels["failure-domain.beta.kubernetes.io/zone"]], ["1", "z"]);
}

#[tokio::test]
async fn subnets_survive_a_controller_restart_run_out_and_are_reused() {
    let config = Config { cluster_cidr: "10.1.0.0/23".parse().unwrap(), ..Config::default() };
    let cluster = start_cluster_with(&["a", "b"], config.clone()).await;
    restart_node_controller(&cluster, config).await;
    cluster.create(NODES, json!({"metadata": {"name": "c"}})).await;
    cluster.wait_for_event("c", "CIDRNotAvailable").await;
    let deleted = cluster.wait_for_node("a", Value::is_object).await;
    cluster.delete(&format!("{NODES}/a")).await;
    cluster.wait_for_node("c", |node| node["spec"]["podCIDR"] == deleted["spec"]["podCIDR"]).await;
}
