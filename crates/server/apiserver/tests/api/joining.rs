//! Bootstrap tokens, and the credentials that nodes get when they join.

use base64::prelude::{BASE64_STANDARD, Engine};
use coracle_api::{Clock, Reason, Result};
use coracle_client::{Client, Transport};
use coracle_kubeconfig::Kubeconfig;
use coracle_scenario::{NODES, TestCluster};
use serde_json::{Value, json};

pub(crate) const SYSTEM_SECRETS: &str = "/api/v1/namespaces/kube-system/secrets";
const TOKEN: &str = "abc123.0123456789abcdef";
const TOKEN_PATH: &str = "/api/v1/namespaces/kube-system/secrets/bootstrap-token-abc123";

async fn make_token(api: &TestCluster, changes: Value) {
    let mut data =
        json!({"token-id": "abc123", "token-secret": "0123456789abcdef", "usage-bootstrap-authentication": "true"});
    data.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
    let metadata = json!({"name": "bootstrap-token-abc123"});
    api.create(
        SYSTEM_SECRETS,
        json!({"metadata": metadata, "type": "bootstrap.kubernetes.io/token", "stringData": data}),
    )
    .await;
}

pub(crate) async fn join(api: &TestCluster, token: &str, node: &str) -> Result<String> {
    Client::new(Transport::direct(api.server.router(), token).unwrap(), "test").join(node).await
}

/// Returns the user of a token, or null if the token is rejected.
async fn whoami(api: &TestCluster, token: &str) -> Value {
    let call = api.request("POST", "/apis/authentication.k8s.io/v1/selfsubjectreviews").token(token);
    let response = call.json(&json!({})).send().await;
    if response.code == 401 { Value::Null } else { response.success()["status"]["userInfo"].take() }
}

#[tokio::test]
async fn a_bootstrap_token_is_valid_only_if_its_secret_is() {
    let api = TestCluster::start().await;
    let now = Clock::system().now();
    for (changes, is_valid) in [
        (json!({}), true),
        (json!({"token-secret": "\u{feff}0123456789abcdef\r\n"}), true),
        (json!({"expiration": now.plus_seconds(3600)}), true),
        (json!({"expiration": now.plus_seconds(-1)}), false),
        (json!({"expiration": "tomorrow"}), false),
        (json!({"token-secret": "0123456789abcdee"}), false),
        (json!({"token-id": "abc124"}), false),
        (json!({"usage-bootstrap-authentication": "false"}), false),
        (json!({"auth-extra-groups": "system:bootstrappers:a,system:masters"}), false),
    ] {
        make_token(&api, changes.clone()).await;
        assert_eq!(!whoami(&api, TOKEN).await.is_null(), is_valid, "{changes}");
        api.delete(TOKEN_PATH).await;
        assert_eq!(whoami(&api, TOKEN).await, Value::Null);
    }

    make_token(&api, json!({"auth-extra-groups": "system:bootstrappers:rack-1"})).await;
    let groups = ["system:bootstrappers", "system:bootstrappers:rack-1", "system:authenticated"];
    assert_eq!(whoami(&api, TOKEN).await, json!({"username": "system:bootstrap:abc123", "groups": groups}));
    assert_eq!(api.request("GET", NODES).token(TOKEN).send().await.code, 403);
    api.patch(TOKEN_PATH, json!({"metadata": {"finalizers": ["example.com/keep"]}})).await;
    api.delete(TOKEN_PATH).await;
    assert_eq!(whoami(&api, TOKEN).await, Value::Null);
}

#[tokio::test]
async fn a_nodes_credential_outlasts_the_bootstrap_token_and_ends_with_its_own_secret() {
    let api = TestCluster::start().await;
    make_token(&api, json!({})).await;
    assert_eq!(join(&api, TOKEN, "Not a name").await.unwrap_err().reason, Reason::BadRequest);
    let token = join(&api, TOKEN, "n1").await.unwrap();
    api.delete(TOKEN_PATH).await;
    assert_eq!(join(&api, TOKEN, "n2").await.unwrap_err().reason, Reason::Unauthorized);

    let user = whoami(&api, &token).await;
    assert_eq!(
        (&user["username"], &user["groups"]),
        (&json!("system:node:n1"), &json!(["system:nodes", "system:authenticated"]))
    );
    assert_eq!(join(&api, &token, "n2").await.unwrap_err().reason, Reason::Forbidden);
    api.delete(&format!("{SYSTEM_SECRETS}/node-credential-n1")).await;
    assert_eq!(whoami(&api, &token).await, Value::Null);
}

#[tokio::test]
async fn joining_as_an_existing_node_needs_permission() {
    let api = TestCluster::start().await;
    make_token(&api, json!({})).await;
    let first = join(&api, TOKEN, "n1").await.unwrap();
    for name in ["n1", "never-joined"] {
        api.create(NODES, json!({"metadata": {"name": name}})).await;
        assert!(join(&api, TOKEN, name).await.unwrap_err().is_already_exists());
    }
    assert!(!whoami(&api, &first).await.is_null());

    api.delete(&format!("{NODES}/n1")).await;
    let second = join(&api, TOKEN, "n1").await.unwrap();
    assert!(whoami(&api, &first).await.is_null() && !whoami(&api, &second).await.is_null());

    api.create(NODES, json!({"metadata": {"name": "n1"}})).await;
    let rbac = "/apis/rbac.authorization.k8s.io/v1";
    let metadata = json!({"name": "retake"});
    let rule = json!({"verbs": ["update"], "apiGroups": [""], "resources": ["nodes/join"], "resourceNames": ["n1"]});
    api.create(&format!("{rbac}/clusterroles"), json!({"metadata": metadata, "rules": [rule]})).await;
    let role = json!({"kind": "ClusterRole", "name": "retake"});
    let subject = json!({"kind": "User", "name": "system:bootstrap:abc123"});
    api.create(
        &format!("{rbac}/clusterrolebindings"),
        json!({"metadata": metadata, "roleRef": role, "subjects": [subject]}),
    )
    .await;
    join(&api, TOKEN, "n1").await.unwrap();
    assert!(whoami(&api, &second).await.is_null());
    assert!(join(&api, TOKEN, "never-joined").await.is_err());
}

#[tokio::test]
async fn the_servers_own_token_is_reused_while_valid_and_never_recreated() {
    let dir = tempfile::tempdir().unwrap();
    let api = TestCluster::start_with(|config| config.dir = dir.path().into()).await;
    let written = async || Kubeconfig::read(&api.server.write_bootstrap_kubeconfig().await.unwrap()).unwrap().token;
    let path = |token: &str| format!("{SYSTEM_SECRETS}/bootstrap-token-{}", &token[..6]);
    let first = written().await;
    assert_eq!(written().await, first);

    api.delete(&path(&first)).await;
    let second = written().await;
    assert!(whoami(&api, &first).await.is_null() && !whoami(&api, &second).await.is_null());

    api.patch(&path(&second), json!({"data": {"expiration": BASE64_STANDARD.encode("2020-01-01T00:00:00Z")}})).await;
    assert!(whoami(&api, &second).await.is_null());
    join(&api, &written().await, "n1").await.unwrap();
    assert_eq!(api.get(&path(&second)).await, Value::Null);
}
