//! Tests that take CRDs and custom resources through their strategies, as the API server does.

use coracle_api::{Cause, Time};
use coracle_json::{Value, json};
use coracle_kinds::{Kind, ValueExt, Write, WriteTarget};

use crate::{Definition, compute_status, definition_kind, has_condition, version_priority};

fn crd(spec: Value) -> Value {
    let schema = json!({"type": "object", "properties": {"spec": spec, "status": {"type": "string"}}});
    let version = json!({
        "name": "v1", "served": true, "storage": true, "schema": {"openAPIV3Schema": schema}, "subresources": {"status": {}},
    });
    let names = json!({"plural": "widgets", "kind": "Widget"});
    let spec = json!({"group": "example.com", "scope": "Cluster", "names": names, "versions": [version]});
    json!({"metadata": {"name": "widgets.example.com"}, "spec": spec})
}

fn write(kind: &Kind, mut object: Value, old: Option<&Value>, target: WriteTarget) -> (Value, Vec<Cause>) {
    let write = Write::new(old, target, Time::default());
    kind.strategy.normalise(&kind.schema, &mut object).unwrap();
    kind.strategy.default(&kind.schema, &mut object);
    kind.strategy.prepare(&mut object, write);
    let causes = kind.strategy.validate(&object, write);
    (object, causes)
}

fn stored(crd: Value, others: &[Value]) -> Value {
    let (mut crd, causes) = write(&definition_kind(Default::default()), crd, None, WriteTarget::Main);
    assert_eq!(causes, []);
    crd["status"] = compute_status(&crd, &Vec::from_iter(others), Time::default());
    crd
}

fn widgets(spec: Value) -> Kind {
    Definition::new(&stored(crd(spec), &[]), Default::default()).unwrap().stored_kind()
}

fn widget(spec: Value) -> Value {
    json!({"metadata": {"name": "w", "generation": 1}, "spec": spec})
}

fn summarise(causes: &[Cause]) -> Vec<String> {
    let place = |cause: &Cause| cause.field.replace("spec.validation.openAPIV3Schema.properties[spec]", "");
    causes.iter().map(|cause| format!("{} {}", cause.reason.trim_start_matches("FieldValue"), place(cause))).collect()
}

fn with_rule(mut schema: Value, rule: Value) -> Value {
    schema["x-kubernetes-validations"] = json!([rule]);
    schema
}

#[test]
fn an_invalid_schema_is_rejected_with_the_path_of_the_error() {
    let whole = json!({"type": "integer"});
    let texts = json!({"type": "array", "items": {"type": "string"}});
    let bad_rule = "Invalid .x-kubernetes-validations[0].rule";
    for (schema, error) in [
        (json!({"description": "no type"}), "Required .type"),
        (json!({"type": "array"}), "Required .items"),
        (json!({"type": "string", "pattern": "("}), "Invalid .pattern"),
        (json!({"type": "string", "anyOf": [{"type": "string"}]}), "Forbidden .anyOf[0].type"),
        (json!({"type": "integer", "default": "text"}), "TypeInvalid .default"),
        (json!({"type": "object", "default": {"stray": 1}}), "Invalid .default"),
        (with_rule(whole.clone(), json!({"rule": "self + 1"})), bad_rule),
        (with_rule(whole.clone(), json!({"rule": "self.nope"})), bad_rule),
        (
            with_rule(texts, json!({"rule": "self.all(a, a.startsWith('aaaaaaaaaaa') && a in ['b'])"})),
            "Forbidden .x-kubernetes-validations[0].rule",
        ),
        (
            json!({"type": "array", "items": with_rule(whole, json!({"rule": "self == oldSelf"}))}),
            "Invalid .items.x-kubernetes-validations[0].rule",
        ),
    ] {
        assert_eq!(
            summarise(&write(&definition_kind(Default::default()), crd(schema), None, WriteTarget::Main).1),
            [error]
        );
    }
}

#[test]
fn an_object_is_pruned_and_then_defaulted() {
    let kind = widgets(json!({"type": "object", "properties": {
        "size": {"type": "integer", "default": 3}, "note": {"type": "string"}, "maybe": {"type": "string", "nullable": true},
        "free": {"x-kubernetes-preserve-unknown-fields": true},
    }}));
    let given = json!({"size": null, "note": null, "maybe": null, "stray": 1, "free": {"any": [2.0, null]}});
    let (mut object, _) = write(&kind, widget(given), None, WriteTarget::Main);
    kind.strategy.canonicalize(&mut object);
    assert_eq!(object["spec"], json!({"size": 3, "maybe": null, "free": {"any": [2, null]}}));
}

#[test]
fn a_rule_reports_its_own_message_reason_and_field() {
    let schema = json!({"type": "object", "properties": {"size": {"type": "integer"}}});
    let rule = json!({
        "rule": "self.size < 3", "messageExpression": "'%d is too many'.format([self.size])",
        "reason": "FieldValueForbidden", "fieldPath": ".size",
    });
    let (_, causes) = write(&widgets(with_rule(schema, rule)), widget(json!({"size": 5})), None, WriteTarget::Main);
    assert_eq!(causes, [Cause::forbidden("spec.size", "5 is too many")]);
}

#[test]
fn what_an_update_leaves_alone_may_stay_invalid_unless_a_rule_reads_the_old_value() {
    let kind = widgets(json!({"type": "object", "properties": {
        "low": {"type": "integer", "minimum": 1},
        "even": with_rule(json!({"type": "integer"}), json!({"rule": "self % 2 == 0"})),
        "rising": with_rule(json!({"type": "integer"}), json!({"rule": "self > oldSelf"})),
    }}));
    let old = widget(json!({"low": 0, "even": 1, "rising": 1}));
    let errors = |spec| summarise(&write(&kind, widget(spec), Some(&old), WriteTarget::Main).1);
    assert_eq!(errors(json!({"low": 0, "even": 1, "rising": 2})), [""; 0]);
    assert_eq!(
        errors(json!({"low": -1, "even": 3, "rising": 1})),
        ["Invalid spec.low", "Invalid spec.even", "Invalid spec.rising"]
    );
}

#[test]
fn only_the_status_subresource_writes_the_status() {
    let kind = widgets(json!({"type": "integer"}));
    let old = widget(json!(1));
    let mut new = widget(json!(2));
    new["status"] = "ready".into();
    let seen = |target| {
        let (object, _) = write(&kind, new.clone(), Some(&old), target);
        json!([object["spec"], object["status"], object["metadata"]["generation"]])
    };
    assert_eq!(seen(WriteTarget::Main), json!([2, null, 2]));
    assert_eq!(seen(WriteTarget::STATUS), json!([1, "ready", 1]));
}

#[test]
fn a_definition_waits_until_its_names_are_free() {
    let first = stored(crd(json!({"type": "object"})), &[]);
    let mut second = crd(json!({"type": "object"}));
    second.put("metadata.name", "gadgets.example.com");
    second.put("spec.names.plural", "gadgets");
    let mut second = stored(second, &[first]);
    assert_eq!(second["status"]["conditions"][0]["reason"], "ListKindConflict");
    assert!(!has_condition(&second, "Established") && Definition::new(&second, Default::default()).is_err());

    second["status"] = compute_status(&second, &[], Time::default());
    assert!(has_condition(&second, "Established"));
    assert_eq!(compute_status(&second, &[], Time::default().plus_seconds(60)), second["status"]);
}

#[test]
fn stable_versions_come_before_betas_and_other_names_last() {
    let mut versions = ["other", "v1alpha1", "v1", "v2beta1", "v10", "v2beta2"];
    versions.sort_by_key(|name| version_priority(name));
    assert_eq!(versions, ["v10", "v1", "v2beta2", "v2beta1", "v1alpha1", "other"]);
}
