use coracle_scenario::{NODES, is_ready};
use serde_json::{Value, json};

use crate::fleet::Fleet;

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
