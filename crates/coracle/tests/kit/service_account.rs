//! A controller that runs as a ServiceAccount, and the waits that show what it is doing.

use std::time::Duration;

use coracle::{Cluster, Controls};
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1::{ConfigMap, Pod, Secret};
use k8s_openapi::api::rbac::v1::{Role, RoleBinding};
use kube::{Api, Client};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::kube_fixtures::{code, start};

const ACCOUNT: &str = "
{apiVersion: v1, kind: Namespace, metadata: {name: shop}}
---
{apiVersion: v1, kind: ServiceAccount, metadata: {name: operator, namespace: shop}}";

fn object<T: DeserializeOwned>(value: Value) -> T {
    serde_json::from_value(value).unwrap()
}

fn binding(kind: &str, role: &str) -> Value {
    json!({
        "apiVersion": "rbac.authorization.k8s.io/v1", "kind": "RoleBinding",
        "metadata": {"name": role, "namespace": "shop"},
        "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": kind, "name": role},
        "subjects": [{"kind": "ServiceAccount", "name": if role.ends_with("minimal") { "operator" } else { "app" }}],
    })
}

async fn cluster_with_account() -> Cluster {
    let cluster = Cluster::builder().api_only().start().await.unwrap();
    cluster.apply_text(ACCOUNT).await.unwrap();
    cluster
}

/// Creates the object, or replaces it if it exists.
async fn ensure<K>(client: &Client, value: Value) -> kube::Result<K>
where
    K: kube::Resource<Scope = kube::core::NamespaceResourceScope, DynamicType = ()>,
    K: Clone + std::fmt::Debug + DeserializeOwned + serde::Serialize,
{
    let api = Api::<K>::namespaced(client.clone(), "shop");
    let name = value["metadata"]["name"].as_str().unwrap().to_owned();
    match api.create(&Default::default(), &object(value)).await {
        Err(kube::Error::Api(status)) if status.code == 409 => {
            api.replace(&name, &Default::default(), &api.get(&name).await?).await
        }
        created => created,
    }
}

/// One start of an operator that takes a Lease, and gives its application a role with these verbs on pods.
async fn operate(client: &Client, is_restart: bool, granted: &[&str]) -> kube::Result<()> {
    let pods = Api::<Pod>::namespaced(client.clone(), "shop");
    if is_restart {
        pods.list(&Default::default()).await?;
    }
    drop(pods.watch(&Default::default(), "0").await?);
    ensure::<Lease>(client, json!({"metadata": {"name": "leader"}})).await?;
    ensure::<ConfigMap>(client, json!({"metadata": {"name": "settings"}})).await?;
    let rules = json!([{"apiGroups": [""], "resources": ["pods"], "verbs": granted}]);
    ensure::<Role>(client, json!({"metadata": {"name": "app"}, "rules": rules})).await?;
    ensure::<RoleBinding>(client, binding("Role", "app")).await?;
    Ok(())
}

#[tokio::test]
async fn the_derived_role_survives_a_restart_and_escalates_only_where_it_must() {
    for (granted, escalates) in [(&["list", "watch"][..], false), (&["delete"], true)] {
        let first = cluster_with_account().await;
        operate(&first.client_as("operator"), false, granted).await.unwrap();
        let role = first.rbac("operator").await.unwrap();
        assert_eq!([role.contains("escalate"), role.contains("- bind\n")], [escalates; 2], "{role}");

        let second = cluster_with_account().await;
        let client = second.client_for_service_account("shop/operator").await.unwrap();
        assert_eq!(code(operate(&client, false, granted).await), 403);
        second.apply_text(&format!("{role}---\n{}", binding("Role", "operator-minimal"))).await.unwrap();
        operate(&client, false, granted).await.unwrap();
        operate(&client, true, granted).await.unwrap();
        assert_eq!(code(Api::<Secret>::default_namespaced(client).list(&Default::default()).await), 403);
    }
}

#[tokio::test]
async fn a_role_that_the_client_did_not_make_is_bound_by_name() {
    let cluster = cluster_with_account().await;
    let client = cluster.client_as("operator");
    ensure::<RoleBinding>(&client, binding("ClusterRole", "view")).await.unwrap();
    cluster.apply_text(&cluster.rbac("operator").await.unwrap()).await.unwrap();
    cluster.apply_text(&binding("Role", "operator-minimal").to_string()).await.unwrap();
    cluster.delete("rolebinding/view -n shop").await.unwrap();

    let client = cluster.client_for_service_account("sa/operator -n shop").await.unwrap();
    assert_eq!(code(ensure::<RoleBinding>(&client, binding("ClusterRole", "view")).await), 200);
    assert_eq!(code(ensure::<RoleBinding>(&client, binding("ClusterRole", "cluster-admin")).await), 403);
}

#[tokio::test]
async fn a_failed_wait_shows_the_refused_requests() {
    let cluster = cluster_with_account().await;
    let error = cluster.kubeconfig_for_service_account("operator").await.unwrap_err().to_string();
    assert!(error.contains("default/operator") && error.contains("not found"), "{error}");

    let secrets = Api::<Secret>::default_namespaced(cluster.client_for_service_account("shop/operator").await.unwrap());
    for _ in 0..3 {
        assert_eq!(code(secrets.list(&Default::default()).await), 403);
    }
    let errors = [
        cluster.wait_for("configmap/absent", |_| true).timeout(Duration::ZERO).await.unwrap_err(),
        cluster.wait_for_watch_with("", &[], Duration::ZERO).await.unwrap_err(),
    ];
    for error in errors.map(|error| error.to_string()) {
        assert!(error.contains("3 by system:serviceaccount:shop:operator"), "{error}");
        assert!(error.contains("list secrets got 403") && error.contains(r#"in the namespace "shop""#), "{error}");
    }
}

#[tokio::test]
async fn a_wait_for_a_watch_needs_that_client_and_each_kind() {
    let (cluster, maps) = start().await;
    let controls = Controls::connect(cluster.kubeconfig_for_user("tester").await.unwrap()).await.unwrap();
    let everything = Default::default();
    let (waited, watch) = tokio::join!(controls.wait_for_watch("tool", &["cm"]), maps.watch(&everything, "0"));
    waited.unwrap();
    for (client, kinds) in [("bob", &[][..]), ("ann", &["ConfigMap", "pods"]), ("ann", &["Pood"])] {
        assert!(controls.wait_for_watch_with(client, kinds, Duration::ZERO).await.is_err(), "{client} {kinds:?}");
    }

    drop(watch);
    let closed = async { while controls.wait_for_watch_with("ann", &[], Duration::ZERO).await.is_ok() {} };
    tokio::time::timeout(Duration::from_secs(30), closed).await.unwrap();
}
