//! Tests of the scheduler against a real API server.
#![expect(clippy::unwrap_used, reason = "a test may panic anywhere")]

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use coracle_apiserver::Identity;
use coracle_client::{Client, Context, Transport};
use coracle_scenario::{NODES, PODS, TestCluster, pod};
use serde_json::{Value, json};
use tokio::task::JoinHandle;
use tower::{BoxError, ServiceExt};

const EVENTS: &str = "/api/v1/namespaces/default/events";

fn start(context: Context) -> JoinHandle<anyhow::Result<()>> {
    tokio::spawn(coracle_scheduler::run(context, coracle_scheduler::Config::default()))
}

/// A cluster whose nodes have four cores each.
async fn cluster(nodes: &[&str]) -> TestCluster {
    let api = TestCluster::start_with(|config| {
        config.disable_admission_plugins = ["ServiceAccount", "TaintNodesByCondition"].map(String::from).into();
    })
    .await;
    for name in nodes {
        let status = json!({"capacity": {"cpu": "4", "memory": "8Gi", "pods": "110"}});
        api.create(NODES, json!({"metadata": {"name": name, "labels": {"name": name}}, "status": status})).await;
    }
    api
}

async fn submit(api: &TestCluster, name: &str, cpu: &str, spec: Value) -> String {
    let mut pod = pod(name, spec);
    pod["spec"]["containers"][0]["resources"] = json!({"requests": {"cpu": cpu}});
    api.create(PODS, pod).await;
    format!("{PODS}/{name}")
}

/// Waits until every pod is bound or refused, and counts them by node. Refused ones are under the empty name.
async fn outcome(api: &TestCluster) -> BTreeMap<String, usize> {
    let is_decided = |pod: &Value| pod["spec"]["nodeName"].is_string() || reason(pod) == "Unschedulable";
    let pods = api.wait_for(PODS, |pods| pods["items"].as_array().unwrap().iter().all(is_decided)).await;
    let mut counts = BTreeMap::new();
    for pod in pods["items"].as_array().unwrap() {
        *counts.entry(pod["spec"]["nodeName"].as_str().unwrap_or_default().to_owned()).or_default() += 1;
    }
    counts
}

fn counts<const N: usize>(counts: [(&str, usize); N]) -> BTreeMap<String, usize> {
    counts.map(|(node, count)| (node.to_owned(), count)).into()
}

fn reason(pod: &Value) -> &Value {
    &pod["status"]["conditions"][0]["reason"]
}

async fn event(api: &TestCluster, reason: &str) -> Value {
    let events = format!("{EVENTS}?fieldSelector=reason%3D{reason}");
    api.wait_for(&events, |events| events["items"][0].is_object()).await["items"][0].take()
}

#[tokio::test]
async fn a_pod_says_why_it_waits_and_is_bound_once_a_node_suits_it() {
    let api = cluster(&["a", "b"]).await;
    start(api.context(Identity::Scheduler));
    let path = submit(&api, "p", "1", json!({"nodeSelector": {"size": "large"}})).await;
    let waiting = api.wait_for(&path, |pod| reason(pod) == "Unschedulable").await;
    let message = waiting["status"]["conditions"][0]["message"].as_str().unwrap();
    assert!(message.starts_with("0/2 nodes are available: 2 node(s) didn't match Pod's node affinity/selector."));
    assert_eq!(event(&api, "FailedScheduling").await["message"], message);

    api.patch(&format!("{NODES}/b"), json!({"metadata": {"labels": {"size": "large"}}})).await;
    api.wait_for(&path, |pod| pod["spec"]["nodeName"] == "b").await;
    assert_eq!(event(&api, "Scheduled").await["message"], "Successfully assigned default/p to b");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_burst_fills_the_nodes_exactly_however_often_the_scheduler_restarts() {
    for restart_every in [100, 7] {
        let api = cluster(&["a", "b", "c"]).await;
        let mut scheduler = start(api.context(Identity::Scheduler));
        for n in 1..=60 {
            submit(&api, &format!("p{n:02}"), "250m", json!({})).await;
            if n % restart_every == 0 {
                scheduler.abort();
                assert!(scheduler.await.unwrap_err().is_cancelled());
                scheduler = start(api.context(Identity::Scheduler));
            }
        }
        assert_eq!(outcome(&api).await, counts([("", 12), ("a", 16), ("b", 16), ("c", 16)]));
    }
}

#[tokio::test]
async fn a_bind_whose_answer_is_lost_keeps_its_room() {
    let api = cluster(&["a"]).await;
    let binds = Arc::new(AtomicUsize::new(0));
    let real = api.transport(Identity::Scheduler);
    // The first bind never reaches the server. The second does, but its response is lost.
    let lossy = tower::service_fn(move |request: http::Request<_>| {
        let attempt = request.uri().path().ends_with("/Bind").then(|| binds.fetch_add(1, Ordering::SeqCst));
        let answer = real.clone().oneshot(request);
        async move {
            match attempt {
                Some(0) => Err(BoxError::from("lost")),
                Some(1) => answer.await.and(Err("lost".into())),
                _ => answer.await,
            }
        }
    });
    let first = submit(&api, "first", "3", json!({})).await;
    submit(&api, "second", "3", json!({})).await;
    let client = Client::new(Transport::direct(lossy, "").unwrap(), "scheduler");
    start(Context { client, ..api.context(Identity::Scheduler) });

    assert_eq!(event(&api, "Scheduled").await["involvedObject"]["name"], "first");
    assert_eq!(outcome(&api).await, counts([("", 1), ("a", 1)]));
    assert_eq!(api.get(&first).await["spec"]["nodeName"], "a");
}

#[tokio::test]
async fn an_urgent_pod_preempts_and_takes_the_room_when_its_victim_has_gone() {
    let api = cluster(&["a"]).await;
    api.create("/apis/scheduling.k8s.io/v1/priorityclasses", json!({"metadata": {"name": "high"}, "value": 9})).await;
    let victim = submit(&api, "victim", "3", json!({"nodeName": "a"})).await;
    let urgent = submit(&api, "urgent", "4", json!({"priorityClassName": "high"})).await;
    start(api.context(Identity::Scheduler));

    let leaving = api.wait_for(&victim, |pod| pod["metadata"]["deletionTimestamp"].is_string()).await;
    assert_eq!(reason(&leaving), "PreemptionByScheduler");
    assert_eq!(event(&api, "Preempted").await["involvedObject"]["name"], "victim");
    assert_eq!(api.get(&urgent).await["status"]["nominatedNodeName"], "a");
    let small = submit(&api, "small", "1", json!({})).await;
    api.wait_for(&small, |pod| reason(pod) == "Unschedulable").await;

    api.delete(&format!("{victim}?gracePeriodSeconds=0")).await;
    api.wait_for(&urgent, |pod| pod["spec"]["nodeName"] == "a").await;
}

#[tokio::test]
async fn a_claim_that_waits_for_its_pod_is_told_the_node_before_the_pod_is_bound() {
    let api = cluster(&["a", "b"]).await;
    let claims = "/api/v1/namespaces/default/persistentvolumeclaims";
    let class =
        json!({"metadata": {"name": "late"}, "provisioner": "x.io/y", "volumeBindingMode": "WaitForFirstConsumer"});
    api.create("/apis/storage.k8s.io/v1/storageclasses", class).await;
    let modes = ["ReadWriteOnce"];
    let size = json!({"storage": "1Gi"});
    let spec = json!({"storageClassName": "late", "accessModes": modes, "resources": {"requests": size}});
    api.create(claims, json!({"metadata": {"name": "c"}, "spec": spec})).await;
    let volumes = json!([{"name": "v", "persistentVolumeClaim": {"claimName": "c"}}]);
    let path = submit(&api, "p", "1", json!({"volumes": volumes, "nodeSelector": {"name": "b"}})).await;
    start(api.context(Identity::Scheduler));

    let claim = format!("{claims}/c");
    api.wait_for(&claim, |claim| claim["metadata"]["annotations"]["volume.kubernetes.io/selected-node"] == "b").await;
    assert!(api.get(&path).await["spec"]["nodeName"].is_null());

    let spec = json!({"accessModes": modes, "capacity": size, "hostPath": {"path": "/data"}});
    api.create("/api/v1/persistentvolumes", json!({"metadata": {"name": "v"}, "spec": spec})).await;
    let completed = json!({"pv.kubernetes.io/bind-completed": "yes"});
    api.patch(&claim, json!({"metadata": {"annotations": completed}, "spec": {"volumeName": "v"}})).await;
    api.wait_for(&path, |pod| pod["spec"]["nodeName"] == "b").await;
}
