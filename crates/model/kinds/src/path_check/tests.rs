//! Tests that misspelt paths are caught, and that no built-in strategy has one.

use coracle_api::Time;
use coracle_json::{Value, json};
use coracle_schema::{Field, Scalar, Schema, builtin, empty_fields};
use fastrand::Rng;

use super::{TYPES_THAT_SHARE_CODE, with_path_checks};
use crate::{Column, Kind, Strategy, Subresource, ValueExt, Write, WriteTarget, causes, component_status};

/// A Deployment strategy that validates `spec.PATH` and defaults `PATH` within each container.
struct UsesPath(&'static str);

impl Strategy for UsesPath {
    fn prepare(&self, deployment: &mut Value, _: Write) {
        for container in deployment.list_mut("spec.template.spec.containers") {
            container.set_default(self.0, "Always");
        }
    }

    fn validate(&self, deployment: &Value, _: Write) -> Vec<coracle_api::Cause> {
        causes(deployment, |deployment| deployment.field("spec").field(self.0).non_negative())
    }

    fn columns(&self) -> Vec<Column> {
        Vec::new()
    }

    fn cells(&self, _: &Value, _: Time) -> Vec<Value> {
        Vec::new()
    }
}

fn checked(path: &'static str) -> std::sync::Arc<dyn Strategy> {
    with_path_checks(builtin::find("api.apps.v1.Deployment").unwrap(), std::sync::Arc::new(UsesPath(path)))
}

fn deployment() -> Value {
    json!({"spec": {"replicas": -1, "template": {"spec": {"containers": [{"name": "c"}]}}}})
}

fn create() -> Write<'static> {
    Write::new(None, WriteTarget::Main, Time::default())
}

#[test]
fn a_path_in_the_schema_passes_whether_or_not_the_field_is_set() {
    assert_eq!(checked("replicas").validate(&deployment(), create()).len(), 1);
    assert_eq!(checked("strategy.rollingUpdate.maxSurge").validate(&deployment(), create()), []);
}

#[test]
#[cfg_attr(
    debug_assertions,
    should_panic(expected = r#"api.apps.v1.DeploymentSpec has no field "strategy.rolingUpdate""#)
)]
fn a_misspelt_path_in_validation_is_caught() {
    checked("strategy.rolingUpdate").validate(&deployment(), create());
}

#[test]
#[cfg_attr(debug_assertions, should_panic(expected = r#"api.core.v1.Container has no field "imagePulPolicy""#))]
fn a_misspelt_path_in_a_default_is_caught() {
    checked("imagePulPolicy").prepare(&mut deployment(), create());
}

#[test]
fn paths_are_not_checked_once_the_strategy_has_returned() {
    let mut deployment = deployment();
    checked("imagePullPolicy").prepare(&mut deployment, create());
    assert!(!deployment.has("spec.nodeName") && !deployment.list("spec.template.spec.containers")[0].has("anything"));
}

#[test]
fn a_stored_object_keeps_its_mark_and_may_have_unknown_fields() {
    let stored = r#"{"spec": {"from.anotherRelease": null, "selector": {}}}"#;
    let mut deployment = Value::from_stored(stored).unwrap();
    deployment["metadata"]["name"] = "d".into();
    assert_eq!(checked("from.anotherRelease").validate(&deployment, create()), []);
    checked("image").prepare(&mut deployment, create());
    assert!(deployment["spec"]["selector"].is_as_stored());
}

#[test]
fn the_types_that_share_code_exist() {
    for name in TYPES_THAT_SHARE_CODE.iter().copied().flatten() {
        assert!(builtin::find(name).is_some(), "{name}");
    }
}

/// Returns the values of a string field that lead validation into different branches.
fn interesting_values(field: &str) -> &'static str {
    match field {
        "type" => {
            "RollingUpdate Recreate OnDelete Object External Pods Resource ContainerResource Localhost Container Pod \
             PersistentVolumeClaim ClusterIP NodePort LoadBalancer ExternalName Exempt Limited Queue Reject Approved \
             Complete Failed Ready Available kubernetes.io/tls kubernetes.io/service-account-token"
        }
        "kind" => "User Group ServiceAccount Managed PersistentVolumeClaim",
        "name" => "a b windows linux",
        "status" => "True False",
        "operator" => "In Exists Equal",
        "addressType" => "IPv4 IPv6 FQDN",
        "completionMode" => "Indexed NonIndexed",
        "restartPolicy" => "Always Never OnFailure",
        "sessionAffinity" => "ClientIP None",
        "externalTrafficPolicy" => "Local Cluster",
        "clusterIP" | "clusterIPs" => "None 10.96.0.1",
        "pathType" => "Exact ImplementationSpecific",
        "cidr" => "10.0.0.0/8",
        "phase" => "Bound Running",
        _ => "a b a.b/c",
    }
}

/// Generates a well-typed value in which each field is present with the probability `density`.
fn generate(schema: &Schema, field: &str, density: f32, random: &mut Rng) -> Value {
    match schema {
        Schema::Any(_) => json!({"a": 1}),
        Schema::Scalar(Scalar::Bool) => random.bool().into(),
        Schema::Scalar(Scalar::Int32 | Scalar::Int64 | Scalar::Double | Scalar::IntOrString) => {
            random.i32(-1..3).into()
        }
        Schema::Scalar(Scalar::String) => random.choice(Vec::from_iter(interesting_values(field).split(' '))).into(),
        Schema::Scalar(Scalar::Bytes) => "YQ==".into(),
        Schema::Scalar(Scalar::Time) => "2026-01-01T00:00:00Z".into(),
        Schema::Scalar(Scalar::MicroTime) => "2026-01-01T00:00:00.000000Z".into(),
        Schema::Scalar(Scalar::Quantity) => "1".into(),
        Schema::List(list) => (0..random.usize(..3)).map(|_| generate(&list.items, field, density, random)).collect(),
        Schema::Map(map) => {
            let key = random.choice(["cpu", "storage", "a.b/c", "scheduler.alpha.kubernetes.io/tolerations"]).unwrap();
            json!({key: generate(&map.values, field, density, random)})
        }
        Schema::Struct(structure) => {
            // Only a volume's first source is validated, so give each volume exactly one.
            let is_source =
                |field: &&Field| structure.field("nfs").is_some() && matches!(*field.schema, Schema::Struct(_));
            let source = random.choice(Vec::from_iter(structure.fields.iter().filter(is_source)));
            let mut object = json!({});
            if let Some(field) = source {
                object[&*field.name] = generate(&field.schema, &field.name, density, random);
            }
            for field in structure.fields.iter().filter(|field| !is_source(field)) {
                if field.required || matches!(&*field.name, "spec" | "status") || random.f32() < density {
                    object[&*field.name] = generate(&field.schema, &field.name, density, random);
                }
            }
            object
        }
    }
}

/// Takes an object through every method of its strategy that a write or a read calls.
fn run_strategy(kind: &Kind, mut object: Value, old: Option<&Value>, target: WriteTarget) -> Value {
    let Kind { strategy, schema, .. } = kind;
    object["kind"] = (*kind.name).into();
    let empty_fields = empty_fields(schema, &object);
    let write = Write { empty_fields: &empty_fields, ..Write::new(old, target, Time::default()) };
    strategy.normalise(schema, &mut object).unwrap();
    strategy.default(schema, &mut object);
    if let Some(old) = old {
        strategy.keep_extensions(&mut object, old);
    }
    strategy.warnings_before_prepare(&object, write);
    strategy.prepare(&mut object, write);
    strategy.validate(&object, write);
    strategy.warnings(&object, write);
    strategy.fields(&object);
    strategy.cells(&object, Time::default());
    strategy.grace_period(&object, None);
    object
}

/// Most of these objects are invalid, which takes validation through branches that valid ones never reach.
#[test]
fn no_generated_object_makes_a_built_in_strategy_use_an_unknown_path() {
    let random = &mut Rng::with_seed(1);
    for kind in crate::builtin(Default::default()).into_iter().chain(component_status()) {
        let subresources = kind.subresources.iter().filter(|subresource| matches!(subresource, Subresource::Fields(_)));
        let targets = subresources.map(|subresource| WriteTarget::Subresource(subresource.name()));
        let targets: Vec<WriteTarget> = targets.chain([WriteTarget::Main]).collect();
        for density in [0.1, 0.3, 0.5, 0.7, 0.9].repeat(2) {
            let old = run_strategy(&kind, generate(&kind.schema, "", density, random), None, WriteTarget::Main);
            for target in &targets {
                run_strategy(&kind, generate(&kind.schema, "", density, random), Some(&old), *target);
                run_strategy(&kind, old.clone(), Some(&old), *target);
            }
        }
    }
}
