//! Tests of Deployments, StatefulSets and DaemonSets.

use std::time::Duration;

use coracle_scenario::{NODES, PODS, name};
use serde_json::{Value, json};

use crate::fixtures::{DEPLOYMENTS, REPLICA_SETS, image, start_cluster, workload};

const STATEFUL_SETS: &str = "/apis/apps/v1/namespaces/default/statefulsets";
const DAEMON_SETS: &str = "/apis/apps/v1/namespaces/default/daemonsets";
const REVISIONS: &str = "/apis/apps/v1/namespaces/default/controllerrevisions";
const CLAIMS: &str = "/api/v1/namespaces/default/persistentvolumeclaims";

#[tokio::test]
async fn a_deployment_follows_the_cluster_clock() {
    let cluster = start_cluster().await;
    cluster.create(DEPLOYMENTS, workload("d", json!({"minReadySeconds": 3600, "progressDeadlineSeconds": 7200}))).await;
    cluster.start_pods(1).await;
    let ready = cluster.wait_for_object(DEPLOYMENTS, "d", |d| d["status"]["readyReplicas"] == 1).await;
    assert!(ready["status"]["availableReplicas"].is_null());
    cluster.clock.advance(Duration::from_secs(3600));
    cluster.wait_for_object(DEPLOYMENTS, "d", |d| d["status"]["availableReplicas"] == 1).await;

    cluster.patch(&format!("{DEPLOYMENTS}/d"), image("never-ready")).await;
    cluster.wait_for_object(DEPLOYMENTS, "d", |d| d["status"]["replicas"] == 2).await;
    cluster.clock.advance(Duration::from_secs(7201));
    cluster
        .wait_for_object(DEPLOYMENTS, "d", |d| d["status"]["conditions"][1]["reason"] == "ProgressDeadlineExceeded")
        .await;
}

#[tokio::test]
async fn a_deployment_steps_around_a_name_that_is_taken() {
    let cluster = start_cluster().await;
    cluster.create(DEPLOYMENTS, workload("d", json!({"replicas": 0}))).await;
    let sets = cluster.wait_for_list(REPLICA_SETS, |sets| sets.len() == 1).await;
    cluster.patch(&format!("{REPLICA_SETS}/{}", name(&sets[0])), image("tampered")).await;
    cluster.wait_for_object(DEPLOYMENTS, "d", |d| d["status"]["collisionCount"] == 1).await;
    cluster.wait_for_list(REPLICA_SETS, |sets| sets.len() == 2).await;
}

#[tokio::test]
async fn a_stateful_set_starts_upwards_updates_downwards_and_takes_its_claims_along() {
    let cluster = start_cluster().await;
    let claim = json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}});
    let spec = json!({
        "replicas": 3,
        "revisionHistoryLimit": 0,
        "volumeClaimTemplates": [{"metadata": {"name": "data"}, "spec": claim}],
        "persistentVolumeClaimRetentionPolicy": {"whenScaled": "Delete"},
    });
    cluster.create(STATEFUL_SETS, workload("s", spec)).await;
    assert_eq!(cluster.start_pods(3).await, ["s-0", "s-1", "s-2"]);
    cluster.patch(&format!("{STATEFUL_SETS}/s"), image("second")).await;
    assert_eq!(cluster.start_pods(3).await, ["s-2", "s-1", "s-0"]);
    cluster.wait_for_list(REVISIONS, |revisions| revisions.len() == 1 && revisions[0]["revision"] == 2).await;

    cluster.patch(&format!("{STATEFUL_SETS}/s"), json!({"spec": {"replicas": 1}})).await;
    let is_kept = |claim: &&Value| claim["metadata"]["deletionTimestamp"].is_null();
    cluster.wait_for_list(CLAIMS, |claims| claims.iter().filter(is_kept).map(name).eq(["data-s-0"])).await;
}

#[tokio::test]
async fn a_daemon_set_follows_nodes_and_rolls_one_at_a_time() {
    let cluster = start_cluster().await;
    cluster.create(DAEMON_SETS, workload("d", json!({}))).await;
    for node in ["a", "b", "c"] {
        cluster.create(NODES, json!({"metadata": {"name": node}})).await;
        cluster.patch(&format!("{NODES}/{node}"), json!({"spec": {"taints": null}})).await;
    }
    cluster.wait_for_list(PODS, |pods| pods.len() == 3).await;
    cluster.delete(&format!("{NODES}/c")).await;
    cluster.wait_for_list(PODS, |pods| pods.len() == 2).await;

    cluster.start_pods(2).await;
    cluster.patch(&format!("{DAEMON_SETS}/d"), image("second")).await;
    for updated in [1, 2] {
        cluster
            .wait_for_object(DAEMON_SETS, "d", |d| {
                d["status"]["updatedNumberScheduled"] == updated && d["status"]["numberAvailable"] == 1
            })
            .await;
        cluster.start_pods(1).await;
    }
    cluster.wait_for_object(DAEMON_SETS, "d", |d| d["status"]["numberAvailable"] == 2).await;
}
