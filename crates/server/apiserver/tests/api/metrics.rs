//! The server's Prometheus metrics.

use coracle_api::ObjectKey;
use coracle_apiserver::Identity;
use coracle_objects::{Pod, Resource};
use coracle_scenario::{PODS, TestCluster, pod};
use serde_json::json;

async fn scrape(api: &TestCluster) -> String {
    api.get("/metrics").await.as_str().unwrap().to_owned()
}

/// Returns the sum of a metric's samples that have all of these labels.
async fn total(api: &TestCluster, name: &str, labels: &[(&str, &str)]) -> f64 {
    let text = scrape(api).await;
    let samples = text.lines().filter(|line| line.split(['{', ' ']).next() == Some(name));
    let samples = samples.filter(|line| labels.iter().all(|(key, value)| line.contains(&format!("{key}={value:?}"))));
    samples.map(|line| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap()).sum()
}

#[tokio::test]
async fn rest_and_grpc_requests_are_counted_by_their_own_server() {
    let api = TestCluster::start().await;
    let other_cluster = TestCluster::start().await;
    let changes = total(&api, "coracle_store_commit_batch_size_sum", &[]).await;
    api.create(PODS, pod("a", json!({}))).await;
    api.get(&format!("{PODS}/missing")).await;
    api.context(Identity::Admin).client.get(&Pod::RESOURCE, &ObjectKey::new("default", "missing")).await.unwrap_err();
    api.request("GET", PODS).token("").send().await;
    for (verb, code, count) in [("POST", "201", 1.0), ("GET", "404", 2.0), ("LIST", "403", 1.0)] {
        let labels = [("resource", "pods"), ("verb", verb), ("code", code)];
        assert_eq!(total(&api, "apiserver_request_total", &labels).await, count, "{verb}");
        assert_eq!(total(&api, "apiserver_request_duration_seconds_count", &labels[..2]).await, count, "{verb}");
    }
    assert_eq!(total(&api, "coracle_store_commit_batch_size_sum", &[]).await, changes + 1.0);
    assert!(!scrape(&other_cluster).await.contains("pods"));
}

#[tokio::test]
async fn a_watch_counts_for_as_long_as_it_is_open() {
    let api = TestCluster::start().await;
    let open = async || total(&api, "apiserver_longrunning_requests", &[("resource", "pods")]).await;
    let watch = api.request("GET", &format!("{PODS}?watch=1")).watch().await;
    assert_eq!(open().await, 1.0);
    drop(watch);
    assert_eq!(open().await, 0.0);
}

#[tokio::test]
async fn metrics_need_credentials_and_contain_no_client_input() {
    let api = TestCluster::start().await;
    assert_eq!(api.request("GET", "/metrics").token("").send().await.code, 403);
    for path in ["/typed", "/api/v1/typed", "/apis/typed/v1/pods", "/api/v1/namespaces/typed/pods/typed/typed"] {
        assert_eq!(api.request("GET", path).send().await.code, 404);
    }
    assert!(!scrape(&api).await.contains("typed"));
    assert_eq!(total(&api, "apiserver_request_total", &[("code", "404")]).await, 4.0);
}
