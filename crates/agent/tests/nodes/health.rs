use coracle_node_controller::Config;
use coracle_scenario::{NODES, PODS};
use serde_json::{Value, json};

use crate::fleet::{Fleet, condition, has_taint, is_ready, items, machine};

fn is_lost(node: &Value) -> bool {
    condition(node, "Ready")["status"] == "Unknown"
}

#[tokio::test]
async fn a_dead_agents_pods_are_unready_then_evicted_then_removed_when_it_returns() {
    let mut fleet = Fleet::of(&["a", "b"]).await;
    fleet.run("p", json!({})).await;
    fleet.run("stays", json!({"tolerations": [{"operator": "Exists"}]})).await;
    fleet.kill("a").await;
    let killed = fleet.clock.now();
    fleet.in_time(&format!("{NODES}/a"), |node| is_lost(node) && has_taint(node, "NoExecute")).await;
    fleet.pod("stays", |pod| !is_ready(pod)).await;
    let evicted = fleet.in_time(&format!("{PODS}/p"), |pod| pod["metadata"]["deletionTimestamp"].is_string()).await;
    assert!(fleet.clock.now().since(killed).as_secs() >= 340);
    assert_eq!(condition(&evicted, "DisruptionTarget")["reason"], "DeletionByTaintManager");

    fleet.start(machine("a")).await;
    fleet.pod("p", Value::is_null).await;
    fleet.pod("stays", is_ready).await;
    fleet.in_time(&format!("{NODES}/a"), |node| node["spec"]["taints"].is_null()).await;
}

#[tokio::test]
async fn nothing_is_evicted_when_all_agents_die_a_heartbeat_apart() {
    let mut fleet = Fleet::of(&["a", "b"]).await;
    let impatient = json!([{"operator": "Exists", "effect": "NoExecute", "tolerationSeconds": 0}]);
    fleet.run("p", json!({"tolerations": impatient})).await;
    fleet.kill("a").await;
    fleet.pass(10).await;
    fleet.kill("b").await;
    fleet.in_time(NODES, |nodes| items(&nodes["items"]).iter().all(is_lost)).await;
    // This one is declared lost a minute from now, by which time the others have been weighed many times.
    fleet.create(NODES, json!({"metadata": {"name": "c"}})).await;
    let witness = fleet.in_time(&format!("{NODES}/c"), is_lost).await;
    assert_eq!(condition(&witness, "Ready")["reason"], "NodeStatusNeverUpdated");
    assert!(!has_taint(&fleet.node("a", is_lost).await, "NoExecute"));
    assert!(fleet.pod("p", Value::is_object).await["metadata"]["deletionTimestamp"].is_null());
}

#[tokio::test]
async fn a_jump_of_the_clock_condemns_only_the_dead() {
    let mut fleet = Fleet::of(&["a", "b"]).await;
    let before = fleet.node("b", is_ready).await;
    fleet.events("b", "RegisteredNode").await;
    fleet.kill("a").await;
    fleet.pass(86_400).await;
    fleet.in_time(&format!("{NODES}/a"), is_lost).await;
    let after = fleet.node("b", is_ready).await;
    assert_eq!(condition(&after, "Ready")["lastTransitionTime"], condition(&before, "Ready")["lastTransitionTime"]);
}

#[tokio::test]
async fn a_node_goes_with_its_pods_once_its_machine_has_left_the_inventory() {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, "gone\r\ndead\r\n").unwrap();
    let config = Config { machine_inventory_file: Some(file.path().to_owned()), ..Config::default() };
    let mut fleet = Fleet::with(&["gone", "dead", "stranger"], config.clone()).await;
    fleet.run("p", json!({"nodeName": "gone"})).await;
    let path = format!("{NODES}/gone");
    fleet.in_time(&path, |node| node["metadata"]["annotations"]["coracle.dev/machine-inventory"] == "file").await;
    for name in ["gone", "dead", "stranger"] {
        fleet.kill(name).await;
    }
    fleet.in_time(NODES, |nodes| items(&nodes["items"]).iter().all(is_lost)).await;

    std::fs::write(&file, "dead\r\n").unwrap();
    fleet.restart_controller(config).await;
    fleet.in_time(&format!("{PODS}/p"), Value::is_null).await;
    assert_eq!(coracle_scenario::names(&fleet.get(NODES).await), ["dead", "stranger"]);
}
