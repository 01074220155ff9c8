//! Tests of the kinds that cluster operators create, such as those for RBAC, admission, storage and networking.

use coracle_json::{Value, json};

use super::{created, kind_of, with, write};
use crate::{ValueExt, WriteTarget};

const SIGNING_REQUEST: &str = "LS0tLS1CRUdJTiBDRVJUSUZJQ0FURSBSRVFVRVNULS0tLS0KTUlISk1IQUNBUUF3RGpFTU1Bb0dBMVVFQXd3RFlX\
    UmhNRmt3RXdZSEtvWkl6ajBDQVFZSUtvWkl6ajBEQVFjRApRZ0FFMWZhZGRIcDdQMDd2OEE5eURzWkd0MFZLNmNa\
    YzZzQnhPTmk4N1BMNitsL2xqTDJuNFRLS1FBQTRoQ09YClhwR05WMWhBUnN5Y2RUSVoySnczdWhWMFNhQUFNQW9H\
    Q0NxR1NNNDlCQU1DQTBrQU1FWUNJUURBLzFGK1R5cnIKb0hzd21aMWQwYnUvOFRvS1BXWmpjZEdTc0szb3h5WGxr\
    d0loQU9YVzRkVFh6RnhyKzZmZ25IT085YmNmS0N4dwppUGFtV3FjUWlDUExSNG1XCi0tLS0tRU5EIENFUlRJRklD\
    QVRFIFJFUVVFU1QtLS0tLQo=";

/// Returns a valid object of the kind, in its preferred version.
fn sample(name: &str) -> Value {
    let claim = json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}});
    let rule = json!({"operations": ["*"], "apiGroups": [""], "apiVersions": ["v1"], "resources": ["pods"]});
    let mut object = match name {
        "CertificateSigningRequest" => {
            json!({"spec": {"request": SIGNING_REQUEST, "signerName": "a.io/b", "usages": ["client auth"]}})
        }
        "DeviceClass" | "NetworkPolicy" | "PodDisruptionBudget" | "ResourceQuota" | "Role" | "CSIDriver" => json!({}),
        "EndpointSlice" => json!({"addressType": "IPv4", "endpoints": [{"addresses": ["192.0.2.1"]}], "ports": [{}]}),
        "FlowSchema" => json!({"spec": {"priorityLevelConfiguration": {"name": "low"}}}),
        "HorizontalPodAutoscaler" => {
            json!({"spec": {"maxReplicas": 3, "scaleTargetRef": {"apiVersion": "apps/v1", "kind": "K", "name": "n"}}})
        }
        "Ingress" => json!({"spec": {"defaultBackend": {"service": {"name": "s", "port": {"number": 80}}}}}),
        "MutatingWebhookConfiguration" => json!({"webhooks": [{
            "name": "a.b.c", "sideEffects": "None", "admissionReviewVersions": ["v1"], "rules": [rule],
            "clientConfig": {"service": {"namespace": "a", "name": "b"}},
        }]}),
        "PersistentVolume" => {
            json!({"spec": {"accessModes": ["ReadWriteOnce"], "capacity": {"storage": "1Gi"}, "hostPath": {"path": "/"}}})
        }
        "PersistentVolumeClaim" => json!({"spec": claim}),
        "ResourceClaim" => {
            json!({"spec": {"devices": {"requests": [{"name": "r", "exactly": {"deviceClassName": "c"}}]}}})
        }
        "RoleBinding" => {
            json!({"roleRef": {"kind": "Role", "name": "r"}, "subjects": [{"kind": "User", "name": "ada"}]})
        }
        "RuntimeClass" => json!({"handler": "runc"}),
        "ServiceCIDR" => json!({"spec": {"cidrs": ["10.0.0.0/24"]}}),
        "StorageClass" => json!({"provisioner": "a.io/b"}),
        "ValidatingAdmissionPolicy" => {
            json!({"spec": {"matchConstraints": {"resourceRules": [rule]}, "validations": [{"expression": "true"}]}})
        }
        _ => panic!("no sample of {name}"),
    };
    let kind = crate::builtin(Default::default()).into_iter().find(|kind| kind.name == name).unwrap();
    object.put("apiVersion", kind.resource.api_version());
    object.put("kind", name);
    object.put("metadata", json!({"name": "a", "namespace": kind.namespaced.then_some("b")}));
    object
}

/// Runs one case for each line of `table`, whose cells are separated by `|`. The first cell names a kind, and the
/// others are passed to `check`.
fn each_case<'a, const N: usize>(table: &'a str, check: impl Fn(Value, [&'a str; N]) -> (String, &'a str)) {
    for line in table.trim().lines() {
        let cells: Vec<&str> = line.split('|').map(str::trim).collect();
        let (actual, expected) = check(sample(cells[0]), cells[1..].try_into().unwrap());
        assert_eq!(actual, expected, "{line}");
    }
}

fn edited(object: Value, path: &str, json: &str) -> Value {
    with(object, path, json.parse().unwrap())
}

/// Removes repeated errors, because Kubernetes reports many of them several times on an update.
fn distinct(mut errors: Vec<String>) -> String {
    errors.sort();
    errors.dedup();
    errors.join(", ")
}

#[test]
fn a_create_gets_its_defaults() {
    let table = r#"
        CSIDriver | /spec/volumeLifecycleModes | ["Persistent"]
        EndpointSlice | /ports/0 | {"name":"","protocol":"TCP"}
        FlowSchema | /spec/matchingPrecedence | 1000
        HorizontalPodAutoscaler | /spec/metrics/0/resource/target/averageUtilization | 80
        MutatingWebhookConfiguration | /webhooks/0/clientConfig/service/port | 443
        MutatingWebhookConfiguration | /webhooks/0/rules/0/scope | "*"
        NetworkPolicy | /spec/policyTypes | ["Ingress"]
        PersistentVolume | /spec/persistentVolumeReclaimPolicy | "Retain"
        PersistentVolumeClaim | /status | {"phase":"Pending"}
        ResourceClaim | /spec/devices/requests/0/exactly/count | 1
        RoleBinding | /subjects/0/apiGroup | "rbac.authorization.k8s.io"
        StorageClass | /volumeBindingMode | "Immediate"
    "#;
    each_case(table, |object, [pointer, expected]| (created(object).pointer(pointer).unwrap().to_string(), expected));
}

#[test]
fn what_is_not_stored_is_dropped() {
    let table = r#"
        DeviceClass | spec.extendedResourceName | "a.io/b" | null
        PersistentVolumeClaim | spec.dataSource | {"apiGroup": "a.io", "kind": "Backup", "name": "b"} | null
        Role | rules | [] | null
    "#;
    each_case(table, |object, [path, json, kept]| (created(edited(object, path, json)).at(path).to_string(), kept));
}

#[test]
fn an_error_is_reported_with_its_path() {
    let table = r#"
        CertificateSigningRequest | spec.request | "aGk=" | Invalid spec.request
        CertificateSigningRequest | spec.signerName | "nodomain" | Invalid spec.signerName
        DeviceClass | spec.selectors | [{"cel": {"expression": "device.driver"}}] | Invalid spec.selectors[0].cel.expression
        DeviceClass | spec.selectors | [{"cel": {"expression": "device.attributes['a.io'].big"}}] |
        EndpointSlice | addressType | "IPv6" | Invalid endpoints[0].addresses
        FlowSchema | spec.matchingPrecedence | 1 | Invalid spec.matchingPrecedence
        HorizontalPodAutoscaler | spec.minReplicas | 4 | Invalid spec.maxReplicas
        HorizontalPodAutoscaler | spec.metrics | [{"type": "Pods"}] | Required spec.metrics[0].pods
        Ingress | spec.defaultBackend.service.port.name | "http" | Invalid spec.defaultBackend
        Ingress | spec.rules | [{"host": "192.0.2.1"}] | Invalid spec.rules[0].host
        NetworkPolicy | spec.egress | [{"ports": [{"port": 90, "endPort": 80}]}] | Invalid spec.egress[0].ports[0].endPort
        PersistentVolume | spec.persistentVolumeReclaimPolicy | "Recycle" | Forbidden spec.persistentVolumeReclaimPolicy
        PersistentVolume | spec.local | {"path": "/x"} | Forbidden spec.local
        PersistentVolumeClaim | spec.resources | {} | Required spec.resources[storage]
        PodDisruptionBudget | spec.minAvailable | "101%" | Invalid spec.minAvailable
        ResourceClaim | spec.devices.constraints | [{"matchAttribute": "numa"}] | Invalid spec.devices.constraints[0].matchAttribute
        ResourceQuota | spec | {"hard": {"cpu": "1"}, "scopes": ["BestEffort"]} | Invalid spec.scopes
        Role | rules | [{"verbs": ["get"], "nonResourceURLs": ["/"]}] | Invalid rules[0].nonResourceURLs
        RoleBinding | roleRef.kind | "User" | NotSupported roleRef.kind
        RuntimeClass | handler | "a.b" | Invalid handler
        ServiceCIDR | spec.cidrs | ["10.0.0.1/24"] | Invalid spec.cidrs[0]
        ValidatingAdmissionPolicy | spec.validations | [{"expression": "params.a == 1"}] | Invalid spec.validations[0].expression
        ValidatingAdmissionPolicy | spec.validations | [{"expression": "1"}] | Invalid spec.validations[0].expression
        ValidatingAdmissionPolicy | spec.variables | [{"name": "if", "expression": "1"}] | Invalid spec.variables[0].name
    "#;
    each_case(table, |object, [path, json, error]| {
        (write(edited(object, path, json), None, WriteTarget::Main).1.join(", "), error)
    });
}

#[test]
fn an_update_may_not_change_immutable_fields() {
    let table = r#"
        EndpointSlice | ports | [{"port": 80}] |
        PersistentVolume | spec.hostPath.path | "/other" | Forbidden spec.persistentvolumesource
        PersistentVolumeClaim | spec.volumeName | "v" |
        PersistentVolumeClaim | spec.resources.requests.storage | "2Gi" | Forbidden spec
        ResourceQuota | spec.scopes | ["BestEffort"] | Invalid spec.scopes
        RoleBinding | roleRef.name | "other" | Invalid roleRef
        RuntimeClass | handler | "other" | Invalid handler
        ServiceCIDR | spec.cidrs | ["10.0.0.0/24", "fd00::/64"] |
        ServiceCIDR | spec.cidrs | ["10.0.1.0/24"] | Invalid spec.cidrs[0]
        StorageClass | parameters | {"a": "b"} | Forbidden parameters
    "#;
    each_case(table, |object, [path, json, error]| {
        let old = created(object);
        (distinct(write(edited(old.clone(), path, json), Some(&old), WriteTarget::Main).1), error)
    });
}

#[test]
fn kubectl_shows_each_kind_in_its_columns() {
    let table = r#"
        CertificateSigningRequest | 5 | Pending
        HorizontalPodAutoscaler | 2 | cpu: <unknown>/80%
        Ingress | 2 | *
        PersistentVolume | 2 | RWO
        ResourceClaim | 1 | pending
        RoleBinding | 1 | Role/r
    "#;
    each_case(table, |object, [column, expected]| {
        let cells = kind_of(&object).strategy.cells(&created(object), Default::default());
        (cells[column.parse::<usize>().unwrap()].text("").to_owned(), expected)
    });
}

#[test]
fn only_the_approval_subresource_approves_and_that_is_final() {
    let pending = created(sample("CertificateSigningRequest"));
    let with_condition =
        |name: &str| with(pending.clone(), "status.conditions", json!([{"type": name, "status": "True"}]));
    assert!(!write(with_condition("Approved"), Some(&pending), WriteTarget::Main).0.has("status.conditions"));
    assert_eq!(
        write(with_condition("Approved"), Some(&pending), WriteTarget::STATUS).1,
        ["Forbidden status.conditions"]
    );
    let (approved, errors) = write(with_condition("Approved"), Some(&pending), WriteTarget::Subresource("approval"));
    assert_eq!((approved.list("status.conditions").len(), errors), (1, Vec::new()));
    assert_eq!(
        write(with_condition("Denied"), Some(&approved), WriteTarget::Subresource("approval")).1,
        ["Forbidden status.conditions"]
    );
}

#[test]
fn an_autoscaler_loses_nothing_by_a_trip_through_version_1() {
    let metrics = json!([
        {"type": "Pods", "pods": {"metric": {"name": "m"}, "target": {"type": "AverageValue", "averageValue": "2"}}},
        {"type": "Resource", "resource": {"name": "cpu", "target": {"type": "Utilization", "averageUtilization": 50}}},
    ]);
    let stored =
        created(with(with(sample("HorizontalPodAutoscaler"), "spec.metrics", metrics), "spec.behavior", json!({})));
    let mut viewed = with(stored.clone(), "apiVersion", json!("autoscaling/v1"));
    let strategy = kind_of(&viewed).strategy;
    strategy.to_served(&mut viewed);
    assert_eq!((viewed.int("spec.targetCPUUtilizationPercentage"), viewed.has("spec.metrics")), (50, false));
    let (mut again, errors) = write(viewed.clone(), Some(&viewed), WriteTarget::Main);
    strategy.to_stored(&mut again);
    assert_eq!((with(again, "apiVersion", json!("autoscaling/v2")), errors), (stored, Vec::new()));
}
