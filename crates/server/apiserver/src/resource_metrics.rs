//! The objects of `metrics.k8s.io`, made from the usage that the nodes' agents report when they are asked.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use coracle_api::{ObjectKey, Quantity, Time};
use coracle_json::{Value, json};
use coracle_proto::v1::{ContainerUsage, NodeUsage};
use coracle_registry::api_services::Priority;
use coracle_registry::storage::Reader;
use coracle_store::Record;
use futures::StreamExt;

use crate::node_streams::NodeStreams;

pub(crate) const GROUP: &str = "metrics.k8s.io";
pub(crate) const VERSION: &str = "v1beta1";
pub(crate) const API_VERSION: &str = "metrics.k8s.io/v1beta1";
/// The priority that metrics-server registers itself with.
pub(crate) const PRIORITY: Priority = Priority { group: 100, version: 100 };
/// The time that a figure is said to be an average over.
const WINDOW: &str = "1s";
/// The annotation that an agent puts on a Node that it creates, as it appears in the stored JSON.
const REGISTERED_BY_AGENT: &str = r#""coracle.dev/registered-by":"agent""#;
/// A node that takes longer is left out, as it would be by metrics-server.
const NODE_TIMEOUT: Duration = Duration::from_secs(5);
const MAX_CONCURRENT_NODES: usize = 64;

/// Whether this is the group version of the resource metrics API.
pub(crate) fn is_api(group: &str, version: &str) -> bool {
    group == GROUP && version == VERSION
}

fn is_registered_by_agent(node: &Record) -> bool {
    str::from_utf8(&node.body.bytes()).is_ok_and(|json| json.contains(REGISTERED_BY_AGENT))
}

/// Whether an agent has registered any Node. A cluster without one is like Kubernetes without a metrics server.
pub(crate) fn has_agent(reader: &Reader) -> bool {
    reader.all("nodes", None).iter().any(|node| is_registered_by_agent(node))
}

/// Whether an agent runs this Node. Asking any other Node for its usage would only wait for a connection.
pub(crate) fn is_run_by_agent(streams: &NodeStreams, node: &Record) -> bool {
    is_registered_by_agent(node) || streams.is_connected(&node.key.name)
}

/// Returns the group version's discovery document.
pub(crate) fn resource_list() -> Value {
    let resource = |name: &str, kind: &str, namespaced: bool| json!({"name": name, "singularName": "", "namespaced": namespaced, "kind": kind, "verbs": ["get", "list"]});
    let resources = vec![resource("nodes", "NodeMetrics", false), resource("pods", "PodMetrics", true)];
    json!({"kind": "APIResourceList", "apiVersion": "v1", "groupVersion": API_VERSION, "resources": resources})
}

/// Returns the CPU in nanocores and the memory in bytes that these containers use together.
pub(crate) fn total<'a>(containers: impl IntoIterator<Item = &'a ContainerUsage>) -> (u64, u64) {
    containers.into_iter().fold((0, 0), |(cpu, memory): (u64, u64), container| {
        (cpu.saturating_add(container.cpu_nanocores), memory.saturating_add(container.memory_bytes))
    })
}

fn usage((nanocores, bytes): (u64, u64)) -> Value {
    let cpu: Quantity = format!("{nanocores}n").parse().unwrap_or_default();
    json!({"cpu": cpu.to_string(), "memory": Quantity::from_bytes(bytes.try_into().unwrap_or(i64::MAX)).to_string()})
}

/// Builds the fields that a NodeMetrics and a PodMetrics have in common.
fn metrics_of(record: &Record, now: Time) -> Value {
    let mut object = json!({"timestamp": now, "window": WINDOW});
    object["metadata"] = json!({"name": record.key.name, "creationTimestamp": now});
    if !record.key.namespace.is_empty() {
        object["metadata"]["namespace"] = record.key.namespace.as_str().into();
    }
    if !record.summary.labels.is_empty() {
        object["metadata"]["labels"] = json!(record.summary.labels);
    }
    object
}

/// Returns the usage of each of these nodes whose agent answers.
async fn usage_by_node(streams: &NodeStreams, nodes: Vec<Arc<Record>>) -> HashMap<String, NodeUsage> {
    let mut asked = Vec::new();
    for node in nodes.into_iter().filter(|node| is_run_by_agent(streams, node)) {
        asked.push(async move {
            let usage = tokio::time::timeout(NODE_TIMEOUT, streams.usage(&node.key.name)).await;
            Some((node.key.name.clone(), usage.ok()?.ok()?))
        });
    }
    let answers: Vec<_> = futures::stream::iter(asked).buffer_unordered(MAX_CONCURRENT_NODES).collect().await;
    answers.into_iter().flatten().collect()
}

/// Returns a NodeMetrics for each of these nodes whose agent answers. A node uses what its pods use.
pub(crate) async fn of_nodes(streams: &NodeStreams, nodes: &[Arc<Record>], now: Time) -> Vec<Value> {
    let reports = usage_by_node(streams, nodes.to_vec()).await;
    let metrics = nodes.iter().filter_map(|node| {
        let mut object = metrics_of(node, now);
        object["usage"] = usage(total(reports.get(&node.key.name)?.pods.iter().flat_map(|pod| &pod.containers)));
        Some(object)
    });
    metrics.collect()
}

/// Returns a PodMetrics for each of these pods that has a running container.
pub(crate) async fn of_pods(reader: &Reader, streams: &NodeStreams, pods: &[Arc<Record>], now: Time) -> Vec<Value> {
    let names: BTreeSet<&str> = pods.iter().map(|pod| pod.summary.field("spec.nodeName")).collect();
    let nodes = names.into_iter().filter_map(|name| reader.get("nodes", &ObjectKey::cluster(name))).collect();
    let reports = usage_by_node(streams, nodes).await;
    let by_uid: HashMap<_, _> = reports.values().flat_map(|node| &node.pods).map(|pod| (&pod.uid, pod)).collect();
    let metrics = pods.iter().filter_map(|pod| {
        let containers = by_uid.get(&pod.summary.uid)?.containers.iter();
        let mut object = metrics_of(pod, now);
        object["containers"] = containers.map(|it| json!({"name": it.name, "usage": usage(total([it]))})).collect();
        Some(object)
    });
    metrics.collect()
}
