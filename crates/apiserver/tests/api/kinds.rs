use base64::prelude::{BASE64_STANDARD, Engine};
use coracle_scenario::Scenario;
use serde_json::json;

#[tokio::test]
async fn admin_access_to_devices_needs_a_label_on_the_namespace() {
    let (api, claims) = (Scenario::start().await, "/apis/resource.k8s.io/v1/namespaces/default/resourceclaims");
    let request = json!({"name": "gpu", "exactly": {"deviceClassName": "gpus", "adminAccess": true}});
    let claim = json!({"metadata": {"name": "c"}, "spec": {"devices": {"requests": [request]}}});
    assert_eq!(api.call("POST", claims).json(&claim).send().await.code, 422);

    let label = json!({"metadata": {"labels": {"resource.kubernetes.io/admin-access": "true"}}});
    api.patch("/api/v1/namespaces/default", label).await;
    assert_eq!(api.call("POST", claims).json(&claim).send().await.code, 201);
}

#[tokio::test]
async fn an_autoscaler_is_one_object_in_two_versions() {
    let api = Scenario::start().await;
    let scalers = |version| format!("/apis/autoscaling/{version}/namespaces/default/horizontalpodautoscalers");
    let target = json!({"apiVersion": "apps/v1", "kind": "Deployment", "name": "d"});
    let spec = json!({"maxReplicas": 3, "scaleTargetRef": target, "targetCPUUtilizationPercentage": 60});
    api.create(&scalers("v1"), json!({"metadata": {"name": "h"}, "spec": spec})).await;
    let seen = api.patch(&format!("{}/h", scalers("v2")), json!({"spec": {"maxReplicas": 5}})).await;
    assert_eq!(seen["spec"]["metrics"][0]["resource"]["target"]["averageUtilization"], 60);
    assert_eq!(api.get(&scalers("v1")).await["items"][0]["spec"]["maxReplicas"], 5);
}

#[tokio::test]
async fn a_signing_request_names_its_true_caller() {
    let key = rcgen::KeyPair::generate().unwrap();
    let pem = rcgen::CertificateParams::default().serialize_request(&key).unwrap().pem().unwrap();
    let mut spec = json!({"request": BASE64_STANDARD.encode(pem), "signerName": "a.io/b", "usages": ["client auth"]});
    (spec["username"], spec["uid"]) = (json!("someone else"), json!("7"));
    let (api, requests) = (Scenario::start().await, "/apis/certificates.k8s.io/v1/certificatesigningrequests");
    let made = api.create(requests, json!({"metadata": {"name": "r"}, "spec": spec})).await;
    assert_eq!((&made["spec"]["username"], made["spec"].get("uid")), (&json!("admin"), None));
}
