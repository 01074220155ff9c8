//! Tests of evicting the pods that may no longer stay on their node.

use coracle_scenario::{NODES, PODS, is_ready};
use serde_json::json;

use crate::fixtures::{run_pod, start_cluster};

#[tokio::test]
async fn removing_a_label_evicts_only_the_pod_that_requires_it_during_execution() {
    let cluster = start_cluster(&["a"]).await;
    let node = format!("{NODES}/a");
    cluster.patch(&node, json!({"metadata": {"labels": {"disk": "ssd"}}})).await;
    let terms = json!({"nodeSelectorTerms": [{"matchExpressions": [{"key": "disk", "operator": "Exists"}]}]});
    for (name, when) in [("ignored", "Ignored"), ("required", "Required")] {
        let affinity = json!({format!("requiredDuringScheduling{when}DuringExecution"): terms});
        run_pod(&cluster, name, json!({"affinity": {"nodeAffinity": affinity}})).await;
    }
    cluster.patch(&node, json!({"metadata": {"labels": {"disk": null}}})).await;
    cluster.wait_for_deletion(PODS, "required").await;
    cluster.wait_for_event("required", "NodeAffinityEviction").await;
    assert!(cluster.wait_for_pod("ignored", is_ready).await["metadata"]["deletionTimestamp"].is_null());
}
