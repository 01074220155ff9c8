//! The clock and settling.

use std::time::Duration;

use coracle::{Cluster, Fault, PodRule};
use coracle_scenario::{NODES, condition, is_ready, is_terminating};
use futures::{StreamExt, TryStreamExt};
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::Api;
use kube::api::{Patch, PatchParams, WatchEvent, WatchParams};
use serde_json::{Value, json};

use crate::fixtures::{advance, start_with, start_with_nodes, tainted_at, unix_now, unix_time};

const DAY: u64 = 86_400;
const JOBS: &str = "/apis/batch/v1/namespaces/default/jobs";

fn job_template() -> Value {
    json!({"spec": {"restartPolicy": "Never", "containers": [{"name": "app", "image": "backup"}]}})
}

#[tokio::test]
async fn a_stopped_node_is_lost_and_its_pods_evicted_on_time_within_one_advance() {
    let (cluster, api) = start_with_nodes(2).await;
    api.create_pod("p", json!({"nodeName": "node01"})).await;
    api.create_pod("stays", json!({"nodeName": "node01", "tolerations": [{"operator": "Exists"}]})).await;
    cluster.stop_node("node01").await.unwrap();
    let lease = api.get("/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases/node01").await;
    advance(&cluster, DAY).await;

    let node = api.get_node("node01").await;
    let pod = api.get_pod("p").await;
    let ready = condition(&node, "Ready");
    let disruption = condition(&pod, "DisruptionTarget");
    assert_eq!([&ready["status"], &disruption["reason"]], ["Unknown", "DeletionByTaintManager"]);
    let [renewed, lost] = [&lease["spec"]["renewTime"], &ready["lastTransitionTime"]].map(unix_time);
    let tainted = tainted_at(&node).unwrap();
    let evicted = unix_time(&disruption["lastTransitionTime"]);
    for (waited, due) in [(lost - renewed, 50), (tainted - lost, 0), (evicted - tainted, 300)] {
        assert!((due..due + 10).contains(&waited), "{waited} s where {due} were due");
    }
    assert!(is_terminating(&pod) && !is_ready(&api.get_pod("stays").await));

    cluster.restore_node("node01").await.unwrap();
    advance(&cluster, 10).await;
    assert!(api.get_pod("p").await.is_null() && is_ready(&api.get_pod("stays").await));
    assert!(api.get_node("node01").await["spec"]["taints"].is_null());
}

#[tokio::test]
async fn a_no_execute_taint_evicts_each_pod_when_its_toleration_ends() {
    let (cluster, api) = start_with_nodes(1).await;
    for (name, seconds) in [("briefly", Some(3600)), ("always", None)] {
        let toleration =
            json!({"key": "app", "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": seconds});
        api.create_pod(name, json!({"tolerations": [toleration]})).await;
    }
    api.create_pod("plain", json!({})).await;
    api.patch(&format!("{NODES}/node01"), json!({"spec": {"taints": [{"key": "app", "effect": "NoExecute"}]}})).await;
    assert!(api.get_pod("plain").await.is_null());
    advance(&cluster, 3500).await;
    assert!(is_ready(&api.get_pod("briefly").await));
    advance(&cluster, 100).await;
    assert!(api.get_pod("briefly").await.is_null() && is_ready(&api.get_pod("always").await));
}

#[tokio::test]
async fn healthy_nodes_stay_healthy_for_a_year() {
    let (cluster, api) = start_with_nodes(3).await;
    let before = api.list(NODES).await;
    let began = unix_now(&cluster).await;
    advance(&cluster, 365 * DAY).await;
    assert!(unix_now(&cluster).await - began >= 365 * 86_400);
    for (before, after) in before.iter().zip(api.list(NODES).await) {
        let [before, after] = [before, &after].map(|node| condition(node, "Ready"));
        assert_eq!(before["lastTransitionTime"], after["lastTransitionTime"]);
    }
    let error = cluster.advance(Duration::MAX).await.unwrap_err().to_string();
    assert!(error.contains("at most 100 years"), "{error}");
}

#[tokio::test]
async fn a_day_of_a_cron_job_runs_each_job_in_its_turn() {
    let (cluster, api) = start_with_nodes(1).await;
    cluster.add_pod_rule(PodRule::new().image("backup").set("run-for", "10m")).await.unwrap();
    // Start at half past the hour, so that the day neither begins nor ends during a run.
    advance(&cluster, (5400 - unix_now(&cluster).await % 3600).unsigned_abs()).await;
    let pod = json!({"spec": {"restartPolicy": "Never", "containers": [{"name": "app", "image": "backup:1"}]}});
    let spec = json!({"schedule": "0 * * * *", "timeZone": "UTC", "successfulJobsHistoryLimit": 30, "jobTemplate": {"spec": {"template": pod}}});
    let batch = "/apis/batch/v1/namespaces/default";
    api.create(&format!("{batch}/cronjobs"), json!({"metadata": {"name": "backup"}, "spec": spec})).await;
    let first = unix_now(&cluster).await / 3600 + 1;
    advance(&cluster, DAY).await;

    let jobs = api.list(&format!("{batch}/jobs")).await;
    let minutes = jobs.iter().map(|job| ["startTime", "completionTime"].map(|it| unix_time(&job["status"][it]) / 60));
    let expected = (first..first + 24).map(|hour| [hour * 60, hour * 60 + 10]);
    assert_eq!(Vec::from_iter(minutes), Vec::from_iter(expected));
}

#[tokio::test]
async fn each_status_report_renews_the_heartbeat_and_undoes_what_another_client_wrote() {
    let (cluster, api) = start_with_nodes(1).await;
    let info = api.get_node("node01").await["status"]["nodeInfo"].clone();
    for is_overwritten in [false, false, true, false] {
        if is_overwritten {
            api.patch("/api/v1/nodes/node01/status", json!({"status": {"nodeInfo": {"osImage": "other"}}})).await;
        }
        advance(&cluster, DAY).await;
        let node = api.get_node("node01").await;
        let ready = condition(&node, "Ready");
        assert!(unix_now(&cluster).await - unix_time(&ready["lastHeartbeatTime"]) < 60, "{ready}");
        assert_eq!((&ready["reason"], &node["status"]["nodeInfo"]), (&json!("KubeletReady"), &info));
    }
}

#[tokio::test]
async fn a_node_sends_no_heartbeat_at_each_pause_and_its_lease_is_fresh_at_the_end() {
    let (cluster, api) = start_with_nodes(2).await;
    let spec = json!({"schedule": "0 * * * *", "jobTemplate": {"spec": {"template": job_template()}}});
    api.create("/apis/batch/v1/namespaces/default/cronjobs", json!({"metadata": {"name": "c"}, "spec": spec})).await;
    let leases = Api::<Lease>::namespaced(cluster.client(), "kube-node-lease");
    let mut changes = leases.watch(&WatchParams::default().fields("metadata.name=node01"), "0").await.unwrap().boxed();
    let before = api.get_node("node01").await;
    advance(&cluster, DAY).await;

    let lease = api.get("/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases/node01").await;
    let node = api.get_node("node01").await;
    let now = unix_now(&cluster).await;
    for time in [&lease["spec"]["renewTime"], &condition(&node, "Ready")["lastHeartbeatTime"]] {
        assert!(now - unix_time(time) < 60, "{time}");
    }
    assert_eq!(condition(&node, "Ready")["lastTransitionTime"], condition(&before, "Ready")["lastTransitionTime"]);
    let mut renewals = 0;
    while let Some(change) = changes.try_next().await.unwrap() {
        let WatchEvent::Modified(renewed) = change else { continue };
        renewals += 1;
        if renewed.metadata.resource_version.as_deref() == lease["metadata"]["resourceVersion"].as_str() {
            break;
        }
    }
    assert!(renewals < 12, "{renewals} renewals in 24 runs");

    // What one advance has learnt of a node does not carry over to the next.
    cluster.partition_node("node01").await.unwrap();
    advance(&cluster, 60).await;
    assert!(!is_ready(&api.get_node("node01").await) && is_ready(&api.get_node("node02").await));
}

#[tokio::test]
async fn the_retries_of_a_stuck_object_thin_out_but_its_deadline_is_on_time() {
    let (cluster, api) = start_with_nodes(1).await;
    let fault = Fault::server_error().client("system:coracle:controllers").verb("create").kind("Pod");
    cluster.inject(fault.always()).await.unwrap();
    let spec = json!({"activeDeadlineSeconds": 10 * DAY, "template": job_template()});
    api.create(JOBS, json!({"metadata": {"name": "j"}, "spec": spec})).await;
    advance(&cluster, 20 * DAY).await;

    let status = &api.get(&format!("{JOBS}/j")).await["status"];
    let ran_for = unix_time(&status["conditions"][0]["lastTransitionTime"]) - unix_time(&status["startTime"]);
    assert!((864_000..864_030).contains(&ran_for), "{status}");
    let attempts = cluster.faults().await.unwrap()[0].injected;
    assert!((20..300).contains(&attempts), "{attempts}");
}

#[tokio::test]
async fn a_retry_is_on_time_after_a_change_or_a_fault_that_will_end() {
    let (cluster, api) = start_with_nodes(1).await;
    cluster.add_pod_rule(PodRule::new().image("backup").set("run-for", "12h")).await.unwrap();
    let quota = json!({"metadata": {"name": "q"}, "spec": {"hard": {"pods": "1"}}});
    api.create("/api/v1/namespaces/default/resourcequotas", quota).await;
    let create = async |name: &str| {
        api.create(JOBS, json!({"metadata": {"name": name}, "spec": {"template": job_template()}})).await;
    };
    let completed = async |name: &str| unix_time(&api.get(&format!("{JOBS}/{name}")).await["status"]["completionTime"]);
    create("first").await;
    create("second").await;
    advance(&cluster, 2 * DAY).await;
    let waited = completed("second").await - completed("first").await - 12 * 3600;
    assert!((0..60).contains(&waited), "{waited} s for the quota");

    let fault = Fault::server_error().client("system:coracle:controllers").verb("create").kind("Pod");
    cluster.inject(fault.times(100)).await.unwrap();
    create("third").await;
    advance(&cluster, 13 * 3600).await;
    assert!(completed("third").await > 0);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_hot_loop_is_named_by_settle_and_does_not_hold_up_the_clock() {
    let (cluster, api) = start_with_nodes(2).await;
    api.create("/api/v1/namespaces/default/configmaps", json!({"metadata": {"name": "counter"}})).await;
    let maps = Api::<ConfigMap>::default_namespaced(cluster.client_as("spinner"));
    let mut spinners = tokio::task::JoinSet::new();
    for maps in std::iter::repeat_n(maps, 4) {
        spinners.spawn(async move {
            for turn in 0_u64.. {
                let patch = Patch::Merge(json!({"data": {"turn": turn.to_string()}}));
                drop(maps.patch("counter", &PatchParams::default(), &patch).await);
            }
        });
    }
    advance(&cluster, DAY).await;
    assert!(api.list(NODES).await.iter().all(is_ready));
    let error = cluster.settle_with(Duration::from_secs(60), Duration::from_secs(1)).await.unwrap_err().to_string();
    assert!(error.contains("by spinner") && error.contains("patch configmaps, last default/counter"), "{error}");

    spinners.shutdown().await;
    cluster.settle().await.unwrap();
}

#[tokio::test]
async fn heartbeats_do_not_keep_a_cluster_from_settling() {
    let (cluster, api) = start_with(Cluster::builder().nodes(1).flag("--node-status-update-frequency=100ms")).await;
    api.create_pod("p", json!({})).await;
    cluster.settle().await.unwrap();
    assert!(is_ready(&api.get_pod("p").await));
}

#[tokio::test]
async fn an_api_only_cluster_has_a_clock_but_no_nodes() {
    let (cluster, api) = start_with(Cluster::builder().api_only()).await;
    let began = unix_now(&cluster).await;
    advance(&cluster, DAY).await;
    api.create_pod("p", json!({})).await;
    assert!(unix_time(&api.get_pod("p").await["metadata"]["creationTimestamp"]) >= began + 86_400);
    assert!(cluster.stop_node("node01").await.unwrap_err().to_string().contains("no simulated nodes"));
}

#[tokio::test]
async fn only_an_administrator_may_move_the_clock() {
    let (cluster, api) = start_with_nodes(0).await;
    let path = "/api/v1/namespaces/default/serviceaccounts/default/token";
    let issued = api.create(path, json!({"spec": {}})).await;
    let mut kubeconfig = coracle_kubeconfig::Kubeconfig::read(cluster.kubeconfig()).unwrap();
    kubeconfig.token = issued["status"]["token"].as_str().unwrap().to_owned();
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, kubeconfig.to_yaml()).unwrap();
    let refusal = coracle::Controls::connect(&file).await.unwrap().advance(Duration::ZERO).await.unwrap_err();
    assert!(refusal.to_string().contains("system:masters"), "{refusal}");
}
