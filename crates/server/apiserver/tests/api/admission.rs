//! The built-in admission plugins.

use coracle_scenario::{NODES, PODS, TestCluster, pod};
use serde_json::json;

#[tokio::test]
async fn default_tolerations_follow_the_flags_unless_the_pod_has_its_own() {
    let api = TestCluster::start_with(|config| config.default_unreachable_toleration_seconds = 7).await;
    api.create("/api/v1/namespaces/default/serviceaccounts", json!({"metadata": {"name": "default"}})).await;
    let own = json!({"key": "node.kubernetes.io/not-ready", "operator": "Exists"});
    let created = api.create(PODS, pod("p", json!({"tolerations": [own]}))).await;
    let added = json!({"key": "node.kubernetes.io/unreachable", "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": 7});
    assert_eq!(created["spec"]["tolerations"], json!([own, added]));
}

#[tokio::test]
async fn a_pod_needs_its_service_account_and_gets_its_token_unless_it_declines() {
    let api = TestCluster::start_with(|_| {}).await;
    let refused = api.request("POST", PODS).json(&pod("p", json!({}))).send().await;
    assert_eq!((refused.code, refused.message().contains("serviceaccount \"default\" not found")), (403, true));

    let account = json!({"metadata": {"name": "default"}, "imagePullSecrets": [{"name": "pull"}]});
    api.create("/api/v1/namespaces/default/serviceaccounts", account).await;
    let spec = &api.create(PODS, pod("p", json!({}))).await["spec"];
    assert_eq!(spec["containers"][0]["volumeMounts"][0]["name"].as_str().unwrap(), spec["volumes"][0]["name"]);
    assert_eq!(spec["imagePullSecrets"], json!([{"name": "pull"}]));
    let declined = api.create(PODS, pod("q", json!({"automountServiceAccountToken": false}))).await;
    assert!(declined["spec"]["volumes"].is_null());
}

#[tokio::test]
async fn a_limit_range_without_limits_admits_a_pod_unchanged() {
    let api = TestCluster::start().await;
    api.create("/api/v1/namespaces/default/limitranges", json!({"metadata": {"name": "l"}})).await;
    let created = api.create(PODS, pod("p", json!({}))).await;
    assert_eq!(created["spec"]["containers"][0]["resources"], json!({}));
}

#[tokio::test]
async fn a_limit_range_fills_in_and_bounds_containers_and_pods() {
    let api = TestCluster::start().await;
    let limits = json!([
        {"type": "Container", "default": {"cpu": 1}, "defaultRequest": {"cpu": 0.5}, "min": {"cpu": "100m"}, "maxLimitRequestRatio": {"cpu": 4}},
        {"type": "Pod", "max": {"cpu": 2}},
    ]);
    api.create(
        "/api/v1/namespaces/default/limitranges",
        json!({"metadata": {"name": "l"}, "spec": {"limits": limits}}),
    )
    .await;
    let filled = api.create(PODS, pod("p", json!({}))).await;
    assert_eq!(
        filled["spec"]["containers"][0]["resources"],
        json!({"limits": {"cpu": "1"}, "requests": {"cpu": "500m"}})
    );

    let container_requesting =
        |name: &str, cpu: &str| json!({"name": name, "image": "i", "resources": {"requests": {"cpu": cpu}}});
    for (containers, expected_error) in [
        (json!([container_requesting("a", "50m")]), "minimum cpu usage per Container is 100m, but request is 50m"),
        (json!([container_requesting("a", "200m")]), "provided ratio is 5.0"),
        (
            json!([container_requesting("a", "1"), container_requesting("b", "1"), container_requesting("c", "1")]),
            "maximum cpu usage per Pod is 2, but limit is 3",
        ),
    ] {
        let refused = api.request("POST", PODS).json(&pod("q", json!({"containers": containers}))).send().await;
        assert!(refused.code == 403 && refused.message().contains(expected_error), "{}", refused.body);
    }
}

#[tokio::test]
async fn priority_comes_from_the_one_default_class() {
    const CLASSES: &str = "/apis/scheduling.k8s.io/v1/priorityclasses";
    let api = TestCluster::start().await;
    let class = |name: &str| json!({"metadata": {"name": name}, "value": 5, "globalDefault": true});
    api.create(CLASSES, class("first")).await;
    assert_eq!(api.request("POST", CLASSES).json(&class("second")).send().await.code, 403);
    let spec = &api.create(PODS, pod("p", json!({}))).await["spec"];
    assert_eq!((&spec["priority"], &spec["priorityClassName"]), (&json!(5), &json!("first")));
    assert_eq!(api.request("POST", PODS).json(&pod("q", json!({"priority": 9}))).send().await.code, 403);
}

#[tokio::test]
async fn a_new_node_is_tainted_not_ready() {
    let node = TestCluster::start().await.create(NODES, json!({"metadata": {"name": "n"}})).await;
    assert_eq!(node["spec"]["taints"], json!([{"key": "node.kubernetes.io/not-ready", "effect": "NoSchedule"}]));
}
