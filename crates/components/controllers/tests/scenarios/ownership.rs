//! Tests of garbage collection, adoption and the deletion of namespaces.

use std::time::Duration;

use coracle_scenario::{CONFIG_MAPS, PODS};
use serde_json::{Value, json};

use crate::fixtures::{REPLICA_SETS, restart_controllers, start_api_server, start_cluster, template, workload};

const NAMESPACES: &str = "/api/v1/namespaces";
const ACCOUNTS: &str = "/api/v1/namespaces/default/serviceaccounts";

fn owned_by(name: &str, owners: &[&Value]) -> Value {
    let reference = |owner: &&Value| {
        let Value::Object(metadata) = &owner["metadata"] else { unreachable!() };
        json!({"apiVersion": owner["apiVersion"], "kind": owner["kind"], "name": metadata["name"], "uid": metadata["uid"], "blockOwnerDeletion": true})
    };
    json!({"metadata": {"name": name, "ownerReferences": owners.iter().map(reference).collect::<Value>()}})
}

fn finalizers(names: &[&str]) -> Value {
    json!({"metadata": {"finalizers": names}})
}

#[tokio::test]
async fn a_dependent_goes_with_its_last_owner_unless_that_is_of_an_unknown_kind() {
    let cluster = start_cluster().await;
    let one = cluster.create(CONFIG_MAPS, owned_by("one", &[])).await;
    let two = cluster.create(CONFIG_MAPS, owned_by("two", &[])).await;
    let alien = json!({"apiVersion": "example.com/v1", "kind": "Alien", "metadata": {"name": "a", "uid": "a"}});
    cluster.create(CONFIG_MAPS, owned_by("mysterious", &[&alien, &one])).await;
    let child = cluster.create(CONFIG_MAPS, owned_by("child", &[&one, &two])).await;
    cluster.create(ACCOUNTS, owned_by("grandchild", &[&child])).await;

    cluster.delete(&format!("{CONFIG_MAPS}/one")).await;
    cluster
        .wait_for_object(CONFIG_MAPS, "child", |child| child["metadata"]["ownerReferences"][0]["name"] == "two")
        .await;
    cluster.delete(&format!("{CONFIG_MAPS}/two")).await;
    cluster.wait_for_deletion(ACCOUNTS, "grandchild").await;
    cluster
        .wait_for_object(CONFIG_MAPS, "mysterious", |kept| kept["metadata"]["ownerReferences"][1]["name"] == "one")
        .await;
}

#[tokio::test]
async fn a_foreground_deletion_gets_through_a_cycle() {
    let cluster = start_api_server().await;
    let a = cluster.create(CONFIG_MAPS, owned_by("a", &[])).await;
    let b = cluster.create(CONFIG_MAPS, owned_by("b", &[&a])).await;
    let c = cluster.create(CONFIG_MAPS, owned_by("c", &[&b])).await;
    cluster.patch(&format!("{CONFIG_MAPS}/a"), owned_by("a", &[&c])).await;
    cluster.delete(&format!("{CONFIG_MAPS}/a?propagationPolicy=Foreground")).await;
    restart_controllers(&cluster).await;
    for name in ["a", "b", "c"] {
        cluster.wait_for_deletion(CONFIG_MAPS, name).await;
    }
}

#[tokio::test]
async fn an_owner_in_another_namespace_keeps_nothing_and_deletes_nothing_cluster_wide() {
    let cluster = start_cluster().await;
    let owner = cluster.create(CONFIG_MAPS, owned_by("owner", &[])).await;
    let public_maps = "/api/v1/namespaces/kube-public/configmaps";
    cluster.create(public_maps, owned_by("abroad", &[&owner])).await;
    cluster.wait_for_deletion(public_maps, "abroad").await;

    cluster.delete(&format!("{CONFIG_MAPS}/owner")).await;
    cluster.create(NAMESPACES, owned_by("wide", &[&owner])).await;
    let is_warning =
        |event: &Value| event["reason"] == "OwnerRefInvalidNamespace" && event["involvedObject"]["name"] == "wide";
    cluster.wait_for_list("/api/v1/events", |events| events.iter().any(is_warning)).await;
    cluster.wait_for_object(NAMESPACES, "wide", |wide| wide["status"]["phase"] == "Active").await;
}

#[tokio::test]
async fn orphaned_pods_are_adopted_by_the_next_replica_set() {
    let cluster = start_cluster().await;
    cluster.create(REPLICA_SETS, workload("r", json!({"replicas": 1}))).await;
    let pod = cluster.start_pods(1).await.remove(0);
    cluster.wait_for_object(REPLICA_SETS, "r", |set| set["status"]["readyReplicas"] == 1).await;
    cluster.delete(&format!("{REPLICA_SETS}/r?propagationPolicy=Orphan")).await;
    cluster.wait_for_deletion(REPLICA_SETS, "r").await;
    cluster.wait_for_object(PODS, &pod, |pod| pod["metadata"]["ownerReferences"].is_null()).await;

    let heir = cluster.create(REPLICA_SETS, workload("r", json!({"replicas": 1}))).await;
    cluster
        .wait_for_object(PODS, &pod, |pod| pod["metadata"]["ownerReferences"][0]["uid"] == heir["metadata"]["uid"])
        .await;
}

#[tokio::test]
async fn a_deleted_namespace_loses_its_pods_before_anything_else() {
    let cluster = start_cluster().await;
    cluster.create(NAMESPACES, owned_by("doomed", &[])).await;
    let [accounts, maps, pods] =
        ["serviceaccounts", "configmaps", "pods"].map(|plural| format!("{NAMESPACES}/doomed/{plural}"));
    cluster.wait_for_object(&accounts, "default", |_| true).await;
    cluster.wait_for_object(&maps, "kube-root-ca.crt", |map| map["data"]["ca.crt"] == "pem").await;
    cluster.create(&pods, json!({"metadata": {"name": "held"}, "spec": template("", "Never")["spec"]})).await;
    cluster.patch(&format!("{pods}/held"), finalizers(&["example.com/hold"])).await;

    cluster.delete(&format!("{NAMESPACES}/doomed")).await;
    cluster.clock.advance(Duration::from_secs(5));
    cluster
        .wait_for_object(NAMESPACES, "doomed", |doomed| {
            doomed["status"]["conditions"][4]["reason"] == "SomeFinalizersRemain"
        })
        .await;
    cluster.wait_for_object(&maps, "kube-root-ca.crt", |_| true).await;
    cluster.patch(&format!("{pods}/held"), finalizers(&[])).await;
    cluster.wait_for_list(&maps, <[_]>::is_empty).await;
    cluster.wait_for_deletion(NAMESPACES, "doomed").await;
}

#[tokio::test]
async fn a_new_custom_kind_owns_and_is_owned_until_its_definition_goes() {
    const DEFINITIONS: &str = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions";
    const BOATS: &str = "/apis/example.com/v1/namespaces/default/boats";
    let cluster = start_cluster().await;
    let version =
        json!({"name": "v1", "served": true, "storage": true, "schema": {"openAPIV3Schema": {"type": "object"}}});
    let spec = json!({"group": "example.com", "scope": "Namespaced", "names": {"plural": "boats", "kind": "Boat"}, "versions": [version]});
    cluster.create(DEFINITIONS, json!({"metadata": {"name": "boats.example.com"}, "spec": spec})).await;
    cluster.wait_for_list(BOATS, <[_]>::is_empty).await;

    let harbour = cluster.create(CONFIG_MAPS, owned_by("harbour", &[])).await;
    let boat = |object: Value| json!({"apiVersion": "example.com/v1", "kind": "Boat", "metadata": object["metadata"]});
    let moored = cluster.create(BOATS, boat(owned_by("moored", &[&harbour]))).await;
    let adrift = cluster.create(BOATS, boat(owned_by("adrift", &[]))).await;
    cluster.create(CONFIG_MAPS, owned_by("rope", &[&moored])).await;
    cluster.create(CONFIG_MAPS, owned_by("oar", &[&adrift])).await;
    cluster.delete(&format!("{CONFIG_MAPS}/harbour")).await;
    cluster.wait_for_deletion(CONFIG_MAPS, "rope").await;

    cluster.delete(&format!("{DEFINITIONS}/boats.example.com")).await;
    cluster.wait_for_deletion(CONFIG_MAPS, "oar").await;
}
