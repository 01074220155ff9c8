//! A cluster whose objects are plain JSON, for the tests of time, nodes and containers.

use std::ops::Deref;
use std::time::Duration;

use coracle::{Builder, Cluster};
use coracle_scenario::items;
use serde_json::{Value, json};

pub(crate) const NODES: &str = "/api/v1/nodes";
pub(crate) const PODS: &str = "/api/v1/namespaces/default/pods";

pub(crate) struct Stage {
    cluster: Cluster,
    client: kube::Client,
}

impl Deref for Stage {
    type Target = Cluster;

    fn deref(&self) -> &Cluster {
        &self.cluster
    }
}

pub(crate) fn is_terminating(pod: &Value) -> bool {
    pod["metadata"]["deletionTimestamp"].is_string()
}

/// When a node's NoExecute taint was added.
pub(crate) fn tainted_at(node: &Value) -> Option<i64> {
    let taint = items(&node["spec"]["taints"]).iter().find(|taint| taint["effect"] == "NoExecute")?;
    Some(seconds(&taint["timeAdded"]))
}

pub(crate) fn seconds(time: &Value) -> i64 {
    time.as_str().unwrap().parse::<jiff::Timestamp>().unwrap().as_second()
}

impl Stage {
    pub(crate) async fn with_nodes(count: u16) -> Self {
        Self::of(Cluster::builder().nodes(count)).await
    }

    pub(crate) async fn of(builder: Builder) -> Self {
        let cluster = builder.start().await.unwrap();
        Self { client: cluster.client(), cluster }
    }

    pub(crate) async fn pass(&self, seconds: u64) {
        self.advance(Duration::from_secs(seconds)).await.unwrap();
    }

    pub(crate) async fn seconds(&self) -> i64 {
        jiff::Timestamp::try_from(self.now().await.unwrap()).unwrap().as_second()
    }

    /// Null if there is no such object.
    pub(crate) async fn read(&self, path: &str) -> Value {
        match self.client.request(http::Request::get(path).body(Vec::new()).unwrap()).await {
            Err(kube::Error::Api(status)) if status.code == 404 => Value::Null,
            found => found.unwrap(),
        }
    }

    pub(crate) async fn list(&self, path: &str) -> Vec<Value> {
        items(&self.read(path).await["items"]).to_vec()
    }

    pub(crate) async fn node(&self, name: &str) -> Value {
        self.read(&format!("{NODES}/{name}")).await
    }

    pub(crate) async fn pod(&self, name: &str) -> Value {
        self.read(&format!("{PODS}/{name}")).await
    }

    /// Creates an object, and lets the built-in components react.
    pub(crate) async fn create(&self, path: &str, object: Value) -> Value {
        self.send(http::Request::post(path).header("content-type", "application/json"), object).await
    }

    pub(crate) async fn merge(&self, path: &str, patch: Value) {
        self.send(http::Request::patch(path).header("content-type", "application/merge-patch+json"), patch).await;
    }

    async fn send(&self, request: http::request::Builder, body: Value) -> Value {
        let answer = self.client.request::<Value>(request.body(body.to_string().into()).unwrap()).await.unwrap();
        self.pass(0).await;
        answer
    }

    /// Creates a pod labelled with its name. It has the container `app` unless `spec` lists others.
    pub(crate) async fn run(&self, name: &str, mut spec: Value) {
        if spec["containers"].is_null() {
            spec["containers"] = json!([{"name": "app", "image": "app:1"}]);
        }
        self.create(PODS, json!({"metadata": {"name": name, "labels": {"app": name}}, "spec": spec})).await;
    }
}
