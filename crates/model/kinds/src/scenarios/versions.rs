//! Tests of the rules that Kubernetes 1.34 has under no gate, so that no corpus can be recorded for them, and of objects
//! that were stored under another profile.

use coracle_api::{Gate, Profile, Version};
use coracle_json::{Value, json};

use super::{deployment, job, kind_in, object, pod, service, with, write_in};
use crate::{ValueExt, Write, WriteTarget};

const V1_34: Profile = Profile::of(Version::V1_34);
const V1_35: Profile = Profile::of(Version::V1_35);
const V1_36: Profile = Profile::of(Version::V1_36);
const RESIZE: WriteTarget = WriteTarget::Subresource("resize");

fn created(profile: Profile, object: Value) -> Value {
    let (stored, errors) = write_in(profile, object, None, WriteTarget::Main);
    assert_eq!(errors, [""; 0]);
    stored
}

/// Returns the errors of a write under 1.34, 1.35 and 1.36.
fn errors(object: &Value, old: Option<&Value>, target: WriteTarget) -> [String; 3] {
    [V1_34, V1_35, V1_36].map(|profile| write_in(profile, object.clone(), old, target).1.join(", "))
}

fn errors_of_change(old: &Value, path: &str, value: Value, target: WriteTarget) -> [String; 3] {
    errors(&with(old.clone(), path, value), Some(old), target)
}

fn container(name: &str, path: &str, value: Value) -> Value {
    json!([with(json!({"name": name, "image": "nginx"}), path, value)])
}

#[test]
fn a_rule_may_restart_all_containers_from_1_36() {
    let rules = json!([{"action": "RestartAllContainers", "exitCodes": {"operator": "In", "values": [7]}}]);
    let sidecar = json!([{"name": "i", "image": "nginx", "restartPolicy": "Always", "restartPolicyRules": rules}]);
    let pod = with(with(pod(), "spec.initContainers", sidecar), "spec.restartPolicy", json!("Never"));
    assert_eq!(errors(&pod, None, WriteTarget::Main), ["", "Forbidden spec.initContainers[0].restartPolicyRules", ""]);

    let state = |state: Value| json!([{"name": "c", "state": state}]);
    let restart = |profile, pod: Value| {
        let ended =
            with(created(profile, pod), "status.containerStatuses", state(json!({"terminated": {"exitCode": 0}})));
        let waiting = with(ended.clone(), "status.containerStatuses", state(json!({"waiting": {}})));
        write_in(profile, waiting, Some(&ended), WriteTarget::STATUS).1.join(", ")
    };
    assert_eq!(restart(V1_36, pod.clone()), "");
    assert_eq!(restart(V1_34, pod), "Forbidden status.containerStatuses[0].state");
}

#[test]
fn pod_level_resources_and_init_containers_can_be_resized_from_1_36() {
    let old = created(V1_34, with(pod(), "spec.resources.requests", json!({"cpu": "1"})));
    let resized = with(old.clone(), "spec.resources.requests.cpu", json!("2"));
    assert_eq!(errors(&resized, Some(&old), RESIZE), ["Forbidden []", "Forbidden []", ""]);
    assert_eq!(write_in(V1_36, resized, Some(&old), RESIZE).0.text("spec.resources.requests.cpu"), "2");
    let [.., removed] = errors_of_change(&old, "spec.resources.requests", json!({"memory": "1Gi"}), RESIZE);
    assert_eq!(removed, "Forbidden spec.resources.requests");

    let init = |cpu: &str| container("i", "resources.requests.cpu", json!(cpu));
    let old = created(V1_34, with(pod(), "spec.initContainers", init("1")));
    assert_eq!(
        errors_of_change(&old, "spec.initContainers", init("2"), RESIZE),
        ["Forbidden spec", "Forbidden spec", ""]
    );
}

#[test]
fn a_resize_cannot_add_other_resources_from_1_35() {
    let added = container("c", "resources.requests.ephemeral-storage", json!("1Gi"));
    let found = errors_of_change(&created(V1_34, pod()), "spec.containers", added, RESIZE);
    assert_eq!(found, ["", "Forbidden spec", "Forbidden spec"]);
}

#[test]
fn a_suspended_job_without_active_pods_can_change_more_from_1_36() {
    let change = |old: &Value, path: &str, value| errors_of_change(old, path, value, WriteTarget::Main);
    let larger = || container("c", "resources.requests.cpu", json!("2"));
    let fixed = "Invalid spec.template";
    let unstarted = created(V1_34, with(job(), "spec.suspend", json!(true)));
    assert_eq!(change(&unstarted, "spec.template.spec.containers", larger()), [fixed, fixed, ""]);
    let other_image = container("c", "image", json!("httpd"));
    assert_eq!(change(&unstarted, "spec.template.spec.containers", other_image)[2], "Invalid spec.template.spec");

    let status = json!({"startTime": "2026-01-01T00:00:00Z", "conditions": [{"type": "Suspended", "status": "True"}]});
    let stopped = with(unstarted, "status", status);
    assert_eq!(change(&stopped, "spec.template.spec.nodeSelector", json!({"a": "b"})), [fixed, fixed, ""]);
    let stopping = with(stopped, "status.active", json!(1));
    assert_eq!(change(&stopping, "spec.template.spec.nodeSelector", json!({"a": "b"})), [fixed; 3]);
    assert_eq!(change(&stopping, "spec.template.spec.containers", larger()), [fixed; 3]);
}

#[test]
fn what_only_a_later_version_rejects_may_stay_in_a_stored_object() {
    let restarting =
        container("i", "resizePolicy", json!([{"resourceName": "cpu", "restartPolicy": "RestartContainer"}]));
    let policy = object("networking.k8s.io/v1", "NetworkPolicy", json!({}));
    for (object, error) in [
        (
            with(deployment(), "spec.template.spec.initContainers", restarting),
            "Invalid spec.template.spec.initContainers[0].resizePolicy[0].restartPolicy",
        ),
        (with(service(), "spec.externalIPs", json!(["192.0.02.1"])), "Invalid spec.externalIPs[0]"),
        (
            with(policy, "spec.egress", json!([{"to": [{"ipBlock": {"cidr": "10.0.0.1/8"}}]}])),
            "Invalid spec.egress[0].to[0].ipBlock.cidr",
        ),
    ] {
        assert_eq!(errors(&object, None, WriteTarget::Main), ["", "", error]);
        let old = created(V1_34, object);
        assert_eq!(errors_of_change(&old, "metadata.labels", json!({"a": "b"}), WriteTarget::Main), [""; 3]);
    }
}

#[test]
fn a_gate_that_is_off_keeps_the_values_that_the_stored_object_has() {
    let unmasked = container("c", "securityContext.procMount", json!("Unmasked"));
    for (gate, path, value) in [
        (Gate::ContainerRestartRules, "spec.containers", container("c", "restartPolicy", json!("Never"))),
        (Gate::ImageVolume, "spec.volumes", json!([{"name": "v", "image": {"reference": "data:1"}}])),
        (Gate::HostnameOverride, "spec.hostnameOverride", json!("web")),
        (Gate::ProcMountType, "spec.containers", unmasked),
    ] {
        let pod = with(with(pod(), "spec.hostUsers", json!(false)), path, value);
        let off = V1_34.with(gate, false);
        let old = created(V1_34.with(gate, true), pod.clone());
        assert_ne!(created(off, pod)["spec"], old["spec"], "{gate:?}");
        assert_eq!(write_in(off, old.clone(), Some(&old), WriteTarget::Main), (old.clone(), Vec::new()), "{gate:?}");
    }
}

#[test]
fn the_fields_of_later_versions_are_validated() {
    let mut node = object("v1", "Node", json!({}));
    node.remove_field("metadata.namespace");
    let driver = with(with(node.clone(), "apiVersion", json!("storage.k8s.io/v1")), "kind", json!("CSIDriver"));
    let features = json!(["Beta", "Alpha", "Alpha", "lower"]);
    for (object, expected) in [
        (
            with(node, "status.declaredFeatures", features),
            "Invalid status.declaredFeatures[3], Invalid status.declaredFeatures[1], Duplicate status.declaredFeatures[2]",
        ),
        (with(driver, "spec.serviceAccountTokenInSecrets", json!(true)), "Invalid spec.serviceAccountTokenInSecrets"),
    ] {
        assert_eq!(write_in(V1_36, object, None, WriteTarget::Main).1.join(", "), expected);
    }
}

#[test]
fn a_toleration_compares_integers_only_under_its_gate() {
    let tolerant = |value| with(pod(), "spec.tolerations", json!([{"key": "sla", "operator": "Gt", "value": value}]));
    let on = V1_35.with(Gate::TaintTolerationComparisonOperators, true);
    assert_eq!(errors(&tolerant("-5"), None, WriteTarget::Main), ["NotSupported spec.tolerations[0].operator"; 3]);
    assert_eq!(write_in(on, tolerant("05"), None, WriteTarget::Main).1, ["Invalid spec.tolerations[0].value"]);
    let old = created(on, tolerant("-5"));
    assert_eq!(errors(&old, Some(&old), WriteTarget::Main), [""; 3]);
}

#[test]
fn a_runtime_class_never_compares_and_names_its_tolerations_once_from_1_35() {
    let class =
        json!({"apiVersion": "node.k8s.io/v1", "kind": "RuntimeClass", "metadata": {"name": "a"}, "handler": "a"});
    let class = with(class, "scheduling.tolerations", json!([{"key": "sla", "operator": "Gt", "value": "5"}]));
    let on = V1_35.with(Gate::TaintTolerationComparisonOperators, true);
    let [before, after] = [V1_34, on].map(|profile| write_in(profile, class.clone(), None, WriteTarget::Main).1);
    assert_eq!(before, ["NotSupported scheduling.tolerations.tolerations[0].operator"]);
    assert_eq!(after, ["NotSupported scheduling.tolerations[0].operator"]);
}

#[test]
fn later_versions_warn_about_more_in_a_service() {
    let service = with(
        with(service(), "spec.externalIPs", json!(["192.0.2.1"])),
        "spec.trafficDistribution",
        json!("PreferClose"),
    );
    let warned = [V1_34, V1_35, V1_36].map(|profile| {
        let write = Write { profile, ..Write::new(None, WriteTarget::Main, Default::default()) };
        let warnings = kind_in(profile, &service).strategy.warnings(&created(profile, service.clone()), write);
        warnings.iter().filter_map(|warning| warning.split([' ', ':']).next()).collect::<Vec<_>>().join(", ")
    });
    assert_eq!(warned, ["", "spec.trafficDistribution", "spec.externalIPs, spec.trafficDistribution"]);
}

#[test]
fn a_version_decides_the_columns() {
    let account = json!({"apiVersion": "v1", "kind": "ServiceAccount"});
    assert_eq!([V1_34, V1_35].map(|profile| kind_in(profile, &account).strategy.columns().len()), [3, 2]);
    let info = json!({"kernelVersion": "6.8", "architecture": "amd64"});
    let node = json!({"apiVersion": "v1", "kind": "Node", "status": {"nodeInfo": info}});
    let kernels =
        [V1_35, V1_36].map(|profile| kind_in(profile, &node).strategy.cells(&node, Default::default())[8].clone());
    assert_eq!(kernels, [json!("6.8"), json!("6.8 (amd64)")]);
}

#[test]
fn only_the_status_subresource_writes_the_status_of_a_service_cidr_from_1_36() {
    let mut ranges = object("networking.k8s.io/v1", "ServiceCIDR", json!({"cidrs": ["10.0.0.0/24"]}));
    ranges.remove_field("metadata.namespace");
    ranges.put("status.conditions", json!([{"type": "Ready", "status": "True"}]));
    assert_eq!([V1_35, V1_36].map(|profile| created(profile, ranges.clone()).has("status.conditions")), [true, false]);
}

#[test]
fn the_default_ingress_class_is_marked_from_1_36() {
    let class = object("networking.k8s.io/v1", "IngressClass", json!({"controller": "example.com/c"}));
    let class = with(class, "metadata.annotations", json!({"ingressclass.kubernetes.io/is-default-class": "true"}));
    let is_marked = |profile| {
        let cells = kind_in(profile, &class).strategy.cells(&class, Default::default());
        cells[0].as_str().is_some_and(|name| name.ends_with(" (default)"))
    };
    assert_eq!([V1_34, V1_35, V1_36].map(is_marked), [false, false, true]);
}
