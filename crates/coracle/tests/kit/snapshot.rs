//! Taking snapshots, and restoring them and kubectl's output.

use std::time::Duration;

use coracle::{Cluster, Snapshot};
use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::core::v1::{ConfigMap, Namespace, Pod, Service};
use kube::api::{ApiResource, DynamicObject, GroupVersionKind};
use kube::runtime::wait::await_condition;
use kube::{Api, ResourceExt};
use serde_json::{Value, json};

async fn pods(cluster: &Cluster) -> Vec<Value> {
    let pods = Api::<Pod>::all(cluster.client()).list(&Default::default()).await.unwrap();
    let facts = |pod: Pod| json!([pod.uid(), pod.owner_references(), pod.spec, pod.status.as_ref().unwrap().phase]);
    pods.into_iter().map(facts).collect()
}

#[tokio::test]
async fn a_prepared_cluster_comes_back_without_a_pod_made_or_lost() {
    let prepared = Cluster::start().await.unwrap();
    let labels = json!({"app": "web"});
    let deployments = Api::<Deployment>::default_namespaced(prepared.client());
    let template = json!({"metadata": {"labels": labels}, "spec": {"containers": [{"name": "c", "image": "i"}]}});
    let spec = json!({"replicas": 60, "selector": {"matchLabels": labels}, "template": template});
    let web = serde_json::from_value(json!({"metadata": {"name": "web"}, "spec": spec})).unwrap();
    deployments.create(&Default::default(), &web).await.unwrap();
    let is_ready = |web: Option<&Deployment>| web.and_then(|web| web.status.as_ref()?.ready_replicas) == Some(60);
    await_condition(deployments, "web", is_ready).await.unwrap();

    let copy = Cluster::builder().snapshot(prepared.snapshot().await.unwrap()).start().await.unwrap();
    copy.settle().await.unwrap();
    assert_eq!(pods(&copy).await, pods(&prepared).await);
}

#[tokio::test]
async fn format_1_loads_with_its_definition_status_and_owners() {
    let snapshot = Snapshot::new(include_str!("snapshots/format-1.json"));
    let first = Cluster::builder().snapshot(snapshot).start().await.unwrap();
    let again = first.snapshot().await.unwrap();
    assert_eq!(serde_json::from_str::<Value>(again.as_str()).unwrap()["coracleSnapshot"], 1);
    for cluster in [first, Cluster::builder().snapshot(again).start().await.unwrap()] {
        let widgets = ApiResource::from_gvk(&GroupVersionKind::gvk("example.com", "v1", "Widget"));
        let widget = Api::<DynamicObject>::namespaced_with(cluster.client(), "shop", &widgets).get("w").await.unwrap();
        assert_eq!((&widget.data["status"]["phase"], widget.metadata.generation), (&json!("Ready"), Some(3)));
        cluster.settle().await.unwrap();
        let child = Api::<ConfigMap>::namespaced(cluster.client(), "shop").get("child").await.unwrap();
        assert_eq!(Some(&child.owner_references()[0].uid), widget.metadata.uid.as_ref());
    }
}

#[tokio::test]
async fn another_clusters_objects_fit_in_with_those_that_are_here() {
    let cluster = Cluster::start().await.unwrap();
    let namespaces = Api::<Namespace>::all(cluster.client());
    let uid = namespaces.get("default").await.unwrap().uid().unwrap();
    cluster.restore(&Snapshot::new(include_str!("snapshots/kubectl.yaml"))).await.unwrap();

    let default = namespaces.get("default").await.unwrap();
    assert_eq!((default.uid().unwrap(), &*default.labels()["team"]), (uid.clone(), "a"));
    let owned = Api::<ConfigMap>::default_namespaced(cluster.client()).get("owned").await.unwrap();
    assert_eq!(owned.owner_references()[0].uid, uid);
    let services = Api::<Service>::default_namespaced(cluster.client());
    assert_eq!(services.get("kubernetes").await.unwrap().spec.unwrap().cluster_ip.unwrap(), "10.96.0.1");
    let web = services.get("web").await.unwrap().spec.unwrap();
    assert!(web.cluster_ip.unwrap().starts_with("10.96.") && web.ports.unwrap()[0].node_port == Some(30080));
}

#[tokio::test]
async fn a_bad_file_is_refused_whole() {
    let cluster = Cluster::builder().api_only().start().await.unwrap();
    let before = cluster.snapshot().await.unwrap();
    let good = "{apiVersion: v1, kind: ConfigMap, metadata: {name: good, namespace: new}}";
    for (bad, why) in [
        ("a: [", "starts at line 2"),
        ("prepared.json", "expected a Kubernetes object"),
        ("{kind: List, coracleSnapshot: 2, items: []}", "has format 2"),
        ("{kind: List, items: [7]}", "object 2 needs an apiVersion"),
        ("{apiVersion: v1, kind: Pod, metadata: 3}", "object 2 needs"),
        ("{apiVersion: a.b/v1, kind: Thing, metadata: {name: t}}", "Thing t: a.b/v1 Thing is not served"),
        ("{apiVersion: v1, kind: ConfigMap, metadata: {name: c}, data: 1}", "ConfigMap c"),
        ("{apiVersion: v1, kind: ConfigMap, metadata: {name: a/b, uid: u}}", "metadata.name"),
        ("{apiVersion: v1, kind: Pod, metadata: {name: p, uid: u}, spec: {}}", "spec.containers"),
        (good, "given twice"),
    ] {
        let error = cluster.restore(&Snapshot::new(format!("{good}\n---\n{bad}"))).await.unwrap_err().to_string();
        assert!(error.contains(why), "{bad}: {error}");
    }
    assert_eq!(cluster.snapshot().await.unwrap().as_str(), before.as_str());
}

#[tokio::test]
async fn the_clock_moves_to_a_snapshots_time_whether_or_not_that_is_stated() {
    let prepared = Cluster::start().await.unwrap();
    prepared.advance(Duration::from_secs(240 * 3600)).await.unwrap();
    let reached = prepared.now().await.unwrap();
    prepared.apply("../../examples/walkthroughs/web.yaml").await.unwrap();
    prepared.settle().await.unwrap();
    let stated: Value = serde_json::from_str(prepared.snapshot().await.unwrap().as_str()).unwrap();
    let mut unstated = stated.clone();
    unstated.as_object_mut().unwrap().remove("coracleTime").unwrap();
    for snapshot in [stated, unstated] {
        let copy = Cluster::start().await.unwrap();
        let bad = format!("{snapshot}\n---\n{{apiVersion: v1, kind: Pod, metadata: {{name: bad}}}}");
        copy.restore(&Snapshot::new(bad)).await.unwrap_err();
        assert!(copy.now().await.unwrap() < reached);
        copy.restore(&Snapshot::new(snapshot.to_string())).await.unwrap();
        assert!(copy.now().await.unwrap() >= reached);
        copy.advance(Duration::from_secs(600)).await.unwrap();
        assert!(!copy.get("events").await.unwrap().to_string().contains("NodeNotReady"));
        assert_eq!(pods(&copy).await, pods(&prepared).await);
    }
}

#[tokio::test]
async fn restored_objects_go_with_their_namespace_and_none_enters_a_terminating_one() {
    let cluster = Cluster::builder().nodes(0).start().await.unwrap();
    let map = "{apiVersion: v1, kind: ConfigMap, metadata: {name: a, namespace: shop}}";
    let namespace = "{apiVersion: v1, kind: Namespace, metadata: {name: shop, uid: u}}";
    cluster.restore(&Snapshot::new(format!("{namespace}\n---\n{map}"))).await.unwrap();
    cluster.delete("ns/shop").await.unwrap();
    let error = cluster.restore(&Snapshot::new(map)).await.unwrap_err().to_string();
    assert!(error.contains("namespaces/shop is being deleted"), "{error}");
    cluster.advance(Duration::from_secs(5)).await.unwrap();
    assert_eq!(cluster.get("cm -n shop").await.unwrap()["items"], json!([]));
}

#[tokio::test]
async fn odd_content_is_restored_as_it_is() {
    let cluster = Cluster::builder().nodes(0).start().await.unwrap();
    let managers = json!([{"manager": "m", "operation": "Update", "apiVersion": "v1", "fieldsType": "FieldsV1", "fieldsV1": {"a": [{}], "name": "x"}}]);
    let data = json!({"count": "1", "text": "\u{7f}\u{85}\u{9b}\u{2028}\n---\n"});
    let owner = json!({"apiVersion": "v1", "kind": "Namespace", "name": "default", "uid": "1"});
    let metadata = json!({"name": "odd", "managedFields": managers, "ownerReferences": [owner]});
    let items = json!([
        {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "default", "uid": "1"}},
        {"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data},
    ]);
    cluster.restore(&Snapshot::new(json!({"kind": "List", "items": items}).to_string())).await.unwrap();
    cluster.restore(&cluster.snapshot().await.unwrap()).await.unwrap();
    cluster.apply_text("{apiVersion: v1, kind: ConfigMap, metadata: {name: odd, labels: {a: b}}}").await.unwrap();
    cluster.settle().await.unwrap();
    assert_eq!(cluster.get("cm/odd").await.unwrap()["data"], data);
}
