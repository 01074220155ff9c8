//! Behaviour that is specific to individual built-in kinds.

use base64::prelude::{BASE64_STANDARD, Engine};
use coracle_apiserver::Identity;
use coracle_scenario::{TestCluster, names};
use serde_json::json;

#[tokio::test]
async fn admin_access_to_devices_needs_a_label_on_the_namespace() {
    let api = TestCluster::start().await;
    let claims = "/apis/resource.k8s.io/v1/namespaces/default/resourceclaims";
    let request = json!({"name": "gpu", "exactly": {"deviceClassName": "gpus", "adminAccess": true}});
    let claim = json!({"metadata": {"name": "c"}, "spec": {"devices": {"requests": [request]}}});
    assert_eq!(api.request("POST", claims).json(&claim).send().await.code, 422);

    let label = json!({"metadata": {"labels": {"resource.kubernetes.io/admin-access": "true"}}});
    api.patch("/api/v1/namespaces/default", label).await;
    assert_eq!(api.request("POST", claims).json(&claim).send().await.code, 201);
}

#[tokio::test]
async fn an_autoscaler_is_one_object_in_two_versions() {
    let api = TestCluster::start().await;
    let scalers = |version| format!("/apis/autoscaling/{version}/namespaces/default/horizontalpodautoscalers");
    let target = json!({"apiVersion": "apps/v1", "kind": "Deployment", "name": "d"});
    let spec = json!({"maxReplicas": 3, "scaleTargetRef": target, "targetCPUUtilizationPercentage": 60});
    api.create(&scalers("v1"), json!({"metadata": {"name": "h"}, "spec": spec})).await;
    let actual = api.patch(&format!("{}/h", scalers("v2")), json!({"spec": {"maxReplicas": 5}})).await;
    assert_eq!(actual["spec"]["metrics"][0]["resource"]["target"]["averageUtilization"], 60);
    assert_eq!(api.get(&scalers("v1")).await["items"][0]["spec"]["maxReplicas"], 5);
}

#[tokio::test]
async fn a_signing_request_records_the_authenticated_user() {
    let key = rcgen::KeyPair::generate().unwrap();
    let pem = rcgen::CertificateParams::default().serialize_request(&key).unwrap().pem().unwrap();
    let mut spec = json!({"request": BASE64_STANDARD.encode(pem), "signerName": "a.io/b", "usages": ["client auth"]});
    spec["username"] = json!("someone else");
    spec["uid"] = json!("7");
    let api = TestCluster::start().await;
    let requests = "/apis/certificates.k8s.io/v1/certificatesigningrequests";
    let created = api.create(requests, json!({"metadata": {"name": "r"}, "spec": spec})).await;
    assert_eq!((&created["spec"]["username"], created["spec"].get("uid")), (&json!("admin"), None));
}

#[tokio::test]
async fn a_component_is_healthy_once_it_has_called() {
    let api = TestCluster::start().await;
    let health = async |name: &str| {
        api.get(&format!("/api/v1/componentstatuses/{name}")).await["conditions"][0]["status"].clone()
    };
    assert_eq!(
        [health("etcd-0").await, health("scheduler").await, health("absent").await],
        [json!("True"), json!("False"), json!(null)]
    );

    api.request("GET", "/api/v1/nodes").token(&api.server.kubeconfig(Identity::Scheduler).token).send().await;
    assert_eq!([health("scheduler").await, health("controller-manager").await], ["True", "False"]);

    let listed = api.request("GET", "/api/v1/componentstatuses?fieldSelector=metadata.name!=scheduler").send().await;
    assert_eq!(listed.warnings().len(), 1);
    assert_eq!(names(&listed.body), ["controller-manager", "etcd-0"]);
    assert_eq!(api.request("GET", "/api/v1/componentstatuses?watch=true").send().await.code, 405);

    let as_table = "application/json;as=Table;v=v1;g=meta.k8s.io";
    let table = api.request("GET", "/api/v1/componentstatuses/scheduler").header("accept", as_table).send().await;
    assert_eq!(table.success()["rows"][0]["cells"], json!(["scheduler", "Healthy", "ok", ""]));
}

#[tokio::test]
async fn a_limit_range_without_a_name_gets_one() {
    let api = TestCluster::start().await;
    let ranges = "/api/v1/namespaces/default/limitranges";
    let created = api.create(ranges, json!({})).await;
    assert_eq!(api.get(&format!("{ranges}/{}", created["metadata"]["name"].as_str().unwrap())).await, created);
}

#[tokio::test]
async fn a_cluster_ip_is_taken_however_it_is_spelled() {
    let api = TestCluster::start().await;
    let services = "/api/v1/namespaces/default/services";
    let service = |name, ip| json!({"metadata": {"name": name}, "spec": {"clusterIP": ip, "ports": [{"port": 80}]}});
    api.create(services, service("padded", "10.96.0.077")).await;
    let refused = api.request("POST", services).json(&service("plain", "10.96.0.77")).send().await;
    assert!(refused.message().contains("already allocated"), "{}", refused.body);
}
