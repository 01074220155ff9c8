use coracle_node_controller::Config;
use coracle_scenario::{NODES, PODS, condition, is_ready, items};
use serde_json::{Value, json};

use crate::fleet::Fleet;

fn is_lost(node: &Value) -> bool {
    condition(node, "Ready")["status"] == "Unknown"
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
