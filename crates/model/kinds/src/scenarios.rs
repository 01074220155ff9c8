//! Tests that take writes through a kind's whole strategy, as the API server does.

mod operators;
mod versions;

use coracle_api::Profile;
use coracle_json::{Value, json};
use coracle_schema::protobuf;

use crate::{Kind, ValueExt, Write, WriteTarget, builtin};

fn kind_of(object: &Value) -> Kind {
    kind_in(Profile::default(), object)
}

fn kind_in(profile: Profile, object: &Value) -> Kind {
    let is_its = |kind: &Kind| object["kind"] == *kind.name && object["apiVersion"] == kind.resource.api_version();
    builtin(profile).into_iter().find(is_its).unwrap()
}

/// Returns the object as it would be stored, and its errors as `Reason path`.
fn write(object: Value, old: Option<&Value>, target: WriteTarget) -> (Value, Vec<String>) {
    write_in(Profile::default(), object, old, target)
}

fn write_in(profile: Profile, mut object: Value, old: Option<&Value>, target: WriteTarget) -> (Value, Vec<String>) {
    let Kind { strategy, schema, .. } = kind_in(profile, &object);
    let write = Write { profile, ..Write::new(old, target, Default::default()) };
    assert_eq!(strategy.normalise(&schema, &mut object), Ok(Vec::new()));
    strategy.default(&schema, &mut object);
    strategy.prepare(&mut object, write);
    let causes = strategy.validate(&object, write).into_iter();
    (object, causes.map(|cause| format!("{} {}", cause.reason.replace("FieldValue", ""), cause.field)).collect())
}

fn created(object: Value) -> Value {
    let (stored, errors) = write(object, None, WriteTarget::Main);
    assert_eq!(errors, [""; 0]);
    stored
}

fn object(api_version: &str, kind: &str, spec: Value) -> Value {
    json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": "a", "namespace": "b", "uid": "c"}, "spec": spec})
}

fn with(mut object: Value, path: &str, value: Value) -> Value {
    object.put(path, value);
    object
}

fn pod() -> Value {
    object("v1", "Pod", json!({"containers": [{"name": "c", "image": "nginx"}]}))
}

fn template() -> Value {
    json!({"metadata": {"labels": {"app": "a"}}, "spec": pod()["spec"]})
}

fn deployment() -> Value {
    object("apps/v1", "Deployment", json!({"selector": {"matchLabels": {"app": "a"}}, "template": template()}))
}

fn job() -> Value {
    object("batch/v1", "Job", json!({"template": with(template(), "spec.restartPolicy", json!("Never"))}))
}

fn service() -> Value {
    object(
        "v1",
        "Service",
        json!({"type": "NodePort", "clusterIP": "10.96.0.9", "ports": [{"port": 80, "nodePort": 30080}]}),
    )
}

const EXTENSION_FIELD: &str =
    "spec.template.spec.affinity.nodeAffinity.requiredDuringSchedulingRequiredDuringExecution";

#[test]
fn every_row_is_served() {
    assert_eq!(
        crate::all_builtin(Default::default()).len(),
        crate::groups::ALL.iter().map(|group| group.rows.len()).sum::<usize>()
    );
}

#[test]
fn a_create_fills_in_what_the_server_owns() {
    for (object, path, expected) in [
        (pod(), "/spec/containers/0/imagePullPolicy", json!("Always")),
        (pod(), "/status", json!({"phase": "Pending", "qosClass": "BestEffort"})),
        (
            with(pod(), "spec.resources.limits", json!({"cpu": 1, "memory": "1Gi"})),
            "/status/qosClass",
            json!("Guaranteed"),
        ),
        (with(pod(), "spec.serviceAccount", json!("old")), "/spec/serviceAccountName", json!("old")),
        (deployment(), "/spec/template/spec/containers/0/terminationMessagePolicy", json!("File")),
        (with(deployment(), "status.replicas", json!(3)), "/status", json!({})),
        (job(), "/metadata/labels/controller-uid", json!("c")),
        (service(), "/spec/clusterIPs", json!(["10.96.0.9"])),
    ] {
        assert_eq!(created(object).pointer(path), Some(&expected), "{path}");
    }
}

#[test]
fn an_error_is_reported_with_its_path() {
    for (object, path, value, error) in [
        (pod(), "spec.containers", json!([]), "Required spec.containers"),
        (pod(), "spec.volumes", json!([{"name": "v", "secret": {}}]), "Required spec.volumes[0].secret.secretName"),
        (pod(), "spec.dnsPolicy", json!("None"), "Required spec.dnsConfig"),
        (pod(), "metadata.labels", json!({"a b": ""}), "Invalid metadata.labels"),
        (deployment(), "spec.selector.matchLabels.app", json!("b"), "Invalid spec.template.metadata.labels"),
        (deployment(), EXTENSION_FIELD, json!({}), &format!("Required {EXTENSION_FIELD}.nodeSelectorTerms")),
        (job(), "spec.backoffLimitPerIndex", json!(1), "Invalid spec.backoffLimitPerIndex"),
        (service(), "spec.type", json!("ClusterIP"), "Forbidden spec.ports[0].nodePort"),
    ] {
        assert_eq!(write(with(object, path, value), None, WriteTarget::Main).1.join(", "), error);
    }
}

#[test]
fn the_spec_and_the_status_are_written_separately() {
    let old = created(deployment());
    let both = with(with(old.clone(), "spec.replicas", json!(5)), "status.replicas", json!(4));
    for (target, expected) in [(WriteTarget::Main, [5, 0, 2]), (WriteTarget::STATUS, [1, 4, 1])] {
        let (stored, _) = write(both.clone(), Some(&old), target);
        assert_eq!(["spec.replicas", "status.replicas", "metadata.generation"].map(|path| stored.int(path)), expected);
    }
}

#[test]
fn a_pods_condition_keeps_its_generation_when_a_write_omits_it() {
    let before = json!([{"type": "X", "status": "True", "observedGeneration": 1}]);
    let old = with(created(pod()), "status.conditions", before);
    let after = json!([{"type": "Y", "status": "True"}, {"type": "X", "status": "False"}]);
    let (stored, _) = write(with(old.clone(), "status.conditions", after), Some(&old), WriteTarget::STATUS);
    let generations = stored.list("status.conditions").iter().map(|each| each.at("observedGeneration").as_u64());
    assert_eq!(Vec::from_iter(generations), [None, Some(1)]);
}

#[test]
fn an_update_may_not_change_immutable_fields() {
    for (object, path, value, error) in [
        (pod(), "spec.nodeName", json!("n"), "Forbidden spec"),
        (pod(), "spec.activeDeadlineSeconds", json!(5), ""),
        (job(), "spec.completions", json!(2), "Invalid spec.completions"),
        (service(), "spec.clusterIP", json!("10.96.0.8"), "Invalid spec.clusterIPs[0]"),
        (service(), "spec.type", json!("ClusterIP"), ""),
    ] {
        let old = created(object);
        assert_eq!(write(with(old.clone(), path, value), Some(&old), WriteTarget::Main).1.join(", "), error);
    }
}

#[test]
fn a_typed_client_does_not_lose_the_affinity_extension() {
    let old = created(with(deployment(), EXTENSION_FIELD, json!({"nodeSelectorTerms": [{}]})));
    let mut sent = old.clone();
    sent.remove_field(EXTENSION_FIELD);
    kind_of(&old).strategy.keep_extensions(&mut sent, &old);
    assert_eq!(sent, old);
}

#[test]
fn a_pods_status_column_shows_its_first_problem() {
    let crashing = json!([{"name": "c", "restartCount": 2, "state": {"waiting": {"reason": "CrashLoopBackOff"}}}]);
    for (path, value, expected) in [
        ("status.containerStatuses", crashing.clone(), ["0/1", "CrashLoopBackOff", "2"]),
        ("status.initContainerStatuses", crashing, ["0/1", "Init:CrashLoopBackOff", "2"]),
        ("metadata.deletionTimestamp", json!("2026-01-01T00:00:00Z"), ["0/1", "Terminating", "0"]),
    ] {
        let pod = with(created(pod()), path, value);
        assert_eq!(kind_of(&pod).strategy.cells(&pod, Default::default())[1..4], expected);
    }
}

/// The API server offers protobuf for every kind that is not custom, and Go clients take it.
#[test]
fn every_kind_and_its_list_have_a_protobuf_encoding() {
    let kinds = crate::all_builtin(Profile::default()).into_iter().map(|(kind, _)| kind);
    for kind in kinds.chain(crate::component_status()) {
        let empty = |name: &str| json!({"apiVersion": kind.resource.api_version(), "kind": name}).to_string();
        let mut items = std::iter::once(b"{}".to_vec());
        assert!(protobuf::encode(empty(&kind.name).as_bytes()).is_ok(), "{}", empty(&kind.name));
        assert!(protobuf::encode_list(empty(&kind.list_name).as_bytes(), &mut items).is_ok(), "{}", empty(&kind.name));
    }
}
