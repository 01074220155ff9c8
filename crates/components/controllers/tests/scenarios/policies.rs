//! Tests of disruption budgets, quotas, aggregated roles and the pod garbage collector.

use std::time::Duration;

use coracle_apiserver::Identity;
use coracle_controllers::Config;
use coracle_scenario::{PODS, RestResponse, TestCluster, eventually, name, names, pod};
use futures::future::join_all;
use serde_json::{Value, json};

use crate::fixtures::{DEPLOYMENTS, start_api_server, start_cluster, start_controllers, workload};

const BUDGETS: &str = "/apis/policy/v1/namespaces/default/poddisruptionbudgets";
const QUOTAS: &str = "/api/v1/namespaces/default/resourcequotas";

async fn evict(cluster: &TestCluster, pod: &str, query: &str) -> RestResponse {
    let eviction = json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pod}});
    cluster.request("POST", &format!("{PODS}/{pod}/eviction{query}")).json(&eviction).send().await
}

/// Creates a budget that selects every pod of the namespace.
async fn add_budget(cluster: &TestCluster, name: &str, mut spec: Value) {
    spec["selector"] = json!({});
    cluster.create(BUDGETS, json!({"metadata": {"name": name}, "spec": spec})).await;
}

async fn until_allowed(cluster: &TestCluster, disruptions: i32) -> Value {
    cluster.wait_for_object(BUDGETS, "b", |budget| budget["status"]["disruptionsAllowed"] == disruptions).await
}

/// Advances the clock repeatedly, because the controller may set its timer only after an advance.
async fn pass_time_until(cluster: &TestCluster, path: &str, holds: impl Fn(&Value) -> bool) {
    eventually(path, async || {
        cluster.clock.advance(Duration::from_secs(20));
        holds(&cluster.get(path).await).then_some(())
    })
    .await;
}

fn count(answers: &[RestResponse], code: u16) -> usize {
    answers.iter().filter(|answer| answer.code == code).count()
}

#[tokio::test(flavor = "multi_thread")]
async fn a_burst_of_evictions_takes_exactly_what_the_budget_allows() {
    let cluster = start_cluster().await;
    cluster.create(DEPLOYMENTS, workload("web", json!({"replicas": 10}))).await;
    let pods = cluster.start_pods(10).await;
    add_budget(&cluster, "b", json!({"maxUnavailable": "25%"})).await;
    assert_eq!(until_allowed(&cluster, 3).await["status"]["expectedPods"], 10);

    assert_eq!(count(&join_all(pods.iter().map(|pod| evict(&cluster, pod, "?dryRun=All"))).await, 201), 10);
    let answers = join_all(pods.iter().map(|pod| evict(&cluster, pod, ""))).await;
    assert_eq!([count(&answers, 201), count(&answers, 429)], [3, 7]);

    cluster.start_pods(3).await;
    assert!(until_allowed(&cluster, 3).await["status"]["disruptedPods"].is_null());
}

#[tokio::test]
async fn two_budgets_refuse_a_running_pod_but_not_a_pending_one() {
    let cluster = start_cluster().await;
    for name in ["a", "b"] {
        cluster.create(PODS, pod(name, json!({}))).await;
        add_budget(&cluster, name, json!({"minAvailable": 0})).await;
    }
    cluster.set_pod_phase("a", "Running").await;
    assert_eq!([evict(&cluster, "a", "").await.code, evict(&cluster, "b", "").await.code], [500, 201]);
}

#[tokio::test]
async fn a_disruption_that_never_happens_is_given_back() {
    let cluster = start_cluster().await;
    cluster.create(PODS, pod("p", json!({}))).await;
    let conditions = ["Ready", "DisruptionTarget"]
        .map(|kind| json!({"type": kind, "status": "True", "lastTransitionTime": cluster.clock.now()}));
    cluster.patch(&format!("{PODS}/p/status"), json!({"status": {"conditions": conditions}})).await;
    add_budget(&cluster, "b", json!({"minAvailable": 0})).await;
    until_allowed(&cluster, 1).await;
    let announced = json!({"status": {"disruptedPods": {"p": cluster.clock.now()}}});
    cluster.patch("/apis/policy/v1/namespaces/default/poddisruptionbudgets/b/status", announced).await;
    until_allowed(&cluster, 0).await;

    cluster.clock.advance(Duration::from_secs(121));
    until_allowed(&cluster, 1).await;
    let is_withdrawn = |each: &Value| each["type"] == "DisruptionTarget" && each["status"] == "False";
    cluster
        .wait_for_object(PODS, "p", |pod| pod["status"]["conditions"].as_array().unwrap().iter().any(is_withdrawn))
        .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_burst_of_creates_fills_a_quota_exactly_and_finished_pods_give_it_back() {
    let cluster = start_cluster().await;
    cluster.create(QUOTAS, json!({"metadata": {"name": "q"}, "spec": {"hard": {"requests.cpu": "2"}}})).await;
    let until_used = async |cpu: &str| {
        cluster.wait_for_object(QUOTAS, "q", |quota| quota["status"]["used"]["requests.cpu"] == cpu).await
    };
    until_used("0").await;
    let containers = json!([{"name": "app", "image": "app", "resources": {"requests": {"cpu": "100m"}}}]);
    let create = |number: usize| {
        cluster.request("POST", PODS).json(&pod(&format!("p{number}"), json!({"containers": containers}))).send()
    };
    let answers = join_all((0..50).map(create)).await;
    assert_eq!([count(&answers, 201), count(&answers, 403)], [20, 30]);

    until_used("2").await;
    let first = cluster.wait_for_pending_pod().await;
    cluster.set_pod_phase(&first, "Succeeded").await;
    until_used("1900m").await;
    let taken = first.trim_start_matches('p').parse().unwrap();
    // The refused create is charged, as in Kubernetes, until the controller has counted again.
    assert_eq!(create(taken).await.code, 409);
    until_used("1900m").await;
    assert_eq!([create(50).await.code, create(51).await.code], [201, 403]);
}

#[tokio::test]
async fn a_quota_counts_a_kind_that_is_defined_after_it() {
    const WIDGETS: &str = "/apis/example.com/v1/namespaces/default/widgets";
    const COUNT: &str = "count/widgets.example.com";
    let cluster = start_cluster().await;
    cluster
        .create(QUOTAS, json!({"metadata": {"name": "q"}, "spec": {"hard": {COUNT: "1", "count/nodes": "1"}}}))
        .await;
    cluster.wait_for_object(QUOTAS, "q", |quota| quota["status"] == json!({"hard": quota["spec"]["hard"]})).await;
    let version =
        json!({"name": "v1", "served": true, "storage": true, "schema": {"openAPIV3Schema": {"type": "object"}}});
    let names = json!({"plural": "widgets", "kind": "Widget"});
    let spec = json!({"group": "example.com", "scope": "Namespaced", "names": names, "versions": [version]});
    let definition = json!({"metadata": {"name": "widgets.example.com"}, "spec": spec});
    cluster.create("/apis/apiextensions.k8s.io/v1/customresourcedefinitions", definition).await;
    cluster.wait_for_object(QUOTAS, "q", |quota| quota["status"]["used"][COUNT] == "0").await;

    let widget = json!({"apiVersion": "example.com/v1", "kind": "Widget", "metadata": {"generateName": "w-"}});
    let first = cluster.create(WIDGETS, widget.clone()).await;
    let refusal = cluster.request("POST", WIDGETS).json(&widget).send().await;
    assert!(refusal.message().contains("exceeded quota: q"), "{}", refusal.body);
    cluster.delete(&format!("{WIDGETS}/{}", name(&first))).await;
    cluster.wait_for_object(QUOTAS, "q", |quota| quota["status"]["used"][COUNT] == "0").await;
}

#[tokio::test]
async fn an_aggregated_role_gains_and_loses_the_rules_of_its_parts() {
    const ROLES: &str = "/apis/rbac.authorization.k8s.io/v1/clusterroles";
    let cluster = start_cluster().await;
    let view = format!("{ROLES}/view");
    let rule = json!({"apiGroups": ["example.com"], "resources": ["widgets"], "verbs": ["get"]});
    let labels = json!({"rbac.authorization.k8s.io/aggregate-to-view": "true"});
    cluster.create(ROLES, json!({"metadata": {"name": "part", "labels": labels}, "rules": [rule]})).await;
    let has_rule = |role: &Value| role["rules"].as_array().is_some_and(|rules| rules.contains(&rule));
    cluster.wait_for(&format!("{ROLES}/admin"), has_rule).await;
    cluster.delete(&format!("{ROLES}/part")).await;
    cluster.wait_for(&view, |role| !has_rule(role)).await;
}

#[tokio::test]
async fn pods_that_no_node_will_finish_or_remove_are_collected() {
    let cluster = start_api_server().await;
    let config = Config { terminated_pod_gc_threshold: 1, ..Config::default() };
    start_controllers(&cluster, cluster.transport(Identity::Controllers), config).await;
    let mut held = pod("held", json!({}));
    held["metadata"]["finalizers"] = json!(["example.com/keep"]);
    cluster.create(PODS, held).await;
    cluster.delete(&format!("{PODS}/held")).await;
    cluster.wait_for_object(PODS, "held", |pod| pod["status"]["phase"] == "Failed").await;

    for name in ["a", "b", "c"] {
        cluster.create(PODS, pod(name, json!({}))).await;
        cluster.set_pod_phase(name, "Succeeded").await;
    }
    pass_time_until(&cluster, PODS, |pods| names(pods) == ["c", "held"]).await;
}
