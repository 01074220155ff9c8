//! Starts the kit's cluster together with a REST client for it, and reads times as whole seconds.

use std::time::Duration;

use coracle::{Builder, Cluster};
use coracle_scenario::{RestClient, items};
use serde_json::Value;

/// Each write through the returned client waits until the built-in components have reacted.
pub(crate) async fn start_with(builder: Builder) -> (Cluster, RestClient) {
    let cluster = builder.start().await.unwrap();
    let api = RestClient::connect(cluster.kubeconfig());
    (cluster, api)
}

pub(crate) async fn start_with_nodes(count: u16) -> (Cluster, RestClient) {
    start_with(Cluster::builder().nodes(count)).await
}

pub(crate) async fn advance(cluster: &Cluster, seconds: u64) {
    cluster.advance(Duration::from_secs(seconds)).await.unwrap();
}

/// The cluster's time, in seconds since 1970.
pub(crate) async fn unix_now(cluster: &Cluster) -> i64 {
    jiff::Timestamp::try_from(cluster.now().await.unwrap()).unwrap().as_second()
}

/// A timestamp of an object, in seconds since 1970.
pub(crate) fn unix_time(time: &Value) -> i64 {
    time.as_str().unwrap().parse::<jiff::Timestamp>().unwrap().as_second()
}

/// When the node's NoExecute taint was added, in seconds since 1970.
pub(crate) fn tainted_at(node: &Value) -> Option<i64> {
    let taint = items(&node["spec"]["taints"]).iter().find(|taint| taint["effect"] == "NoExecute")?;
    Some(unix_time(&taint["timeAdded"]))
}
