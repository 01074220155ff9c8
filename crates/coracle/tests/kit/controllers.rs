//! What the built-in controllers do on the cluster's clock.

use coracle_scenario::{NODES, PODS, RestClient, is_ready, items};
use serde_json::{Value, json};

use crate::fixtures::{advance, start_with_nodes};

const APPS: &str = "/apis/apps/v1/namespaces/default";

fn workload(mut pod: Value, cpu: &str) -> Value {
    let labels = json!({"app": "web"});
    pod["containers"] = json!([{"name": "app", "image": "first", "resources": {"requests": {"cpu": cpu}}}]);
    let template = json!({"metadata": {"labels": labels}, "spec": pod});
    json!({"metadata": {"name": "web"}, "spec": {"replicas": 2, "selector": {"matchLabels": labels}, "template": template}})
}

async fn ready_pods(api: &RestClient) -> usize {
    api.list(PODS).await.iter().filter(|pod| is_ready(pod)).count()
}

#[tokio::test]
async fn pods_that_are_pinned_to_a_full_node_do_not_stall_the_clock_and_run_once_it_has_room() {
    for resource in ["deployments", "statefulsets"] {
        let (cluster, api) = start_with_nodes(1).await;
        api.create_pod(
            "large",
            json!({"containers": [{"name": "c", "image": "i", "resources": {"requests": {"cpu": "4"}}}]}),
        )
        .await;
        api.create(&format!("{APPS}/{resource}"), workload(json!({"nodeName": "node01"}), "1")).await;
        advance(&cluster, 86_400).await;
        assert!(api.list(PODS).await.len() < 100 && ready_pods(&api).await == 1, "{resource}");
        cluster.delete("pod/large").await.unwrap();
        advance(&cluster, 0).await;
        assert_eq!(ready_pods(&api).await, 2, "{resource}");
    }
}

#[tokio::test]
async fn pods_that_a_taint_evicts_at_once_do_not_stall_the_clock_and_run_once_it_is_gone() {
    let zero_toleration = json!([{"operator": "Exists", "tolerationSeconds": 0, "effect": "NoExecute"}]);
    for pod in [json!({"nodeName": "node01"}), json!({"tolerations": zero_toleration})] {
        let (cluster, api) = start_with_nodes(1).await;
        let node = format!("{NODES}/node01");
        api.patch(&node, json!({"spec": {"taints": [{"key": "a", "effect": "NoExecute"}]}})).await;
        api.create(&format!("{APPS}/deployments"), workload(pod, "0")).await;
        advance(&cluster, 86_400).await;
        api.patch(&node, json!({"spec": {"taints": null}})).await;
        assert_eq!(ready_pods(&api).await, 2);
    }
}

#[tokio::test]
async fn a_job_that_ends_and_expires_at_once_stays_long_enough_to_be_seen() {
    let (cluster, api) = start_with_nodes(1).await;
    let jobs = "/apis/batch/v1/namespaces/default/jobs";
    let pod = json!({"spec": {"restartPolicy": "Never", "containers": [{"name": "c", "image": "i"}]}});
    api.create(jobs, json!({"metadata": {"name": "j"}, "spec": {"template": pod, "ttlSecondsAfterFinished": 0}})).await;
    assert_eq!(api.list(jobs).await[0]["status"]["succeeded"], 1);
    advance(&cluster, 3).await;
    assert!(api.list(jobs).await.is_empty());
}

#[tokio::test]
async fn a_deleted_namespace_terminates_for_five_seconds() {
    let (cluster, api) = start_with_nodes(0).await;
    api.create("/api/v1/namespaces", json!({"metadata": {"name": "going"}})).await;
    cluster.delete("ns/going").await.unwrap();
    advance(&cluster, 0).await;
    assert_eq!(cluster.get("ns/going").await.unwrap()["status"]["phase"], "Terminating");
    advance(&cluster, 5).await;
    assert!(api.get("/api/v1/namespaces/going").await.is_null());
}

#[tokio::test]
async fn an_annotation_rolls_a_deployment_back() {
    let (_cluster, api) = start_with_nodes(1).await;
    let web = format!("{APPS}/deployments/web");
    let first = api.create(&format!("{APPS}/deployments"), workload(json!({}), "0")).await;
    let second =
        json!({"spec": {"template": {"spec": {"hostname": "second"}}}, "metadata": {"annotations": {"note": "2"}}});
    api.patch(&web, second).await;
    for (revision, is_first) in [("9", false), ("2", false), ("0", true)] {
        api.patch(&web, json!({"metadata": {"annotations": {"deprecated.deployment.rollback.to": revision}}})).await;
        let now = api.get(&web).await;
        assert_eq!(now["spec"]["template"] == first["spec"]["template"], is_first, "{revision}");
        let annotations = now["metadata"]["annotations"].as_object().unwrap();
        assert_eq!(annotations.len(), if is_first { 1 } else { 2 }, "{annotations:?}");
    }
}

#[tokio::test]
async fn an_aggregated_role_keeps_its_own_rules_until_it_selects_others() {
    let (cluster, api) = start_with_nodes(0).await;
    let roles = "/apis/rbac.authorization.k8s.io/v1/clusterroles";
    let rules = |verb| json!([{"apiGroups": [""], "resources": ["pods"], "verbs": [verb]}]);
    let aggregated_rules = async || json!(items(&api.get(&format!("{roles}/sum")).await["rules"]));
    let selectors = json!({"clusterRoleSelectors": [{"matchLabels": {"part": "yes"}}]});
    api.create(roles, json!({"metadata": {"name": "sum"}, "aggregationRule": selectors, "rules": rules("get")})).await;
    assert_eq!(aggregated_rules().await, rules("get"));
    api.create(roles, json!({"metadata": {"name": "part", "labels": {"part": "yes"}}, "rules": rules("list")})).await;
    assert_eq!(aggregated_rules().await, rules("list"));
    cluster.delete("clusterrole/part").await.unwrap();
    advance(&cluster, 0).await;
    assert_eq!(aggregated_rules().await, json!([]));
}

#[tokio::test]
async fn a_pod_waits_for_a_place_for_its_volume_and_a_volume_takes_a_new_attributes_class() {
    let (cluster, api) = start_with_nodes(1).await;
    let storage = "/apis/storage.k8s.io/v1";
    let claims = "/api/v1/namespaces/default/persistentvolumeclaims";
    let driver = json!({"name": "simulated.coracle.dev", "nodeID": "n", "allocatable": {"count": 1}});
    api.create(&format!("{storage}/csinodes"), json!({"metadata": {"name": "node01"}, "spec": {"drivers": [driver]}}))
        .await;
    for name in ["a", "b"] {
        let spec = json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}});
        api.create(claims, json!({"metadata": {"name": name}, "spec": spec})).await;
        api.create_pod(name, json!({"volumes": [{"name": "v", "persistentVolumeClaim": {"claimName": name}}]})).await;
    }
    assert_eq!(api.get_pod("b").await["status"]["phase"], "Pending");
    cluster.delete("pod/a").await.unwrap();
    advance(&cluster, 0).await;
    assert!(is_ready(&api.get_pod("b").await));

    let claim = format!("{claims}/b");
    api.patch(&claim, json!({"spec": {"volumeAttributesClassName": "fast"}})).await;
    assert_eq!(api.get(&claim).await["status"]["modifyVolumeStatus"]["status"], "Pending");
    let fast =
        json!({"metadata": {"name": "fast"}, "driverName": "simulated.coracle.dev", "parameters": {"iops": "9"}});
    api.create(&format!("{storage}/volumeattributesclasses"), fast).await;
    let status = &api.get(&claim).await["status"];
    assert!(status["currentVolumeAttributesClassName"] == "fast" && status["modifyVolumeStatus"].is_null(), "{status}");
}
