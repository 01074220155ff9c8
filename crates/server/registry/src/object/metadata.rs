//! Reading and writing the metadata of an object that has been through decoding.

use coracle_api::{Labels, ObjectKey, Time};
use coracle_json::Value;

/// Accessors for the `metadata` of an untyped object.
pub trait Metadata {
    /// Returns a field of the metadata, or null if it is not set.
    fn meta(&self, field: &str) -> &Value;

    /// Sets a field of the metadata. A null value removes the field.
    fn set_meta(&mut self, field: &str, value: impl Into<Value>);

    /// Returns a string field of the metadata, or an empty string if it is not set.
    fn meta_text(&self, field: &str) -> &str {
        self.meta(field).as_str().unwrap_or_default()
    }

    /// Returns `metadata.name`.
    fn name(&self) -> &str {
        self.meta_text("name")
    }

    /// Returns `metadata.uid`.
    fn uid(&self) -> &str {
        self.meta_text("uid")
    }

    /// Returns the namespace and the name.
    fn key(&self) -> ObjectKey {
        ObjectKey::new(self.meta_text("namespace"), self.name())
    }

    /// Returns a copy of the labels.
    fn labels(&self) -> Labels {
        let labels = self.meta("labels").fields();
        labels.map(|(key, value)| (key.to_string(), value.as_str().unwrap_or_default().to_owned())).collect()
    }

    /// Returns a copy of the finalizers.
    fn finalizers(&self) -> Vec<String> {
        self.meta("finalizers").items().iter().filter_map(Value::as_str).map(str::to_owned).collect()
    }

    /// Replaces the finalizers. An empty list removes the field.
    fn set_finalizers(&mut self, finalizers: Vec<String>) {
        self.set_meta("finalizers", Some(finalizers).filter(|all| !all.is_empty()));
    }

    /// Returns `metadata.deletionTimestamp`.
    fn deletion_time(&self) -> Option<Time> {
        self.meta("deletionTimestamp").as_str()?.parse().ok()
    }

    /// Returns `metadata.deletionGracePeriodSeconds`.
    fn deletion_grace(&self) -> Option<i64> {
        self.meta("deletionGracePeriodSeconds").as_i64()
    }
}

impl Metadata for Value {
    fn meta(&self, field: &str) -> &Value {
        &self["metadata"][field]
    }

    fn set_meta(&mut self, field: &str, value: impl Into<Value>) {
        match value.into() {
            Value::Null => drop(self.get_mut("metadata").and_then(Value::as_object_mut).map(|meta| meta.remove(field))),
            value => self["metadata"][field] = value,
        }
    }
}

/// Appends to a list that may be absent.
pub fn push(list: &mut Value, item: Value) {
    match list {
        Value::Array(items) => items.push(item),
        absent => *absent = Value::Array(vec![item]),
    }
}
