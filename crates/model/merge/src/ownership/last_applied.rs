//! Moving between kubectl's client-side apply and the server's.

use coracle_json::Value;
use coracle_schema::Schema;

use super::compare::{Changes, claimed};
use super::set::Set;
use super::shape::Shape;

/// The only manager that gets this treatment.
pub(super) const KUBECTL: &str = "kubectl";

const ANNOTATION: &str = "kubectl.kubernetes.io/last-applied-configuration";
const MAX_ANNOTATION_BYTES: usize = 256 << 10;

pub(super) fn annotation(object: &Value) -> Option<&str> {
    object["metadata"]["annotations"][ANNOTATION].as_str().filter(|text| !text.is_empty())
}

/// The fields that still have the value that a client-side apply gave them. kubectl takes these without conflict.
pub(super) fn unchanged_fields(schema: &Schema, live: &Value) -> Set {
    let last = annotation(live).and_then(|text| serde_json::from_str::<Value>(text).ok());
    let Some(last) = last.filter(|last| last["apiVersion"] == live["apiVersion"]) else { return Set::default() };
    let (mut fields, since) = (claimed(Shape::root(schema), &last), Changes::between(schema, &last, live, &[]));
    fields.subtract(&since.written);
    fields.subtract(&since.removed);
    fields
}

/// Keeps the annotation current, so that a client-side apply can follow. It goes if it no longer fits.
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
