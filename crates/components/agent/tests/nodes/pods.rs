use coracle_scenario::{CONFIG_MAPS, PODS, condition, is_ready};
use serde_json::{Value, json};

use crate::fleet::{Fleet, machine};

fn app(pod: &Value) -> &Value {
    &pod["status"]["containerStatuses"][0]
}

fn waits_for(reason: &str) -> impl Fn(&Value) -> bool {
    move |pod| app(pod)["state"]["waiting"]["reason"] == reason
}

fn is_in(phase: &str) -> impl Fn(&Value) -> bool {
    move |pod| pod["status"]["phase"] == phase
}

/// A spec whose one container has these fields too.
fn container(mut fields: Value) -> Value {
    (fields["name"], fields["image"]) = (json!("app"), json!("app:1"));
    json!({"containers": [fields]})
}

#[tokio::test]
async fn a_pod_starts_in_order_and_ends_in_a_final_phase_before_it_goes() {
    let fleet = Fleet::of(&["a"]).await;
    let started = fleet.run("p", json!({"initContainers": [{"name": "setup", "image": "setup:1"}]})).await;
    assert_eq!([&started["status"]["podIP"], &started["status"]["hostIP"]], ["10.128.0.2", "192.0.2.1"]);
    let mut changes = fleet.call("GET", &format!("{PODS}?watch=true")).watch().await;
    fleet.delete(&format!("{PODS}/p")).await;
    let last = loop {
        let change = changes.next().await;
        if change["type"] == "DELETED" {
            break change;
        }
    };
    assert_eq!(last["object"]["status"]["phase"], "Succeeded");

    let events = fleet.events("p", "Killing").await;
    let told: Vec<_> = events.iter().map(|it| json!([it["reason"], it["involvedObject"]["fieldPath"]])).collect();
    let start = |path| ["Pulling", "Pulled", "Created", "Started"].map(|reason| json!([reason, path]));
    assert_eq!(told[..8], [start("spec.initContainers{setup}"), start("spec.containers{app}")].concat());
}

#[tokio::test]
async fn a_container_that_is_slow_to_stop_is_killed_when_its_grace_period_ends() {
    let fleet = Fleet::of(&["a"]).await;
    fleet.bind("p", json!({"terminationGracePeriodSeconds": 600}), &[("stop-after", "1h")]).await;
    fleet.pod("p", is_ready).await;
    fleet.patch(&format!("{PODS}/p"), json!({"metadata": {"finalizers": ["x.io/hold"]}})).await;
    fleet.delete(&format!("{PODS}/p")).await;
    fleet.events("p", "Killing").await;
    fleet.pod("p", is_in("Running")).await;
    fleet.pass(600).await;
    assert_eq!(app(&fleet.pod("p", is_in("Failed")).await)["state"]["terminated"]["exitCode"], 137);
}

#[tokio::test]
async fn a_container_over_its_memory_limit_is_killed_and_backs_off() {
    let fleet = Fleet::of(&["a"]).await;
    fleet.bind("p", container(json!({"resources": {"limits": {"memory": "64Mi"}}})), &[("memory", "65Mi")]).await;
    fleet.events("p", "BackOff").await;
    let backing_off =
        |pod: &Value| app(pod)["state"]["waiting"]["message"].as_str().is_some_and(|it| it.contains("300s"));
    let pod = fleet.in_time(&format!("{PODS}/p"), backing_off).await;
    assert!(waits_for("CrashLoopBackOff")(&pod) && is_in("Running")(&pod));
    assert_eq!(app(&pod)["lastState"]["terminated"]["reason"], "OOMKilled");
}

#[tokio::test]
async fn a_new_image_restarts_the_container_once_it_can_be_pulled() {
    let fleet = Fleet::of(&["a"]).await;
    let (path, first) = (format!("{PODS}/p"), fleet.run("p", json!({"tolerations": [{"operator": "Exists"}]})).await);
    let script = |error: Option<&str>| json!({"annotations": {"sim.coracle.dev/pull-error": error}});
    let spec = json!({"containers": [{"name": "app", "image": "app:2"}]});
    fleet.patch(&path, json!({"metadata": script(Some("not found")), "spec": spec})).await;
    fleet.in_time(&path, waits_for("ImagePullBackOff")).await;
    fleet.patch(&path, json!({"metadata": script(None)})).await;
    let second = fleet.in_time(&path, is_ready).await;
    assert_eq!([&app(&second)["restartCount"], &second["status"]["observedGeneration"]], [1, 2]);
    assert_eq!(app(&second)["lastState"]["terminated"]["containerID"], app(&first)["containerID"]);
}

#[tokio::test]
async fn a_restarted_agent_adopts_its_pods_with_their_addresses_and_their_room() {
    let mut fleet = Fleet::of(&["a"]).await;
    let large = || container(json!({"resources": {"requests": {"cpu": "3"}}}));
    let before = fleet.run("old", large()).await;
    fleet.kill("a").await;
    fleet.bind("large", large(), &[]).await;
    fleet.start(machine("a")).await;
    assert_eq!(fleet.pod("large", is_in("Failed")).await["status"]["reason"], "OutOfcpu");
    assert_eq!(fleet.run("new", json!({})).await["status"]["podIP"], "10.128.0.3");
    assert_eq!(fleet.run("host", json!({"hostNetwork": true})).await["status"]["podIP"], "192.0.2.1");
    assert_eq!(fleet.pod("old", is_ready).await, before);
}

#[tokio::test]
async fn a_pod_is_held_until_what_it_draws_on_appears() {
    let fleet = Fleet::of(&["a"]).await;
    let mut spec = container(json!({
        "env": [{"name": "A", "valueFrom": {"configMapKeyRef": {"name": "settings", "key": "a"}}}],
        "envFrom": [{"secretRef": {"name": "extra", "optional": true}}],
        "volumeMounts": [{"name": "keys", "mountPath": "/keys"}],
    }));
    spec["volumes"] = json!([{"name": "keys", "secret": {"secretName": "keys"}}]);
    fleet.bind("p", spec, &[]).await;
    fleet.events("p", "FailedMount").await;
    fleet.pod("p", waits_for("ContainerCreating")).await;
    fleet.create("/api/v1/namespaces/default/secrets", json!({"metadata": {"name": "keys"}})).await;
    fleet.pod("p", waits_for("CreateContainerConfigError")).await;
    fleet.create(CONFIG_MAPS, json!({"metadata": {"name": "settings"}})).await;
    let lack = "couldn't find key a in ConfigMap default/settings";
    fleet.pod("p", |pod| app(pod)["state"]["waiting"]["message"] == lack).await;
    fleet.patch(&format!("{CONFIG_MAPS}/settings"), json!({"data": {"a": "1"}})).await;
    fleet.pod("p", is_ready).await;
}

#[tokio::test]
async fn a_task_ends_with_its_sidecar_or_at_its_deadline() {
    let fleet = Fleet::of(&["a"]).await;
    let sidecar = json!({"name": "side", "image": "side:1", "restartPolicy": "Always"});
    let spec = json!({"restartPolicy": "Never", "initContainers": [sidecar], "activeDeadlineSeconds": 600});
    for (name, length) in [("quick", "5m"), ("slow", "15m")] {
        fleet.bind(name, spec.clone(), &[("run-for", length)]).await;
        fleet.pod(name, is_ready).await;
    }
    fleet.pass(3600).await;
    let quick = fleet.pod("quick", is_in("Succeeded")).await;
    assert!(quick["status"]["initContainerStatuses"][0]["state"]["terminated"].is_object());
    assert_eq!(fleet.pod("slow", is_in("Failed")).await["status"]["reason"], "DeadlineExceeded");
}

#[tokio::test]
async fn a_readiness_gate_holds_a_pod_back_and_a_malformed_script_does_not() {
    let fleet = Fleet::of(&["a"]).await;
    fleet.bind("p", json!({"readinessGates": [{"conditionType": "x.io/gate"}]}), &[("ready", "no")]).await;
    fleet.events("p", "InvalidAnnotation").await;
    fleet.pod("p", |pod| condition(pod, "Ready")["reason"] == "ReadinessGatesNotReady").await;
    let open = json!({"status": {"conditions": [{"type": "x.io/gate", "status": "True"}]}});
    fleet.patch(&format!("{PODS}/p/status"), open).await;
    fleet.pod("p", is_ready).await;
}
