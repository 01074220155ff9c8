//! The Node authorizer and the NodeRestriction admission plugin.

use coracle_apiserver::Identity;
use coracle_scenario::{NODES, PODS, RestRequest, RestResponse, TestCluster, names, pod};
use serde_json::{Value, json};

use crate::joining::{SYSTEM_SECRETS, join};

const DEFAULT: &str = "/api/v1/namespaces/default";
const LEASES: &str = "/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases";

/// A cluster with the nodes `own` and `other`, and the token of `own`. Each node has a pod that uses a Secret, a
/// ConfigMap and a service account, all named after the node.
struct TwoNodes {
    api: TestCluster,
    token: String,
}

impl TwoNodes {
    async fn start() -> Self {
        let api = TestCluster::start_with(|_| {}).await;
        let token = join(&api, &api.server.kubeconfig(Identity::Admin).token, "own").await.unwrap();
        for name in ["own", "other"] {
            let named = json!({"metadata": {"name": name}});
            for path in ["secrets", "configmaps", "serviceaccounts"] {
                api.create(&format!("{DEFAULT}/{path}"), named.clone()).await;
            }
            api.create(SYSTEM_SECRETS, named.clone()).await;
            api.create(NODES, named).await;
            let volumes =
                json!([{"name": "s", "secret": {"secretName": name}}, {"name": "c", "configMap": {"name": name}}]);
            api.create(PODS, pod(name, json!({"nodeName": name, "serviceAccountName": name, "volumes": volumes})))
                .await;
        }
        Self { api, token }
    }

    fn request(&self, method: &str, path: &str) -> RestRequest {
        self.api.request(method, path).token(&self.token)
    }

    async fn write(&self, method: &str, path: &str, body: &Value) -> RestResponse {
        let content_type = if method == "PATCH" { "application/merge-patch+json" } else { "application/json" };
        self.request(method, path).body(content_type, body.to_string()).send().await
    }
}

#[tokio::test]
async fn a_node_reads_its_own_objects_and_no_others() {
    let nodes = TwoNodes::start().await;
    for path in [
        "/api/v1/nodes/NAME",
        "/api/v1/nodes?fieldSelector=metadata.name=NAME",
        "/api/v1/pods?fieldSelector=spec.nodeName=NAME",
        "/api/v1/namespaces/default/pods/NAME",
        "/api/v1/namespaces/default/secrets/NAME",
        "/api/v1/namespaces/default/secrets?fieldSelector=metadata.name=NAME",
        "/api/v1/namespaces/default/configmaps/NAME",
        "/api/v1/namespaces/default/serviceaccounts/NAME",
    ] {
        for (name, code) in [("own", 200), ("other", 403)] {
            assert_eq!(nodes.request("GET", &path.replace("NAME", name)).send().await.code, code, "{path} {name}");
        }
    }
    for (path, code) in [
        ("/api/v1/services", 200),
        ("/apis/discovery.k8s.io/v1/endpointslices", 200),
        ("/api/v1/nodes", 403),
        ("/api/v1/pods", 403),
        ("/api/v1/pods?fieldSelector=spec.nodeName!=own", 403),
        ("/api/v1/secrets?fieldSelector=metadata.name=own", 403),
        ("/api/v1/namespaces/default/secrets", 403),
        ("/api/v1/namespaces/kube-system/secrets/own", 403),
        ("/api/v1/events", 403),
    ] {
        assert_eq!(nodes.request("GET", path).send().await.code, code, "{path}");
    }
    let listed = nodes.request("GET", "/api/v1/pods?fieldSelector=spec.nodeName=own").send().await.success();
    assert_eq!(names(&listed), ["own"]);
    let outside_the_group = nodes.api.request("GET", "/api/v1/nodes/own").header("impersonate-user", "system:node:own");
    assert_eq!(outside_the_group.send().await.code, 403);
}

#[tokio::test]
async fn a_node_changes_its_own_objects_and_no_others() {
    let nodes = TwoNodes::start().await;
    nodes.api.delete(&format!("{NODES}/own")).await;
    let event = |name: &str| json!({"metadata": {"name": name}, "involvedObject": {"namespace": "default"}, "source": {"host": name}});
    nodes.api.create(&format!("{DEFAULT}/events"), event("other")).await;
    for (name, is_allowed) in [("other", false), ("own", true)] {
        let named = json!({"metadata": {"name": name}});
        for (method, path, body) in [
            ("POST", NODES.to_owned(), named.clone()),
            ("PATCH", format!("{NODES}/{name}"), json!({"metadata": {"labels": {"disk": "ssd"}}})),
            ("PATCH", format!("{NODES}/{name}/status"), json!({"status": {"capacity": {"cpu": "2"}}})),
            ("POST", LEASES.to_owned(), named.clone()),
            ("PATCH", format!("{LEASES}/{name}"), json!({"spec": {"holderIdentity": "a"}})),
            ("POST", format!("{DEFAULT}/events"), event(name)),
            ("PATCH", format!("{DEFAULT}/events/{name}"), json!({"source": {"host": "own"}, "count": 2})),
            ("PATCH", format!("{PODS}/{name}/status"), json!({"status": {"phase": "Running"}})),
            (
                "POST",
                format!("{PODS}/{name}/eviction"),
                json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name}}),
            ),
            ("DELETE", format!("{PODS}/{name}"), json!({"gracePeriodSeconds": 0})),
        ] {
            let response = nodes.write(method, &path, &body).await;
            let is_right = if is_allowed { response.code < 300 } else { response.code == 403 };
            assert!(is_right, "{method} {path}: {} {}", response.code, response.message());
        }
    }
    assert_eq!(nodes.write("DELETE", &format!("{PODS}/own"), &json!({})).await.code, 404);
}

#[tokio::test]
async fn a_node_cannot_gain_access_to_other_pods_or_their_secrets() {
    let nodes = TwoNodes::start().await;
    let node = &format!("{NODES}/own");
    let status = &format!("{NODES}/own/status");
    let label = |key: &str| json!({"metadata": {"labels": {key: "true"}}});
    let owner = json!({"apiVersion": "v1", "kind": "Namespace", "name": "a", "uid": "1"});
    for (method, path, body, expected_message) in [
        ("PATCH", node, json!({"spec": {"taints": null}}), "spec.taints"),
        ("PATCH", node, label("node-restriction.kubernetes.io/secure"), "the label"),
        ("PATCH", status, label("node-role.kubernetes.io/control-plane"), "the label"),
        ("PATCH", node, json!({"metadata": {"ownerReferences": [owner]}}), "ownerReferences"),
        ("DELETE", node, json!({}), "cannot delete"),
        ("PATCH", &format!("{PODS}/own/status"), label("app"), "metadata.labels"),
        ("PATCH", &format!("{PODS}/own"), label("app"), "cannot patch"),
        ("POST", &PODS.to_owned(), pod("new", json!({"nodeName": "own"})), "cannot create"),
        ("POST", &format!("{PODS}/own/binding"), json!({"target": {"name": "own"}}), "cannot create"),
        ("PATCH", &format!("{DEFAULT}/secrets/own"), json!({}), "cannot patch"),
    ] {
        let response = nodes.write(method, path, &body).await;
        assert!(
            response.code == 403 && response.message().contains(expected_message),
            "{method} {path}: {}",
            response.message()
        );
    }
}

#[tokio::test]
async fn a_node_gets_only_the_tokens_that_its_pods_mount() {
    let nodes = TwoNodes::start().await;
    nodes.api.create(PODS, pod("twin", json!({"nodeName": "other", "serviceAccountName": "own"}))).await;
    let unmounted = json!({"nodeName": "own", "serviceAccountName": "own", "automountServiceAccountToken": false});
    nodes.api.create(PODS, pod("unmounted", unmounted)).await;
    for (account, bound_to, audiences, code) in [
        ("own", "own", json!([]), 201),
        ("own", "own", json!(["vault"]), 403),
        ("own", "unmounted", json!([]), 403),
        ("own", "twin", json!([]), 403),
        ("own", "", json!([]), 403),
        ("other", "own", json!([]), 403),
    ] {
        let mut spec = json!({"audiences": audiences});
        if !bound_to.is_empty() {
            let uid = nodes.api.get(&format!("{PODS}/{bound_to}")).await["metadata"]["uid"].take();
            spec["boundObjectRef"] = json!({"apiVersion": "v1", "kind": "Pod", "name": bound_to, "uid": uid});
        }
        let path = format!("{DEFAULT}/serviceaccounts/{account}/token");
        let response = nodes.write("POST", &path, &json!({"spec": spec})).await;
        assert_eq!(response.code, code, "{account} {spec}: {}", response.message());
    }
}

#[tokio::test]
async fn a_nodes_watch_ends_when_it_loses_the_right_to_it() {
    let nodes = TwoNodes::start().await;
    let secret = format!("{DEFAULT}/secrets?watch=1&fieldSelector=metadata.name=own");
    let mut secret_watch = nodes.request("GET", &secret).watch().await;
    let mut node_watch = nodes.request("GET", "/api/v1/nodes?watch=1&fieldSelector=metadata.name=own").watch().await;
    assert!(secret_watch.next().await["type"] == "ADDED" && node_watch.next().await["type"] == "ADDED");
    let change = json!({"metadata": {"labels": {"changed": "true"}}});

    nodes.api.delete(&format!("{PODS}/own?gracePeriodSeconds=0")).await;
    nodes.api.patch(&format!("{DEFAULT}/secrets/own"), change.clone()).await;
    assert_eq!(secret_watch.next().await, Value::Null);
    assert_eq!(nodes.request("GET", &secret).send().await.code, 403);

    nodes.api.delete(&format!("{SYSTEM_SECRETS}/node-credential-own")).await;
    nodes.api.patch(&format!("{NODES}/own"), change).await;
    assert_eq!(node_watch.next().await, Value::Null);
}

#[tokio::test]
async fn a_review_answers_as_the_node_authorizer_does() {
    let nodes = TwoNodes::start().await;
    let required = json!({"requirements": [{"key": "spec.nodeName", "operator": "In", "values": ["own"]}]});
    for (selector, allowed) in
        [(json!({"rawSelector": "spec.nodeName=own"}), true), (required, true), (Value::Null, false)]
    {
        let review =
            json!({"spec": {"resourceAttributes": {"verb": "list", "resource": "pods", "fieldSelector": selector}}});
        let response = nodes.write("POST", "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews", &review).await;
        assert_eq!(response.success()["status"]["allowed"], allowed, "{selector}");
    }
}
