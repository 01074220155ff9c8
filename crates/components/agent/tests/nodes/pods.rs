//! Tests of the life cycle of pods with simulated containers.

use coracle_scenario::{CONFIG_MAPS, PODS, condition, is_ready};
use serde_json::{Value, json};

use crate::fixtures::{advance, advance_until, create_bound_pod, machine, run_pod, start_agent, start_cluster};

fn container_status(pod: &Value) -> &Value {
    &pod["status"]["containerStatuses"][0]
}

fn is_waiting_with(reason: &str) -> impl Fn(&Value) -> bool {
    move |pod| container_status(pod)["state"]["waiting"]["reason"] == reason
}

fn has_phase(phase: &str) -> impl Fn(&Value) -> bool {
    move |pod| pod["status"]["phase"] == phase
}

/// Returns a pod spec whose one container also has these fields.
fn container(mut fields: Value) -> Value {
    (fields["name"], fields["image"]) = (json!("app"), json!("app:1"));
    json!({"containers": [fields]})
}

#[tokio::test]
async fn a_pod_starts_in_order_and_reaches_a_final_phase_before_it_is_removed() {
    let cluster = start_cluster(&["a"]).await;
    let started = run_pod(&cluster, "p", json!({"initContainers": [{"name": "setup", "image": "setup:1"}]})).await;
    assert_eq!([&started["status"]["podIP"], &started["status"]["hostIP"]], ["10.128.0.2", "192.0.2.1"]);
    let mut changes = cluster.request("GET", &format!("{PODS}?watch=true")).watch().await;
    cluster.delete(&format!("{PODS}/p")).await;
    let last = loop {
        let change = changes.next().await;
        if change["type"] == "DELETED" {
            break change;
        }
    };
    assert_eq!(last["object"]["status"]["phase"], "Succeeded");

    let events = cluster.wait_for_event("p", "Killing").await;
    let recorded: Vec<_> = events.iter().map(|it| json!([it["reason"], it["involvedObject"]["fieldPath"]])).collect();
    let start = |path| ["Pulling", "Pulled", "Created", "Started"].map(|reason| json!([reason, path]));
    assert_eq!(recorded[..8], [start("spec.initContainers{setup}"), start("spec.containers{app}")].concat());
}

#[tokio::test]
async fn a_container_that_is_slow_to_stop_is_killed_when_its_grace_period_ends() {
    let cluster = start_cluster(&["a"]).await;
    create_bound_pod(&cluster, "p", json!({"terminationGracePeriodSeconds": 600}), &[("stop-after", "1h")]).await;
    cluster.wait_for_pod("p", is_ready).await;
    cluster.patch(&format!("{PODS}/p"), json!({"metadata": {"finalizers": ["x.io/hold"]}})).await;
    cluster.delete(&format!("{PODS}/p")).await;
    cluster.wait_for_event("p", "Killing").await;
    cluster.wait_for_pod("p", has_phase("Running")).await;
    advance(&cluster, 600).await;
    assert_eq!(
        container_status(&cluster.wait_for_pod("p", has_phase("Failed")).await)["state"]["terminated"]["exitCode"],
        137
    );
}

#[tokio::test]
async fn a_container_over_its_memory_limit_is_killed_and_backs_off() {
    let cluster = start_cluster(&["a"]).await;
    create_bound_pod(
        &cluster,
        "p",
        container(json!({"resources": {"limits": {"memory": "64Mi"}}})),
        &[("memory", "65Mi")],
    )
    .await;
    cluster.wait_for_event("p", "BackOff").await;
    let backing_off = |pod: &Value| {
        container_status(pod)["state"]["waiting"]["message"].as_str().is_some_and(|it| it.contains("300s"))
    };
    let pod = advance_until(&cluster, &format!("{PODS}/p"), backing_off).await;
    assert!(is_waiting_with("CrashLoopBackOff")(&pod) && has_phase("Running")(&pod));
    assert_eq!(container_status(&pod)["lastState"]["terminated"]["reason"], "OOMKilled");
}

#[tokio::test]
async fn a_new_image_restarts_the_container_once_it_can_be_pulled() {
    let cluster = start_cluster(&["a"]).await;
    let path = format!("{PODS}/p");
    let first = run_pod(&cluster, "p", json!({"tolerations": [{"operator": "Exists"}]})).await;
    let script = |error: Option<&str>| json!({"annotations": {"sim.coracle.dev/pull-error": error}});
    let spec = json!({"containers": [{"name": "app", "image": "app:2"}]});
    cluster.patch(&path, json!({"metadata": script(Some("not found")), "spec": spec})).await;
    advance_until(&cluster, &path, is_waiting_with("ImagePullBackOff")).await;
    cluster.patch(&path, json!({"metadata": script(None)})).await;
    let second = advance_until(&cluster, &path, is_ready).await;
    assert_eq!([&container_status(&second)["restartCount"], &second["status"]["observedGeneration"]], [1, 2]);
    assert_eq!(
        container_status(&second)["lastState"]["terminated"]["containerID"],
        container_status(&first)["containerID"]
    );
}

#[tokio::test]
async fn a_restarted_agent_adopts_its_pods_with_their_addresses_and_resources() {
    let cluster = start_cluster(&["a"]).await;
    let large = || container(json!({"resources": {"requests": {"cpu": "3"}}}));
    let before = run_pod(&cluster, "old", large()).await;
    cluster.kill_component("a").await;
    create_bound_pod(&cluster, "large", large(), &[]).await;
    start_agent(&cluster, machine("a")).await;
    assert_eq!(cluster.wait_for_pod("large", has_phase("Failed")).await["status"]["reason"], "OutOfcpu");
    assert_eq!(run_pod(&cluster, "new", json!({})).await["status"]["podIP"], "10.128.0.3");
    assert_eq!(run_pod(&cluster, "host", json!({"hostNetwork": true})).await["status"]["podIP"], "192.0.2.1");
    assert_eq!(cluster.wait_for_pod("old", is_ready).await, before);
}

#[tokio::test]
async fn a_pod_waits_for_its_secrets_and_config_maps() {
    let cluster = start_cluster(&["a"]).await;
    let mut spec = container(json!({
        "env": [{"name": "A", "valueFrom": {"configMapKeyRef": {"name": "settings", "key": "a"}}}],
        "envFrom": [{"secretRef": {"name": "extra", "optional": true}}],
        "volumeMounts": [{"name": "keys", "mountPath": "/keys"}],
    }));
    spec["volumes"] = json!([{"name": "keys", "secret": {"secretName": "keys"}}]);
    create_bound_pod(&cluster, "p", spec, &[]).await;
    cluster.wait_for_event("p", "FailedMount").await;
    cluster.wait_for_pod("p", is_waiting_with("ContainerCreating")).await;
    cluster.create("/api/v1/namespaces/default/secrets", json!({"metadata": {"name": "keys"}})).await;
    cluster.wait_for_pod("p", is_waiting_with("CreateContainerConfigError")).await;
    cluster.create(CONFIG_MAPS, json!({"metadata": {"name": "settings"}})).await;
    let message = "couldn't find key a in ConfigMap default/settings";
    cluster.wait_for_pod("p", |pod| container_status(pod)["state"]["waiting"]["message"] == message).await;
    cluster.patch(&format!("{CONFIG_MAPS}/settings"), json!({"data": {"a": "1"}})).await;
    cluster.wait_for_pod("p", is_ready).await;
}

#[tokio::test]
async fn a_task_ends_with_its_sidecar_or_at_its_deadline() {
    let cluster = start_cluster(&["a"]).await;
    let sidecar = json!({"name": "side", "image": "side:1", "restartPolicy": "Always"});
    let spec = json!({"restartPolicy": "Never", "initContainers": [sidecar], "activeDeadlineSeconds": 600});
    for (name, length) in [("quick", "5m"), ("slow", "15m")] {
        create_bound_pod(&cluster, name, spec.clone(), &[("run-for", length)]).await;
        cluster.wait_for_pod(name, is_ready).await;
    }
    advance(&cluster, 3600).await;
    let quick = cluster.wait_for_pod("quick", has_phase("Succeeded")).await;
    assert!(quick["status"]["initContainerStatuses"][0]["state"]["terminated"].is_object());
    assert_eq!(cluster.wait_for_pod("slow", has_phase("Failed")).await["status"]["reason"], "DeadlineExceeded");
}

#[tokio::test]
async fn a_readiness_gate_holds_a_pod_back_and_a_malformed_script_does_not() {
    let cluster = start_cluster(&["a"]).await;
    create_bound_pod(&cluster, "p", json!({"readinessGates": [{"conditionType": "x.io/gate"}]}), &[("ready", "no")])
        .await;
    cluster.wait_for_event("p", "InvalidAnnotation").await;
    cluster.wait_for_pod("p", |pod| condition(pod, "Ready")["reason"] == "ReadinessGatesNotReady").await;
    let open = json!({"status": {"conditions": [{"type": "x.io/gate", "status": "True"}]}});
    cluster.patch(&format!("{PODS}/p/status"), open).await;
    cluster.wait_for_pod("p", is_ready).await;
}
