//! What survives the restart of a server that stores its data on disk.

use std::path::Path;

use coracle_apiserver::Identity;
use coracle_scenario::{CONFIG_MAPS, TestCluster, names};
use serde_json::json;

async fn start_in(dir: &Path) -> TestCluster {
    TestCluster::start_with(|config| {
        config.memory = false;
        config.dir = dir.to_owned();
    })
    .await
}

#[tokio::test]
async fn objects_tokens_and_addresses_survive_and_older_watches_expire() {
    const SERVICES: &str = "/api/v1/namespaces/default/services";
    let dir = tempfile::tempdir().unwrap();
    let api = start_in(dir.path()).await;
    let token = api.server.kubeconfig(Identity::Admin).token;
    let older = api.create(CONFIG_MAPS, json!({"metadata": {"name": "a"}})).await;
    let kept = api.create(CONFIG_MAPS, json!({"metadata": {"name": "b", "labels": {"x": "y"}}})).await;
    let mut service = api.create(SERVICES, json!({"metadata": {"name": "s"}, "spec": {"ports": [{"port": 80}]}})).await;
    let last_revision = api.get(CONFIG_MAPS).await["metadata"]["resourceVersion"].take();
    api.server.close().await;

    let api = start_in(dir.path()).await;
    assert_eq!(api.request("GET", &format!("{CONFIG_MAPS}/b")).token(&token).send().await.success(), kept);
    let listed = api.get(&format!("{CONFIG_MAPS}?labelSelector=x%3Dy")).await;
    assert_eq!(names(&listed), ["b"]);
    assert_eq!(listed["metadata"]["resourceVersion"], last_revision, "starting again wrote nothing");

    service["metadata"] = json!({"name": "twin"});
    assert!(api.request("POST", SERVICES).json(&service).send().await.message().contains("already allocated"));
    let from = older["metadata"]["resourceVersion"].as_str().unwrap();
    let event = api.request("GET", &format!("{CONFIG_MAPS}?watch=1&resourceVersion={from}")).watch().await.next().await;
    assert_eq!((&event["type"], &event["object"]["code"]), (&json!("ERROR"), &json!(410)));
}

#[tokio::test]
async fn a_default_role_regains_its_rules_and_keeps_those_added_to_it() {
    const ROLE: &str = "/apis/rbac.authorization.k8s.io/v1/clusterroles/system:public-info-viewer";
    let dir = tempfile::tempdir().unwrap();
    let api = start_in(dir.path()).await;
    api.patch(ROLE, json!({"rules": [{"verbs": ["get"], "nonResourceURLs": ["/api"]}]})).await;
    api.server.close().await;

    let api = start_in(dir.path()).await;
    for path in ["/api", "/version"] {
        assert_eq!(api.request("GET", path).token("").send().await.code, 200, "{path}");
    }
}
