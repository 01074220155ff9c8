//! Tests of what happens to a node whose agent stops sending heartbeats.

use coracle_node_controller::Config;
use coracle_scenario::{NODES, PODS, condition, is_ready, items, names};
use serde_json::{Value, json};

use crate::fixtures::{advance, advance_until, restart_node_controller, run_pod, start_cluster, start_cluster_with};

fn is_unreachable(node: &Value) -> bool {
    condition(node, "Ready")["status"] == "Unknown"
}

#[tokio::test]
async fn a_jump_of_the_clock_marks_only_stopped_nodes_unreachable() {
    let cluster = start_cluster(&["a", "b"]).await;
    let before = cluster.wait_for_node("b", is_ready).await;
    cluster.wait_for_event("b", "RegisteredNode").await;
    cluster.kill_component("a").await;
    advance(&cluster, 86_400).await;
    advance_until(&cluster, &format!("{NODES}/a"), is_unreachable).await;
    let after = cluster.wait_for_node("b", is_ready).await;
    assert_eq!(condition(&after, "Ready")["lastTransitionTime"], condition(&before, "Ready")["lastTransitionTime"]);
}

#[tokio::test]
async fn a_node_is_deleted_with_its_pods_once_its_machine_has_left_the_inventory() {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, "gone\r\ndead\r\n").unwrap();
    let config = Config { machine_inventory_file: Some(file.path().to_owned()), ..Config::default() };
    let cluster = start_cluster_with(&["gone", "dead", "stranger"], config.clone()).await;
    run_pod(&cluster, "p", json!({"nodeName": "gone"})).await;
    let path = format!("{NODES}/gone");
    advance_until(&cluster, &path, |node| node["metadata"]["annotations"]["coracle.dev/machine-inventory"] == "file")
        .await;
    for name in ["gone", "dead", "stranger"] {
        cluster.kill_component(name).await;
    }
    advance_until(&cluster, NODES, |nodes| items(&nodes["items"]).iter().all(is_unreachable)).await;

    std::fs::write(&file, "dead\r\n").unwrap();
    restart_node_controller(&cluster, config).await;
    advance_until(&cluster, &format!("{PODS}/p"), Value::is_null).await;
    assert_eq!(names(&cluster.get(NODES).await), ["dead", "stranger"]);
}
