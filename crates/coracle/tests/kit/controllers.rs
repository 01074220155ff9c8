//! What the built-in controllers do on the cluster's clock.

use coracle_scenario::{is_ready, items};
use serde_json::{Value, json};

use crate::stage::{NODES, PODS, Stage};

const APPS: &str = "/apis/apps/v1/namespaces/default";

fn workload(mut pod: Value, cpu: &str) -> Value {
    let labels = json!({"app": "web"});
    pod["containers"] = json!([{"name": "app", "image": "first", "resources": {"requests": {"cpu": cpu}}}]);
    let template = json!({"metadata": {"labels": labels}, "spec": pod});
    json!({"metadata": {"name": "web"}, "spec": {"replicas": 2, "selector": {"matchLabels": labels}, "template": template}})
}

async fn ready_pods(stage: &Stage) -> usize {
    stage.list(PODS).await.iter().filter(|pod| is_ready(pod)).count()
}

#[tokio::test]
async fn pods_that_are_pinned_to_a_full_node_do_not_stall_the_clock_and_run_once_it_has_room() {
    for resource in ["deployments", "statefulsets"] {
        let stage = Stage::with_nodes(1).await;
        stage
            .run("large", json!({"containers": [{"name": "c", "image": "i", "resources": {"requests": {"cpu": "4"}}}]}))
            .await;
        stage.create(&format!("{APPS}/{resource}"), workload(json!({"nodeName": "node01"}), "1")).await;
        stage.pass(86_400).await;
        assert!(stage.list(PODS).await.len() < 100 && ready_pods(&stage).await == 1, "{resource}");
        stage.delete("pod/large").await.unwrap();
        stage.pass(0).await;
        assert_eq!(ready_pods(&stage).await, 2, "{resource}");
    }
}

#[tokio::test]
async fn pods_that_a_taint_evicts_at_once_do_not_stall_the_clock_and_run_once_it_is_gone() {
    let impatient = json!([{"operator": "Exists", "tolerationSeconds": 0, "effect": "NoExecute"}]);
    for pod in [json!({"nodeName": "node01"}), json!({"tolerations": impatient})] {
        let stage = Stage::with_nodes(1).await;
        let node = format!("{NODES}/node01");
        stage.merge(&node, json!({"spec": {"taints": [{"key": "a", "effect": "NoExecute"}]}})).await;
        stage.create(&format!("{APPS}/deployments"), workload(pod, "0")).await;
        stage.pass(86_400).await;
        stage.merge(&node, json!({"spec": {"taints": null}})).await;
        assert_eq!(ready_pods(&stage).await, 2);
    }
}

#[tokio::test]
async fn a_job_that_ends_and_expires_at_once_stays_long_enough_to_be_seen() {
    let stage = Stage::with_nodes(1).await;
    let jobs = "/apis/batch/v1/namespaces/default/jobs";
    let pod = json!({"spec": {"restartPolicy": "Never", "containers": [{"name": "c", "image": "i"}]}});
    stage
        .create(jobs, json!({"metadata": {"name": "j"}, "spec": {"template": pod, "ttlSecondsAfterFinished": 0}}))
        .await;
    assert_eq!(stage.list(jobs).await[0]["status"]["succeeded"], 1);
    stage.pass(3).await;
    assert!(stage.list(jobs).await.is_empty());
}

#[tokio::test]
async fn a_deleted_namespace_terminates_for_five_seconds() {
    let stage = Stage::with_nodes(0).await;
    stage.create("/api/v1/namespaces", json!({"metadata": {"name": "going"}})).await;
    stage.delete("ns/going").await.unwrap();
    stage.pass(0).await;
    assert_eq!(stage.get("ns/going").await.unwrap()["status"]["phase"], "Terminating");
    stage.pass(5).await;
    assert!(stage.read("/api/v1/namespaces/going").await.is_null());
}

#[tokio::test]
async fn an_annotation_rolls_a_deployment_back() {
    let stage = Stage::with_nodes(1).await;
    let web = format!("{APPS}/deployments/web");
    let first = stage.create(&format!("{APPS}/deployments"), workload(json!({}), "0")).await;
    let second =
        json!({"spec": {"template": {"spec": {"hostname": "second"}}}, "metadata": {"annotations": {"note": "2"}}});
    stage.merge(&web, second).await;
    for (revision, is_first) in [("9", false), ("2", false), ("0", true)] {
        stage.merge(&web, json!({"metadata": {"annotations": {"deprecated.deployment.rollback.to": revision}}})).await;
        let now = stage.read(&web).await;
        assert_eq!(now["spec"]["template"] == first["spec"]["template"], is_first, "{revision}");
        let annotations = now["metadata"]["annotations"].as_object().unwrap();
        assert_eq!(annotations.len(), if is_first { 1 } else { 2 }, "{annotations:?}");
    }
}

#[tokio::test]
async fn an_aggregated_role_keeps_its_own_rules_until_it_selects_others() {
    let stage = Stage::with_nodes(0).await;
    let roles = "/apis/rbac.authorization.k8s.io/v1/clusterroles";
    let rules = |verb| json!([{"apiGroups": [""], "resources": ["pods"], "verbs": [verb]}]);
    let held = async || json!(items(&stage.read(&format!("{roles}/sum")).await["rules"]));
    let selectors = json!({"clusterRoleSelectors": [{"matchLabels": {"part": "yes"}}]});
    stage
        .create(roles, json!({"metadata": {"name": "sum"}, "aggregationRule": selectors, "rules": rules("get")}))
        .await;
    assert_eq!(held().await, rules("get"));
    stage.create(roles, json!({"metadata": {"name": "part", "labels": {"part": "yes"}}, "rules": rules("list")})).await;
    assert_eq!(held().await, rules("list"));
    stage.delete("clusterrole/part").await.unwrap();
    stage.pass(0).await;
    assert_eq!(held().await, json!([]));
}

#[tokio::test]
async fn a_pod_waits_for_a_place_for_its_volume_and_a_volume_takes_a_new_attributes_class() {
    let stage = Stage::with_nodes(1).await;
    let storage = "/apis/storage.k8s.io/v1";
    let claims = "/api/v1/namespaces/default/persistentvolumeclaims";
    let driver = json!({"name": "simulated.coracle.dev", "nodeID": "n", "allocatable": {"count": 1}});
    stage
        .create(&format!("{storage}/csinodes"), json!({"metadata": {"name": "node01"}, "spec": {"drivers": [driver]}}))
        .await;
    for name in ["a", "b"] {
        let spec = json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}});
        stage.create(claims, json!({"metadata": {"name": name}, "spec": spec})).await;
        stage.run(name, json!({"volumes": [{"name": "v", "persistentVolumeClaim": {"claimName": name}}]})).await;
    }
    assert_eq!(stage.pod("b").await["status"]["phase"], "Pending");
    stage.delete("pod/a").await.unwrap();
    stage.pass(0).await;
    assert!(is_ready(&stage.pod("b").await));

    let claim = format!("{claims}/b");
    stage.merge(&claim, json!({"spec": {"volumeAttributesClassName": "fast"}})).await;
    assert_eq!(stage.read(&claim).await["status"]["modifyVolumeStatus"]["status"], "Pending");
    let fast =
        json!({"metadata": {"name": "fast"}, "driverName": "simulated.coracle.dev", "parameters": {"iops": "9"}});
    stage.create(&format!("{storage}/volumeattributesclasses"), fast).await;
    let status = &stage.read(&claim).await["status"];
    assert!(status["currentVolumeAttributesClassName"] == "fast" && status["modifyVolumeStatus"].is_null(), "{status}");
}
