//! Invents other specs for a step's custom objects, so that one sample is enough to test changes of spec.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use crate::steps::Steps;
use crate::trial::SpecChange;

/// Large specs have hundreds of fields. The switches come first, and the rest is cut off here.
const MAX_CHANGES: usize = 60;
/// How deep to look for switches inside optional parts of a spec that the sample leaves out.
const MAX_OPTIONAL_DEPTH: usize = 3;
/// No name, label, quantity or image may look like this, so the server refuses any child that gets it.
const BAD_TEXT: &str = "Not Valid!";

/// The changes to try after `step`. `schemas` has the schema of each custom kind.
pub(crate) fn invent(steps: &Steps, step: usize, schemas: &BTreeMap<String, Value>) -> Vec<SpecChange> {
    let mut changes = Vec::new();
    for (index, manifest) in steps.applied_by(step).iter().enumerate() {
        let Some(schema) = manifest.object["kind"].as_str().and_then(|kind| schemas.get(kind)) else { continue };
        let mut add = |pointer: &str, value: Value, is_bad: bool| {
            changes.push(SpecChange { step, index, pointer: pointer.to_owned(), value, is_bad });
        };
        // A few kinds have no spec, and keep their settings at the top.
        let fields = manifest.object.as_object().into_iter().flat_map(|fields| fields.keys());
        let settings = fields.filter(|field| !["apiVersion", "kind", "metadata", "status"].contains(&field.as_str()));
        for field in BTreeSet::from_iter(settings.map(String::as_str).chain(["spec"])) {
            visit(&format!("/{field}"), &manifest.object[field], &schema["properties"][field], 0, &mut add);
        }
    }
    changes.sort_by_key(|change| (!change.value.is_boolean(), change.pointer.matches('/').count()));
    changes.truncate(MAX_CHANGES);
    changes
}

/// Sets the field at `pointer`, and makes any missing object on the way. Returns false if the path leads nowhere.
pub(crate) fn set(object: &mut Value, pointer: &str, value: Value) -> bool {
    let Some((parent, key)) = pointer.rsplit_once('/') else { return false };
    if object.pointer(parent).is_none_or(Value::is_null) && !set(object, parent, json!({})) {
        return false;
    }
    if let Some(existing) = object.pointer_mut(pointer) {
        *existing = value;
        return true;
    }
    let key = key.replace("~1", "/").replace("~0", "~");
    object.pointer_mut(parent).and_then(Value::as_object_mut).map(|fields| fields.insert(key, value)).is_some()
}

/// `absent_depth` counts the levels above `value` that the sample leaves out.
fn visit(pointer: &str, value: &Value, schema: &Value, absent_depth: usize, add: &mut dyn FnMut(&str, Value, bool)) {
    let child = |key: &str| format!("{pointer}/{}", key.replace('~', "~0").replace('/', "~1"));
    let effective = if value.is_null() { &schema["default"] } else { value };
    if let Some(choices) = schema["enum"].as_array().filter(|_| !effective.is_null()) {
        choices
            .iter()
            .filter(|choice| *choice != effective)
            .take(3)
            .for_each(|choice| add(pointer, choice.clone(), false));
        return;
    }
    match effective {
        Value::Bool(is_on) => add(pointer, json!(!is_on), false),
        Value::Null if schema["type"] == "boolean" => add(pointer, json!(true), false),
        Value::Number(number) => {
            let Some(number) = number.as_i64() else { return };
            let larger = number.saturating_add(1);
            let is_allowed = schema["maximum"].as_i64().is_none_or(|maximum| larger <= maximum);
            add(pointer, json!(if is_allowed { larger } else { number - 1 }), false);
            let least = schema["minimum"].as_i64().unwrap_or(-1);
            if least <= 0 && least < number {
                add(pointer, json!(least), true);
            }
        }
        Value::String(_) if schema["pattern"].is_null() => add(pointer, json!(BAD_TEXT), true),
        Value::Array(items) if !value.is_null() => {
            if let Some(first) = items.first() {
                visit(&child("0"), first, &schema["items"], 0, add);
            }
        }
        Value::Object(_) | Value::Null => {
            let absent_depth = absent_depth + usize::from(value.is_null());
            let has_required = schema["required"].as_array().is_some_and(|required| required.len() > 1);
            if value.is_null() && (absent_depth > MAX_OPTIONAL_DEPTH || has_required) {
                return;
            }
            let described = schema["properties"].as_object().into_iter().flat_map(|fields| fields.keys());
            let given = value.as_object().into_iter().flat_map(|fields| fields.keys());
            for key in BTreeSet::from_iter(described.chain(given)) {
                visit(&child(key), &value[key], &schema["properties"][key], absent_depth, add);
            }
        }
        _ => {}
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn switches_choices_numbers_and_texts_are_changed() {
        let spec = json!({"mode": "fast", "replicas": 2, "image": "web"});
        let schema = json!({"properties": {
            "mode": {"enum": ["fast", "safe"]},
            "replicas": {"minimum": 1},
            "ingress": {"properties": {"enabled": {"type": "boolean"}, "host": {"type": "string"}}},
        }});
        let mut found = Vec::new();
        visit("/spec", &spec, &schema, 0, &mut |pointer, value, is_bad| {
            found.push(format!("{pointer}={value} {is_bad}"))
        });
        let expected = [
            r#"/spec/image="Not Valid!" true"#,
            "/spec/ingress/enabled=true false",
            r#"/spec/mode="safe" false"#,
            "/spec/replicas=3 false",
        ];
        assert_eq!(found, expected);
    }

    #[test]
    fn setting_a_field_makes_its_parents() {
        let mut object = json!({"spec": {"size": 1}});
        assert!(set(&mut object, "/spec/a~1b/enabled", json!(true)));
        assert_eq!(object, json!({"spec": {"size": 1, "a/b": {"enabled": true}}}));
        assert!(!set(&mut object, "/spec/size/inner", json!(true)));
    }
}
