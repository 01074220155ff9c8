//! The read-only paths of the kubelet's API. An agent listens on no port, so this server answers for it.

use coracle_api::{ObjectKey, Reason, Result, Status, Time};
use coracle_json::{Value, json};
use coracle_proto::v1::{NodeUsage, PodUsage};
use coracle_registry::errors::method_not_allowed;
use coracle_registry::object::Object;
use http::Method;

use crate::resource_metrics::{is_run_by_agent, total};
use crate::rest::accept::ResponseFormat;
use crate::rest::{Reply, RestRequest};

/// Answers a request for `path` on a node's kubelet port, provided that the node's agent answers too.
pub(super) async fn handle(call: &RestRequest<'_>, node: &str, path: &str) -> Result<Reply> {
    let reader = call.registry.reader();
    let streams = &call.state.node_streams;
    if !reader.get("nodes", &ObjectKey::cluster(node)).is_some_and(|record| is_run_by_agent(streams, &record)) {
        let why = format!("error trying to reach service: no agent runs the node {node:?}");
        return Err(Status::new(Reason::ServiceUnavailable, why));
    }
    let usage = streams.usage(node).await?;
    let reply = match path.trim_matches('/') {
        "healthz" => Reply::text("ok"),
        "pods" => {
            let pods = reader.pods_on(node, None).into_iter();
            let items = pods.map(|pod| Object(pod).value()).collect::<Result<Vec<Value>>>()?;
            let list = json!({"kind": "PodList", "apiVersion": "v1", "metadata": {}, "items": items});
            Reply::value(&list, ResponseFormat::DEFAULT)
        }
        "stats/summary" => Reply::value(&summary(node, &usage, call.registry.clock().now()), ResponseFormat::DEFAULT),
        _ => return Ok(Reply::page_not_found()),
    };
    if matches!(call.head.method, Method::GET | Method::HEAD) { Ok(reply) } else { Err(method_not_allowed()) }
}

/// Builds the kubelet's summary, with the figures for CPU and memory alone.
fn summary(node: &str, usage: &NodeUsage, now: Time) -> Value {
    let with_stats = |mut subject: Value, (nanocores, bytes): (u64, u64)| {
        subject["cpu"] = json!({"time": now, "usageNanoCores": nanocores});
        subject["memory"] = json!({"time": now, "usageBytes": bytes, "workingSetBytes": bytes});
        subject
    };
    let pod = |pod: &PodUsage| {
        let containers: Value =
            pod.containers.iter().map(|it| with_stats(json!({"name": it.name}), total([it]))).collect();
        let reference = json!({"name": pod.name, "namespace": pod.namespace, "uid": pod.uid});
        with_stats(json!({"podRef": reference, "containers": containers}), total(&pod.containers))
    };
    let pods: Value = usage.pods.iter().map(pod).collect();
    let node = with_stats(json!({"nodeName": node}), total(usage.pods.iter().flat_map(|pod| &pod.containers)));
    json!({"node": node, "pods": pods})
}
