//! Authorization and admission of node streams, logs, exec and port-forward.

use coracle_api::{ObjectKey, ResourceId};
use coracle_apiserver::Identity;
use coracle_client::{Client, Transport};
use coracle_proto::v1::NodeFrame;
use coracle_scenario::{PODS, TestCluster, pod};
use coracle_tunnel::Content;
use futures::StreamExt;
use serde_json::json;
use tower::ServiceExt;

use crate::webhook_server::CONFIGURATIONS;

const RBAC: &str = "/apis/rbac.authorization.k8s.io/v1/namespaces/default";

fn client_as(api: &TestCluster, user: &'static str, group: &'static str) -> Client {
    let router = api.server.router().map_request(move |mut request: http::Request<tonic::body::Body>| {
        request.headers_mut().insert("impersonate-user", user.parse().unwrap());
        request.headers_mut().insert("impersonate-group", group.parse().unwrap());
        request
    });
    Client::new(Transport::direct(router, &api.server.kubeconfig(Identity::Admin).token).unwrap(), "test")
}

#[tokio::test]
async fn only_the_node_itself_and_the_agents_role_may_serve_its_stream() {
    let api = TestCluster::start().await;
    for (user, group, code) in [
        ("system:node:a", "system:nodes", None),
        ("system:coracle:agent", "any", None),
        ("system:node:b", "system:nodes", Some(403)),
        ("system:node:a", "any", Some(403)),
        ("system:coracle:scheduler", "any", Some(403)),
    ] {
        let first = NodeFrame { session: 0, content: Some(Content::Node("a".to_owned())) };
        let served = client_as(&api, user, group).serve_node(futures::stream::iter([first]).boxed()).await;
        assert_eq!(served.err().map(|error| error.code), code, "{user} in {group}");
    }
}

#[tokio::test]
async fn a_stream_needs_the_verb_of_its_method_and_never_returns_the_pod() {
    let api = TestCluster::start().await;
    api.create(PODS, pod("p", json!({}))).await;
    let rule = json!({"verbs": ["get"], "apiGroups": [""], "resources": ["pods/log", "pods/exec", "pods/portforward"]});
    api.create(&format!("{RBAC}/roles"), json!({"metadata": {"name": "r"}, "rules": [rule]})).await;
    let role = json!({"kind": "Role", "name": "r"});
    let subject = json!({"kind": "User", "name": "reader"});
    let binding = json!({"metadata": {"name": "r"}, "roleRef": role, "subjects": [subject]});
    api.create(&format!("{RBAC}/rolebindings"), binding).await;
    // An authorized exec or port-forward fails with 400, because these requests do not ask for an upgrade.
    for (user, method, route, code) in [
        ("reader", "GET", "log", 204),
        ("other", "GET", "log", 403),
        ("reader", "GET", "exec", 400),
        ("reader", "GET", "portforward", 400),
        ("other", "GET", "exec", 403),
        ("reader", "POST", "exec", 403),
        ("reader", "POST", "portforward", 403),
    ] {
        let response = api.request(method, &format!("{PODS}/p/{route}")).header("impersonate-user", user).send().await;
        assert_eq!(response.code, code, "{user} {method} {route}");
    }
    let pods = ResourceId::of("", "v1", "pods");
    let key = ObjectKey::new("default", "p");
    assert_eq!(client_as(&api, "reader", "any").get_subresource(&pods, &key, "log").await.unwrap_err().code, 400);
}

#[tokio::test]
async fn a_policy_validates_exec_as_a_connect_operation() {
    let api = TestCluster::start().await;
    api.create(PODS, pod("p", json!({}))).await;
    let rule = json!({"operations": ["CONNECT"], "apiGroups": [""], "apiVersions": ["v1"], "resources": ["pods/exec"]});
    let check = json!({"expression": "object.command[0] != 'sh'", "message": "no shells"});
    for (plural, spec) in [
        ("policies", json!({"matchConstraints": {"resourceRules": [rule]}, "validations": [check]})),
        ("policybindings", json!({"policyName": "p", "validationActions": ["Deny"]})),
    ] {
        let path = format!("{CONFIGURATIONS}/validatingadmission{plural}");
        api.create(&path, json!({"metadata": {"name": "p"}, "spec": spec})).await;
    }
    for (command, expected_message) in [("sh", "no shells"), ("ls", "Upgrade request required")] {
        let response = api.request("POST", &format!("{PODS}/p/exec?stdout=true&command={command}")).send().await;
        assert!(response.message().ends_with(expected_message), "{}", response.body);
    }
}
