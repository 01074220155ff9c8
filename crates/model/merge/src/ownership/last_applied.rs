//! Supports moving an object between kubectl's client-side apply and server-side apply.

use coracle_json::Value;
use coracle_schema::Schema;

use super::compare::{Changes, to_field_set};
use super::field_set::FieldSet;
use super::type_ref::TypeRef;

/// Only applies by this manager read and update the last-applied annotation.
pub(super) const KUBECTL: &str = "kubectl";

const ANNOTATION: &str = "kubectl.kubernetes.io/last-applied-configuration";
const MAX_ANNOTATION_BYTES: usize = 256 << 10;

pub(super) fn annotation(object: &Value) -> Option<&str> {
    object["metadata"]["annotations"][ANNOTATION].as_str().filter(|text| !text.is_empty())
}

/// Returns the fields that still have the value that the last client-side apply gave them. kubectl takes these over
/// without a conflict.
pub(super) fn unchanged_fields(schema: &Schema, live: &Value) -> FieldSet {
    let last = annotation(live).and_then(|text| serde_json::from_str::<Value>(text).ok());
    let Some(last) = last.filter(|last| last["apiVersion"] == live["apiVersion"]) else { return FieldSet::default() };
    let mut fields = to_field_set(TypeRef::root(schema), &last);
    let since = Changes::between(schema, &last, live, &[]);
    fields.subtract(&since.written);
    fields.subtract(&since.removed);
    fields
}

/// Updates the annotation, so that a client-side apply can follow. If it would exceed the size limit for annotations,
/// it is removed.
pub(super) fn record(object: &mut Value, mut applied: Value) {
    if let Some(Value::Object(annotations)) = applied.get_mut("metadata").and_then(|it| it.get_mut("annotations")) {
        annotations.remove(ANNOTATION);
    }
    let Some(Value::Object(metadata)) = object.get_mut("metadata") else { return };
    let annotations = metadata.slot("annotations");
    let text = format!("{applied}\n");
    let others = annotations.fields().filter(|(key, _)| *key != ANNOTATION);
    let size: usize = others.map(|(key, value)| key.len() + value.as_str().map_or(0, str::len)).sum();
    if size + ANNOTATION.len() + text.len() <= MAX_ANNOTATION_BYTES {
        annotations[ANNOTATION] = text.into();
    } else if let Value::Object(annotations) = annotations {
        annotations.remove(ANNOTATION);
    }
}
