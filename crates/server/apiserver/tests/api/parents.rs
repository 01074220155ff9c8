//! Objects do not outlive their namespace or their definition.

use coracle_scenario::{CONFIG_MAPS, RestResponse, TestCluster};
use serde_json::{Value, json};

use crate::webhook_server::{WebhookServer, allow, register, rules};

const NAMESPACES: &str = "/api/v1/namespaces";
const DEFINITIONS: &str = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions";

/// Applies an object while a webhook blocks the request until `meanwhile` has finished.
async fn apply_during(
    api: &TestCluster,
    kind: &str,
    path: &str,
    object: Value,
    meanwhile: impl Future,
) -> RestResponse {
    let server = WebhookServer::start(allow).await;
    let rules = json!([rules("", "configmaps")[0], rules("example.com", "boats")[0]]);
    register(api, kind, &[server.hook("meet", json!({"rules": rules}))]).await;
    let call = api.request("PATCH", &format!("{path}?fieldManager=test"));
    let blocked = tokio::spawn(call.body("application/apply-patch+yaml", object.to_string()).send());
    while server.connections() == 0 {
        tokio::task::yield_now().await;
    }
    meanwhile.await;
    api.create(CONFIG_MAPS, json!({"metadata": {"generateName": "second-caller-"}})).await;
    blocked.await.unwrap()
}

#[tokio::test]
async fn a_create_that_outlasts_its_namespace_is_refused_even_if_the_name_is_used_again() {
    for (kind, is_recreated) in [("validating", false), ("validating", true), ("mutating", true)] {
        let api = TestCluster::start().await;
        let namespace = json!({"metadata": {"name": "going"}});
        api.create(NAMESPACES, namespace.clone()).await;
        let meanwhile = async {
            api.delete(&format!("{NAMESPACES}/going")).await;
            if is_recreated {
                let mut terminating = api.get(&format!("{NAMESPACES}/going")).await;
                terminating["spec"] = json!({});
                api.request("PUT", &format!("{NAMESPACES}/going/finalize")).json(&terminating).send().await.success();
                api.create(NAMESPACES, namespace).await;
            }
        };
        let path = format!("{NAMESPACES}/going/configmaps/late");
        let late = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "late"}});
        let response = apply_during(&api, kind, &path, late, meanwhile).await;
        assert_eq!(
            (response.code, &response.body["details"]["causes"][0]["reason"]),
            (403, &json!("NamespaceTerminating"))
        );
        assert!(api.get(&path).await.is_null());
    }
}

#[tokio::test]
async fn a_create_that_outlasts_its_definition_is_refused_even_if_that_is_made_again() {
    let api = TestCluster::start().await;
    let version =
        json!({"name": "v1", "served": true, "storage": true, "schema": {"openAPIV3Schema": {"type": "object"}}});
    let spec = json!({"group": "example.com", "scope": "Cluster", "names": {"plural": "boats", "kind": "Boat"}, "versions": [version]});
    let definition = format!("{DEFINITIONS}/boats.example.com");
    let define = async || {
        api.create(DEFINITIONS, json!({"metadata": {"name": "boats.example.com"}, "spec": spec})).await;
        api.wait_for(&definition, |crd| coracle_scenario::condition(crd, "Established")["status"] == "True").await;
    };
    define().await;
    let meanwhile = async {
        api.delete(&definition).await;
        api.wait_for(&definition, Value::is_null).await;
        define().await;
    };
    let path = "/apis/example.com/v1/boats/late";
    let late = json!({"apiVersion": "example.com/v1", "kind": "Boat", "metadata": {"name": "late"}});
    assert_eq!(apply_during(&api, "validating", path, late, meanwhile).await.code, 403);
    assert!(api.get(path).await.is_null());
}
