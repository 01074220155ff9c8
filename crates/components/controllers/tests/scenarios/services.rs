//! Tests of Endpoints, EndpointSlices and load balancer addresses.

use coracle_apiserver::Identity;
use coracle_controllers::Config;
use coracle_scenario::{EVENTS, NODES, PODS, TestCluster, pod};
use futures::future::join_all;
use serde_json::{Value, json};

use crate::fixtures::{restart_controllers, start_api_server, start_cluster, start_controllers};

const SERVICES: &str = "/api/v1/namespaces/default/services";
const ENDPOINTS: &str = "/api/v1/namespaces/default/endpoints";
const SLICES: &str = "/apis/discovery.k8s.io/v1/namespaces/default/endpointslices";

fn service(name: &str, mut spec: Value) -> Value {
    spec["ports"] = json!([{"port": 80}]);
    json!({"metadata": {"name": name}, "spec": spec})
}

async fn add_backend(cluster: &TestCluster, number: u8) {
    let mut backend = pod(&format!("p{number}"), json!({"nodeName": "n"}));
    backend["metadata"]["labels"] = json!({"app": "web"});
    cluster.create(PODS, backend).await;
    let status = json!({"podIP": format!("192.0.2.{number}"), "conditions": [{"type": "Ready", "status": "True"}]});
    cluster.patch(&format!("{PODS}/p{number}/status"), json!({"status": status})).await;
}

async fn until_slices(cluster: &TestCluster, test: impl Fn(&[&Value]) -> bool) -> Vec<Value> {
    let is_ours = |slice: &Value| slice["metadata"]["labels"]["kubernetes.io/service-name"] == "web";
    let passes = |all: &[Value]| test(&all.iter().filter(|slice| is_ours(slice)).collect::<Vec<_>>());
    cluster.wait_for_list(SLICES, passes).await.into_iter().filter(is_ours).collect()
}

fn sizes(slices: &[&Value]) -> Vec<usize> {
    let mut sizes: Vec<_> = slices.iter().map(|slice| slice["endpoints"].as_array().map_or(0, Vec::len)).collect();
    sizes.sort_unstable();
    sizes
}

#[tokio::test]
async fn a_service_follows_its_pod_and_the_zone_of_its_node() {
    let cluster = start_cluster().await;
    cluster.create(SERVICES, service("web", json!({"selector": {"app": "web"}}))).await;
    until_slices(&cluster, |slices| sizes(slices) == [0]).await;
    add_backend(&cluster, 1).await;
    cluster
        .wait_for_object(ENDPOINTS, "web", |endpoints| endpoints["subsets"][0]["addresses"][0]["ip"] == "192.0.2.1")
        .await;

    let node = json!({"metadata": {"name": "n", "labels": {"topology.kubernetes.io/zone": "east"}}});
    cluster.create(NODES, node).await;
    until_slices(&cluster, |slices| slices[0]["endpoints"][0]["zone"] == "east").await;

    cluster.delete(&format!("{PODS}/p1")).await;
    let draining = json!({"ready": false, "serving": true, "terminating": true});
    until_slices(&cluster, |slices| slices[0]["endpoints"][0]["conditions"] == draining).await;
    cluster.wait_for_object(ENDPOINTS, "web", |endpoints| endpoints["subsets"].is_null()).await;

    cluster.delete(&format!("{SERVICES}/web")).await;
    cluster.wait_for_deletion(ENDPOINTS, "web").await;
    until_slices(&cluster, |slices| slices.is_empty()).await;
}

#[tokio::test]
async fn a_slice_holds_a_hundred_and_a_change_touches_only_its_own() {
    let cluster = start_cluster().await;
    cluster.create(NODES, json!({"metadata": {"name": "n"}})).await;
    join_all((1..=102).map(|number| add_backend(&cluster, number))).await;
    restart_controllers(&cluster).await;
    cluster.create(SERVICES, service("web", json!({"selector": {"app": "web"}}))).await;
    let before = until_slices(&cluster, |slices| sizes(slices) == [2, 100]).await;

    restart_controllers(&cluster).await;
    add_backend(&cluster, 103).await;
    let after = until_slices(&cluster, |slices| sizes(slices) == [3, 100]).await;
    assert_eq!(after.iter().filter(|slice| before.contains(slice)).count(), 1);
}

#[tokio::test]
async fn hand_made_endpoints_are_mirrored_until_the_service_has_a_selector() {
    let cluster = start_cluster().await;
    let subsets = json!([{"addresses": [{"ip": "192.0.2.1"}], "ports": [{"port": 5432}]}]);
    cluster.create(ENDPOINTS, json!({"metadata": {"name": "web"}, "subsets": subsets})).await;
    cluster.create(SERVICES, service("web", json!({}))).await;
    let mirrored = until_slices(&cluster, |slices| sizes(slices) == [1]).await;
    assert_eq!(mirrored[0]["ports"][0]["port"], 5432);

    cluster.patch(&format!("{SERVICES}/web"), json!({"spec": {"selector": {"app": "web"}}})).await;
    until_slices(&cluster, |slices| sizes(slices) == [0]).await;
}

#[tokio::test]
async fn load_balancer_addresses_are_unique_across_restarts_and_passed_on_when_freed() {
    let cluster = start_api_server().await;
    let config = Config { load_balancer_range: "198.51.100.0/30".parse().unwrap(), ..Config::default() };
    start_controllers(&cluster, cluster.transport(Identity::Controllers), config).await;
    let address = |service: &Value| service["status"]["loadBalancer"]["ingress"][0]["ip"].clone();
    let balanced = |name| service(name, json!({"type": "LoadBalancer"}));
    cluster.create(SERVICES, service("theirs", json!({"type": "LoadBalancer", "loadBalancerClass": "a.io/b"}))).await;
    for (name, expected) in [("a", "198.51.100.1"), ("b", "198.51.100.2")] {
        cluster.create(SERVICES, balanced(name)).await;
        cluster.wait_for_object(SERVICES, name, |service| address(service) == expected).await;
    }
    cluster.create(SERVICES, balanced("c")).await;
    let is_complaint = |event: &Value| event["reason"] == "SyncLoadBalancerFailed";
    cluster.wait_for_list(EVENTS, |events| events.iter().any(is_complaint)).await;
    cluster.patch(&format!("{SERVICES}/a"), json!({"spec": {"type": "ClusterIP"}})).await;
    cluster.wait_for_object(SERVICES, "c", |service| address(service) == "198.51.100.1").await;

    restart_controllers(&cluster).await;
    cluster.create(SERVICES, balanced("d")).await;
    cluster.wait_for_object(SERVICES, "d", |service| address(service).is_string()).await;
    for (name, expected) in [("a", Value::Null), ("b", json!("198.51.100.2")), ("theirs", Value::Null)] {
        assert_eq!(address(&cluster.wait_for_object(SERVICES, name, |_| true).await), expected);
    }
}
