//! Autoscalers and the resource metrics API, on scripted usage and the cluster's clock.

use coracle_scenario::{PODS, RestClient, condition, name};
use serde_json::{Value, json};

use crate::fixtures::{advance, start_with_nodes};

const DEPLOYMENTS: &str = "/apis/apps/v1/namespaces/default/deployments";
const AUTOSCALERS: &str = "/apis/autoscaling/v2/namespaces/default/horizontalpodautoscalers";
const API_SERVICES: &str = "/apis/apiregistration.k8s.io/v1/apiservices";
const METRICS: &str = "/apis/metrics.k8s.io/v1beta1";
const CPU: &str = "sim.coracle.dev/cpu";

async fn replicas(api: &RestClient) -> Value {
    api.get(&format!("{DEPLOYMENTS}/web")).await["spec"]["replicas"].take()
}

#[tokio::test]
async fn an_autoscaler_scales_up_each_period_and_down_after_the_window() {
    let (cluster, api) = start_with_nodes(2).await;
    let labels = json!({"app": "web"});
    let container = json!({"name": "app", "image": "web", "resources": {"requests": {"cpu": "100m"}}});
    let template =
        json!({"metadata": {"labels": labels, "annotations": {CPU: "300m"}}, "spec": {"containers": [container]}});
    let spec = json!({"selector": {"matchLabels": labels}, "template": template});
    api.create(DEPLOYMENTS, json!({"metadata": {"name": "web"}, "spec": spec})).await;
    let target = json!({"apiVersion": "apps/v1", "kind": "Deployment", "name": "web"});
    let spec = json!({"scaleTargetRef": target, "maxReplicas": 6});
    api.create(AUTOSCALERS, json!({"metadata": {"name": "web"}, "spec": spec})).await;
    advance(&cluster, 16).await;
    assert_eq!(replicas(&api).await, 4);

    // The advance pauses for the autoscaler only until it has come to rest.
    advance(&cluster, 365 * 86_400).await;
    let autoscaler = api.get(&format!("{AUTOSCALERS}/web")).await;
    assert_eq!(autoscaler["status"]["currentMetrics"][0]["resource"]["current"]["averageUtilization"], 300);
    assert_eq!(condition(&autoscaler, "ScalingLimited")["reason"], "TooManyReplicas");
    assert_eq!(replicas(&api).await, 6);

    for pod in api.list(PODS).await {
        api.patch(&format!("{PODS}/{}", name(&pod)), json!({"metadata": {"annotations": {CPU: "1m"}}})).await;
    }
    advance(&cluster, 240).await;
    let autoscaler = api.get(&format!("{AUTOSCALERS}/web")).await;
    assert_eq!(condition(&autoscaler, "AbleToScale")["reason"], "ScaleDownStabilized");
    assert_eq!(replicas(&api).await, 6);
    advance(&cluster, 90).await;
    assert_eq!(replicas(&api).await, 1);
}

#[tokio::test]
async fn metrics_need_a_node_and_give_way_to_an_api_service() {
    let (cluster, api) = start_with_nodes(0).await;
    let code = async || api.request("GET", &format!("{METRICS}/nodes")).send().await.code;
    assert_eq!(code().await, 404);
    cluster.add_node(coracle::NewNode::named("added")).await.unwrap();
    assert_eq!(name(&api.list(&format!("{METRICS}/nodes")).await[0]), "added");

    let service = json!({"namespace": "default", "name": "metrics"});
    let spec = json!({
        "group": "metrics.k8s.io", "version": "v1beta1", "groupPriorityMinimum": 100, "versionPriority": 100,
        "service": service, "insecureSkipTLSVerify": true,
    });
    api.create(API_SERVICES, json!({"metadata": {"name": "v1beta1.metrics.k8s.io"}, "spec": spec})).await;
    assert_eq!(code().await, 503);

    // Once the Service has a simulated pod, as after `helm install metrics-server`, Coracle answers for it.
    let spec = json!({"selector": {"app": "metrics"}, "ports": [{"port": 443}]});
    api.create("/api/v1/namespaces/default/services", json!({"metadata": {"name": "metrics"}, "spec": spec})).await;
    api.create_pod("metrics", json!({})).await;
    api.wait_for_object(API_SERVICES, "v1beta1.metrics.k8s.io", |it| condition(it, "Available")["status"] == "True")
        .await;
    assert_eq!(code().await, 200);
}
