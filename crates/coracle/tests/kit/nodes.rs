//! Adding nodes, losing them, and asking where pods fit.

use coracle::{NewNode, PodRule};
use coracle_scenario::{NODES, PODS, condition, is_ready, is_terminating, items};
use serde_json::json;

use crate::fixtures::{advance, start_with_nodes, tainted_at};

#[tokio::test]
async fn a_zone_outage_taints_its_nodes_in_turn_and_moves_their_pods() {
    let (cluster, api) = start_with_nodes(6).await;
    let labels = json!({"app": "web"});
    let template = json!({"metadata": {"labels": labels}, "spec": {"containers": [{"name": "app", "image": "web"}]}});
    let spec = json!({"replicas": 6, "selector": {"matchLabels": labels}, "template": template});
    api.create("/apis/apps/v1/namespaces/default/deployments", json!({"metadata": {"name": "web"}, "spec": spec}))
        .await;
    cluster.stop_zone("zone-a").await.unwrap();
    advance(&cluster, 600).await;

    let tainted: Vec<i64> = api.list(NODES).await.iter().filter_map(tainted_at).collect();
    assert!(matches!(tainted[..], [a, b] if (9..20).contains(&a.abs_diff(b))), "{tainted:?}");
    let (evicted, serving): (Vec<_>, Vec<_>) = api.list(PODS).await.into_iter().partition(is_terminating);
    assert_eq!((evicted.len(), serving.iter().filter(|pod| is_ready(pod)).count()), (2, 6));

    cluster.restore_zone("zone-a").await.unwrap();
    advance(&cluster, 10).await;
    assert_eq!(api.list(PODS).await.len(), 6);
    assert!(api.list(NODES).await.iter().all(|node| is_ready(node) && tainted_at(node).is_none()));
}

#[tokio::test]
async fn nothing_is_evicted_when_all_nodes_stop_a_heartbeat_apart() {
    let (cluster, api) = start_with_nodes(2).await;
    let zero_toleration = json!([{"operator": "Exists", "effect": "NoExecute", "tolerationSeconds": 0}]);
    api.create_pod("p", json!({"nodeName": "node01", "tolerations": zero_toleration})).await;
    cluster.stop_node("node01").await.unwrap();
    advance(&cluster, 10).await;
    cluster.stop_node("node02").await.unwrap();
    api.create(NODES, json!({"metadata": {"name": "agentless"}})).await;
    advance(&cluster, 86_400).await;
    assert!(api.list(NODES).await.iter().all(|node| !is_ready(node) && tainted_at(node).is_none()));
    assert_eq!(condition(&api.get_node("agentless").await, "Ready")["reason"], "NodeStatusNeverUpdated");
    assert!(!is_terminating(&api.get_pod("p").await));
}

#[tokio::test]
async fn containers_run_on_through_a_partition_but_not_through_a_stop() {
    let (cluster, api) = start_with_nodes(3).await;
    cluster.add_pod_rule(PodRule::new().labels("app=task").set("run-for", "1m")).await.unwrap();
    api.create_pod("task", json!({"nodeName": "node01", "restartPolicy": "Never"})).await;
    api.create_pod("cut-off", json!({"nodeName": "node01"})).await;
    api.create_pod("stopped", json!({"nodeName": "node02"})).await;
    cluster.partition_node("node01").await.unwrap();
    cluster.stop_node("node02").await.unwrap();
    api.create_pod("unheard-of", json!({"nodeName": "node01"})).await;
    advance(&cluster, 120).await;
    assert_eq!(condition(&api.get_node("node01").await, "Ready")["status"], "Unknown");
    assert_eq!(api.get_pod("task").await["status"]["phase"], "Running");
    assert_eq!(api.get_pod("unheard-of").await["status"]["phase"], "Pending");

    for node in ["node01", "node02"] {
        cluster.restore_node(node).await.unwrap();
        assert!(is_ready(&api.get_node(node).await));
    }
    advance(&cluster, 1).await;
    assert_eq!(api.get_pod("task").await["status"]["phase"], "Succeeded");
    for (name, restarts) in [("cut-off", 0), ("unheard-of", 0), ("stopped", 1)] {
        let pod = api.get_pod(name).await;
        assert!(is_ready(&pod) && pod["status"]["containerStatuses"][0]["restartCount"] == restarts, "{pod}");
    }
}

#[tokio::test]
async fn a_removed_node_goes_with_its_pods_once_it_is_lost() {
    let (cluster, api) = start_with_nodes(2).await;
    api.create_pod("p", json!({"nodeName": "node02"})).await;
    cluster.remove_node("node02").await.unwrap();
    advance(&cluster, 70).await;
    assert!(api.get_node("node02").await.is_null() && api.get_pod("p").await.is_null());
    cluster.add_node(NewNode::named("node02")).await.unwrap();
}

#[tokio::test]
async fn why_shows_each_refusal_until_an_added_node_takes_the_pod() {
    let (cluster, api) = start_with_nodes(1).await;
    let containers = json!([{"name": "app", "image": "app", "resources": {"requests": {"cpu": "8"}}}]);
    let tolerations = json!([{"key": "dedicated", "operator": "Exists"}]);
    api.create_pod(
        "big",
        json!({"containers": containers, "nodeSelector": {"disk": "ssd"}, "tolerations": tolerations}),
    )
    .await;
    let why = cluster.why("big").await.unwrap();
    assert_eq!(why.nodes[0].refusals.keys().collect::<Vec<_>>(), ["node-affinity", "resources"]);
    assert!(why.node.is_none() && why.to_string().contains("Insufficient cpu"), "{why}");

    let node = NewNode::named("large").zone("zone-z").label("disk", "ssd").taint("dedicated=db:NoSchedule");
    cluster.add_node(node.capacity("cpu", "8")).await.unwrap();
    let node = api.get_node("large").await;
    assert_eq!(node["metadata"]["labels"]["topology.kubernetes.io/zone"], "zone-z");
    assert_eq!(items(&node["spec"]["taints"]).iter().map(|it| &it["key"]).collect::<Vec<_>>(), ["dedicated"]);
    let why = cluster.why("default/big").await.unwrap();
    assert_eq!((why.node.as_deref(), why.nodes[0].node.as_str()), (Some("large"), "large"));
    assert!(why.nodes[0].score().is_some() && why.nodes[1].score().is_none(), "{why}");
}

#[tokio::test]
async fn a_mistake_is_named() {
    let (cluster, api) = start_with_nodes(2).await;
    api.create_pod("p", json!({})).await;
    api.create_pod("waiting", json!({"nodeSelector": {"no": "where"}})).await;
    for (outcome, expected) in [
        (cluster.stop_node("node1").await, r#"no simulated node "node1"; the cluster has node01, node02"#),
        (cluster.partition_zone("a").await, r#"no simulated zone "a"; the cluster has zone-a, zone-b"#),
        (cluster.add_node(NewNode::named("node01")).await, "already exists"),
        (cluster.add_node(NewNode::named("Big")).await, "cannot name a node"),
        (cluster.add_node(NewNode::named("n").taint("x")).await, "expected it to end in :NoSchedule"),
        (cluster.add_node(NewNode::named("n").capacity("cpus", "1")).await, "expected cpu, memory"),
        (cluster.add_node(NewNode::named("n").zone("no good")).await, "cannot register the node"),
        (cluster.containers("other/p").crash().await, r#"no pod "p" in the namespace "other""#),
        (cluster.containers("p").named("db").crash().await, r#"no container "db"; it has app"#),
        (cluster.containers("waiting").finish().await, "not on a node yet"),
        (cluster.add_pod_rule(PodRule::new().set("run-for", "5")).await, "run-for=5: expected a duration"),
        (cluster.add_pod_rule(PodRule::new().image("web")).await, "at least one setting"),
        (cluster.why("q").await.map(drop), r#"no pod "q""#),
    ] {
        let error = outcome.unwrap_err().to_string();
        assert!(error.contains(expected), "{error}");
    }
}
