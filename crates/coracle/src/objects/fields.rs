//! Reads fields of an object that is plain JSON. A missing field is never an error.

use serde_json::Value;

/// Returns the elements of an array. Any other value has none.
pub(super) fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

/// Returns the string at a JSON pointer, or an empty string.
pub(super) fn text<'a>(object: &'a Value, pointer: &str) -> &'a str {
    object.pointer(pointer).and_then(Value::as_str).unwrap_or_default()
}

/// Returns the object's condition of this type, or null.
pub(super) fn condition<'a>(object: &'a Value, kind: &str) -> &'a Value {
    items(&object["status"]["conditions"]).iter().find(|each| each["type"] == kind).unwrap_or(&Value::Null)
}
