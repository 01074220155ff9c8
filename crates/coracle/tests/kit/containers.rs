//! Controlling simulated containers, directly and by rule.

use coracle::PodRule;
use coracle_scenario::{PODS, is_ready, items};
use serde_json::{Value, json};

use crate::fixtures::{advance, start_with_nodes};

fn two_containers() -> Value {
    json!({"containers": [{"name": "app", "image": "app:1"}, {"name": "db", "image": "postgres:17"}]})
}

/// Collects one field from the status of each of the pod's containers.
fn container_fields(pod: &Value, pointer: &str) -> Value {
    let statuses = items(&pod["status"]["containerStatuses"]);
    statuses.iter().map(|status| status.pointer(pointer).cloned().unwrap_or_default()).collect()
}

#[tokio::test]
async fn a_container_crashes_once_and_its_pod_is_not_written_to() {
    let (cluster, api) = start_with_nodes(1).await;
    api.create_pod("p", two_containers()).await;
    cluster.containers("p").named("app").crash().await.unwrap();
    cluster.containers("p").named("db").run_out_of_memory().await.unwrap();
    advance(&cluster, 3600).await;
    let pod = api.get_pod("p").await;
    assert_eq!(container_fields(&pod, "/restartCount"), json!([1, 1]));
    assert_eq!(container_fields(&pod, "/lastState/terminated/reason"), json!(["Error", "OOMKilled"]));
    assert!(is_ready(&pod) && pod["metadata"]["annotations"].is_null());
}

#[tokio::test]
async fn a_container_stays_unready_until_it_is_made_ready() {
    let (cluster, api) = start_with_nodes(1).await;
    api.create_pod("p", json!({})).await;
    cluster.containers("p").set_ready(false).await.unwrap();
    cluster.containers("p").crash().await.unwrap();
    assert!(!is_ready(&api.get_pod("p").await));
    cluster.containers("p").set_ready(true).await.unwrap();
    assert!(is_ready(&api.get_pod("p").await));
}

#[tokio::test]
async fn a_task_that_a_rule_keeps_running_ends_when_it_is_finished() {
    let (cluster, api) = start_with_nodes(1).await;
    cluster.add_pod_rule(PodRule::new().labels("app=task").set("run-for", "forever")).await.unwrap();
    api.create_pod("task", json!({"restartPolicy": "Never"})).await;
    api.create_pod("other", json!({"restartPolicy": "Never"})).await;
    assert_eq!(api.get_pod("other").await["status"]["phase"], "Succeeded");
    cluster.containers("task").finish().await.unwrap();
    assert_eq!(api.get_pod("task").await["status"]["phase"], "Succeeded");
    assert!(cluster.containers("task").finish().await.unwrap_err().to_string().contains("has finished"));
}

#[tokio::test]
async fn a_rule_picks_containers_by_image_and_yields_to_annotations() {
    let (cluster, api) = start_with_nodes(1).await;
    cluster.add_pod_rule(PodRule::new().image("postgres").set("ready", "false")).await.unwrap();
    api.create_pod("ruled", two_containers()).await;
    let metadata = json!({"name": "annotated", "annotations": {"sim.coracle.dev/ready": "true"}});
    api.create(PODS, json!({"metadata": metadata, "spec": two_containers()})).await;
    assert_eq!(container_fields(&api.get_pod("ruled").await, "/ready"), json!([true, false]));
    assert!(is_ready(&api.get_pod("annotated").await));
    cluster.clear_pod_rules().await.unwrap();
    assert!(is_ready(&api.get_pod("ruled").await));
}
