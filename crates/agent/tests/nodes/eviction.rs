use coracle_scenario::NODES;
use serde_json::{Value, json};

use crate::fleet::{Fleet, is_ready};

#[tokio::test]
async fn a_no_execute_taint_evicts_all_but_tolerating_pods() {
    let fleet = Fleet::of(&["a"]).await;
    let tolerating = |seconds: Option<u32>| json!({"tolerations": [{"key": "app", "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": seconds}]});
    fleet.run("briefly", tolerating(Some(3600))).await;
    fleet.run("always", tolerating(None)).await;
    fleet.run("plain", json!({})).await;
    fleet.patch(&format!("{NODES}/a"), json!({"spec": {"taints": [{"key": "app", "effect": "NoExecute"}]}})).await;
    fleet.pod("plain", Value::is_null).await;
    fleet.pod("briefly", is_ready).await;
    fleet.pass(3600).await;
    fleet.pod("briefly", Value::is_null).await;
    fleet.pod("always", is_ready).await;
}

#[tokio::test]
async fn removing_a_label_evicts_only_the_pod_that_requires_it_during_execution() {
    let fleet = Fleet::of(&["a"]).await;
    let node = format!("{NODES}/a");
    fleet.patch(&node, json!({"metadata": {"labels": {"disk": "ssd"}}})).await;
    let terms = json!({"nodeSelectorTerms": [{"matchExpressions": [{"key": "disk", "operator": "Exists"}]}]});
    for (name, when) in [("ignored", "Ignored"), ("required", "Required")] {
        let affinity = json!({format!("requiredDuringScheduling{when}DuringExecution"): terms});
        fleet.run(name, json!({"affinity": {"nodeAffinity": affinity}})).await;
    }
    fleet.patch(&node, json!({"metadata": {"labels": {"disk": null}}})).await;
    fleet.pod("required", Value::is_null).await;
    fleet.events("required", "NodeAffinityEviction").await;
    assert!(fleet.pod("ignored", is_ready).await["metadata"]["deletionTimestamp"].is_null());
}
