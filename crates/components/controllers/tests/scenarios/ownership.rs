use std::time::Duration;

use coracle_api::ResourceId;
use coracle_client::Propagation::{Background, Foreground, Orphan};
use serde_json::{Value, json};

use crate::cluster::*;

const NAMESPACES: ResourceId = ResourceId::of("", "v1", "namespaces");
const ACCOUNTS: ResourceId = ResourceId::of("", "v1", "serviceaccounts");
const EVENTS: ResourceId = ResourceId::of("", "v1", "events");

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
    let cluster = Cluster::start().await;
    let one = cluster.create(&CONFIG_MAPS, owned_by("one", &[])).await;
    let two = cluster.create(&CONFIG_MAPS, owned_by("two", &[])).await;
    let alien = json!({"apiVersion": "example.com/v1", "kind": "Alien", "metadata": {"name": "a", "uid": "a"}});
    cluster.create(&CONFIG_MAPS, owned_by("mysterious", &[&alien, &one])).await;
    let child = cluster.create(&CONFIG_MAPS, owned_by("child", &[&one, &two])).await;
    cluster.create(&ACCOUNTS, owned_by("grandchild", &[&child])).await;

    cluster.delete(&CONFIG_MAPS, "one", Background).await;
    cluster.until(&CONFIG_MAPS, "child", |child| child["metadata"]["ownerReferences"][0]["name"] == "two").await;
    cluster.delete(&CONFIG_MAPS, "two", Background).await;
    cluster.until_gone(&ACCOUNTS, "grandchild").await;
    cluster.until(&CONFIG_MAPS, "mysterious", |kept| kept["metadata"]["ownerReferences"][1]["name"] == "one").await;
}

#[tokio::test]
async fn a_foreground_deletion_gets_through_a_cycle() {
    let mut cluster = Cluster::without_controllers().await;
    let a = cluster.create(&CONFIG_MAPS, owned_by("a", &[])).await;
    let b = cluster.create(&CONFIG_MAPS, owned_by("b", &[&a])).await;
    let c = cluster.create(&CONFIG_MAPS, owned_by("c", &[&b])).await;
    cluster.patch(&CONFIG_MAPS, "a", owned_by("a", &[&c])).await;
    cluster.delete(&CONFIG_MAPS, "a", Foreground).await;
    cluster.restart_controllers().await;
    for name in ["a", "b", "c"] {
        cluster.until_gone(&CONFIG_MAPS, name).await;
    }
}

#[tokio::test]
async fn an_owner_in_another_namespace_keeps_nothing_and_deletes_nothing_cluster_wide() {
    let mut cluster = Cluster::start().await;
    let owner = cluster.create(&CONFIG_MAPS, owned_by("owner", &[])).await;
    cluster.namespace = "kube-public";
    cluster.create(&CONFIG_MAPS, owned_by("abroad", &[&owner])).await;
    cluster.until_gone(&CONFIG_MAPS, "abroad").await;

    cluster.namespace = "default";
    cluster.delete(&CONFIG_MAPS, "owner", Background).await;
    cluster.namespace = "";
    cluster.create(&NAMESPACES, owned_by("wide", &[&owner])).await;
    let is_warning =
        |event: &Value| event["reason"] == "OwnerRefInvalidNamespace" && event["involvedObject"]["name"] == "wide";
    cluster.until_all(&EVENTS, |events| events.iter().any(is_warning)).await;
    cluster.until(&NAMESPACES, "wide", |wide| wide["status"]["phase"] == "Active").await;
}

#[tokio::test]
async fn orphaned_pods_are_adopted_by_the_next_replica_set() {
    let cluster = Cluster::start().await;
    cluster.create(&REPLICA_SETS, workload("r", json!({"replicas": 1}))).await;
    let pod = cluster.start_pods(1).await.remove(0);
    cluster.until(&REPLICA_SETS, "r", |set| set["status"]["readyReplicas"] == 1).await;
    cluster.delete(&REPLICA_SETS, "r", Orphan).await;
    cluster.until_gone(&REPLICA_SETS, "r").await;
    cluster.until(&PODS, &pod, |pod| pod["metadata"]["ownerReferences"].is_null()).await;

    let heir = cluster.create(&REPLICA_SETS, workload("r", json!({"replicas": 1}))).await;
    cluster.until(&PODS, &pod, |pod| pod["metadata"]["ownerReferences"][0]["uid"] == heir["metadata"]["uid"]).await;
}

#[tokio::test]
async fn a_deleted_namespace_loses_its_pods_before_anything_else() {
    let mut cluster = Cluster::start().await;
    cluster.namespace = "";
    cluster.create(&NAMESPACES, owned_by("doomed", &[])).await;
    cluster.namespace = "doomed";
    cluster.until(&ACCOUNTS, "default", |_| true).await;
    cluster.until(&CONFIG_MAPS, "kube-root-ca.crt", |map| map["data"]["ca.crt"] == "pem").await;
    cluster.create(&PODS, json!({"metadata": {"name": "held"}, "spec": template("", "Never")["spec"]})).await;
    cluster.patch(&PODS, "held", finalizers(&["example.com/hold"])).await;

    cluster.namespace = "";
    cluster.delete(&NAMESPACES, "doomed", Background).await;
    cluster.clock.advance(Duration::from_secs(5));
    cluster
        .until(&NAMESPACES, "doomed", |doomed| doomed["status"]["conditions"][4]["reason"] == "SomeFinalizersRemain")
        .await;
    cluster.namespace = "doomed";
    cluster.until(&CONFIG_MAPS, "kube-root-ca.crt", |_| true).await;
    cluster.patch(&PODS, "held", finalizers(&[])).await;
    cluster.until_all(&CONFIG_MAPS, <[_]>::is_empty).await;
    cluster.namespace = "";
    cluster.until_gone(&NAMESPACES, "doomed").await;
}

#[tokio::test]
async fn a_new_custom_kind_owns_and_is_owned_until_its_definition_goes() {
    const DEFINITIONS: ResourceId = ResourceId::of("apiextensions.k8s.io", "v1", "customresourcedefinitions");
    const BOATS: ResourceId = ResourceId::of("example.com", "v1", "boats");
    let mut cluster = Cluster::start().await;
    let version =
        json!({"name": "v1", "served": true, "storage": true, "schema": {"openAPIV3Schema": {"type": "object"}}});
    let spec = json!({"group": "example.com", "scope": "Namespaced", "names": {"plural": "boats", "kind": "Boat"}, "versions": [version]});
    cluster.namespace = "";
    cluster.create(&DEFINITIONS, json!({"metadata": {"name": "boats.example.com"}, "spec": spec})).await;
    cluster.until_all(&BOATS, <[_]>::is_empty).await;

    cluster.namespace = "default";
    let harbour = cluster.create(&CONFIG_MAPS, owned_by("harbour", &[])).await;
    let boat = |object: Value| json!({"apiVersion": "example.com/v1", "kind": "Boat", "metadata": object["metadata"]});
    let moored = cluster.create(&BOATS, boat(owned_by("moored", &[&harbour]))).await;
    let adrift = cluster.create(&BOATS, boat(owned_by("adrift", &[]))).await;
    cluster.create(&CONFIG_MAPS, owned_by("rope", &[&moored])).await;
    cluster.create(&CONFIG_MAPS, owned_by("oar", &[&adrift])).await;
    cluster.delete(&CONFIG_MAPS, "harbour", Background).await;
    cluster.until_gone(&CONFIG_MAPS, "rope").await;

    cluster.namespace = "";
    cluster.delete(&DEFINITIONS, "boats.example.com", Background).await;
    cluster.until_gone(&CONFIG_MAPS, "oar").await;
}
