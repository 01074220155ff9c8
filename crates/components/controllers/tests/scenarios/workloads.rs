use std::time::Duration;

use coracle_api::ResourceId;
use coracle_client::Propagation;
use serde_json::{Value, json};

use crate::cluster::*;

const STATEFUL_SETS: ResourceId = ResourceId::of("apps", "v1", "statefulsets");
const DAEMON_SETS: ResourceId = ResourceId::of("apps", "v1", "daemonsets");
const REVISIONS: ResourceId = ResourceId::of("apps", "v1", "controllerrevisions");
const CLAIMS: ResourceId = ResourceId::of("", "v1", "persistentvolumeclaims");
const NODES: ResourceId = ResourceId::of("", "v1", "nodes");

#[tokio::test]
async fn a_deployment_follows_the_cluster_clock() {
    let cluster = Cluster::start().await;
    cluster
        .create(&DEPLOYMENTS, workload("d", json!({"minReadySeconds": 3600, "progressDeadlineSeconds": 7200})))
        .await;
    cluster.start_pods(1).await;
    let ready = cluster.until(&DEPLOYMENTS, "d", |d| d["status"]["readyReplicas"] == 1).await;
    assert!(ready["status"]["availableReplicas"].is_null());
    cluster.clock.advance(Duration::from_secs(3600));
    cluster.until(&DEPLOYMENTS, "d", |d| d["status"]["availableReplicas"] == 1).await;

    cluster.patch(&DEPLOYMENTS, "d", image("never-ready")).await;
    cluster.until(&DEPLOYMENTS, "d", |d| d["status"]["replicas"] == 2).await;
    cluster.clock.advance(Duration::from_secs(7201));
    cluster.until(&DEPLOYMENTS, "d", |d| d["status"]["conditions"][1]["reason"] == "ProgressDeadlineExceeded").await;
}

#[tokio::test]
async fn a_deployment_steps_around_a_name_that_is_taken() {
    let cluster = Cluster::start().await;
    cluster.create(&DEPLOYMENTS, workload("d", json!({"replicas": 0}))).await;
    let sets = cluster.until_all(&REPLICA_SETS, |sets| sets.len() == 1).await;
    cluster.patch(&REPLICA_SETS, name(&sets[0]), image("tampered")).await;
    cluster.until(&DEPLOYMENTS, "d", |d| d["status"]["collisionCount"] == 1).await;
    cluster.until_all(&REPLICA_SETS, |sets| sets.len() == 2).await;
}

#[tokio::test]
async fn a_stateful_set_starts_upwards_updates_downwards_and_takes_its_claims_along() {
    let cluster = Cluster::start().await;
    let claim = json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}});
    let spec = json!({
        "replicas": 3,
        "revisionHistoryLimit": 0,
        "volumeClaimTemplates": [{"metadata": {"name": "data"}, "spec": claim}],
        "persistentVolumeClaimRetentionPolicy": {"whenScaled": "Delete"},
    });
    cluster.create(&STATEFUL_SETS, workload("s", spec)).await;
    assert_eq!(cluster.start_pods(3).await, ["s-0", "s-1", "s-2"]);
    cluster.patch(&STATEFUL_SETS, "s", image("second")).await;
    assert_eq!(cluster.start_pods(3).await, ["s-2", "s-1", "s-0"]);
    cluster.until_all(&REVISIONS, |revisions| revisions.len() == 1 && revisions[0]["revision"] == 2).await;

    cluster.patch(&STATEFUL_SETS, "s", json!({"spec": {"replicas": 1}})).await;
    let is_kept = |claim: &&Value| claim["metadata"]["deletionTimestamp"].is_null();
    cluster.until_all(&CLAIMS, |claims| claims.iter().filter(is_kept).map(name).eq(["data-s-0"])).await;
}

#[tokio::test]
async fn a_daemon_set_follows_nodes_and_rolls_one_at_a_time() {
    let mut cluster = Cluster::start().await;
    cluster.create(&DAEMON_SETS, workload("d", json!({}))).await;
    cluster.namespace = "";
    for node in ["a", "b", "c"] {
        cluster.create(&NODES, json!({"metadata": {"name": node}})).await;
        cluster.patch(&NODES, node, json!({"spec": {"taints": null}})).await;
    }
    cluster.until_all(&PODS, |pods| pods.len() == 3).await;
    cluster.delete(&NODES, "c", Propagation::Background).await;
    cluster.until_all(&PODS, |pods| pods.len() == 2).await;

    cluster.namespace = "default";
    cluster.start_pods(2).await;
    cluster.patch(&DAEMON_SETS, "d", image("second")).await;
    for updated in [1, 2] {
        cluster
            .until(&DAEMON_SETS, "d", |d| {
                d["status"]["updatedNumberScheduled"] == updated && d["status"]["numberAvailable"] == 1
            })
            .await;
        cluster.start_pods(1).await;
    }
    cluster.until(&DAEMON_SETS, "d", |d| d["status"]["numberAvailable"] == 2).await;
}
