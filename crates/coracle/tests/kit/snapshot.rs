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
    let (labels, deployments) = (json!({"app": "web"}), Api::<Deployment>::default_namespaced(prepared.client()));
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
