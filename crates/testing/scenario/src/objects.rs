//! Paths of collections, and functions that build or inspect objects as plain JSON.

use serde_json::{Value, json};

/// The pods of the namespace `default`.
pub const PODS: &str = "/api/v1/namespaces/default/pods";
/// The ConfigMaps of the namespace `default`.
pub const CONFIG_MAPS: &str = "/api/v1/namespaces/default/configmaps";
/// The Events of the namespace `default`.
pub const EVENTS: &str = "/api/v1/namespaces/default/events";
/// The cluster's nodes.
pub const NODES: &str = "/api/v1/nodes";

/// Builds a pod with this spec. If the spec lists no containers, the pod gets one named `app`.
pub fn pod(name: &str, spec: Value) -> Value {
    let mut pod = json!({"metadata": {"name": name}, "spec": spec});
    if pod["spec"]["containers"].is_null() {
        pod["spec"]["containers"] = json!([{"name": "app", "image": "app:1"}]);
    }
    pod
}

/// The object's `metadata.name`.
pub fn name(object: &Value) -> &str {
    object["metadata"]["name"].as_str().unwrap()
}

/// The names of a list's items.
pub fn names(list: &Value) -> Vec<&str> {
    list["items"].as_array().unwrap().iter().map(name).collect()
}

/// The elements of a JSON array. Any other value, such as a missing field, has none.
pub fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

/// The object's condition of this type, or null if it has none.
pub fn condition<'a>(object: &'a Value, r#type: &str) -> &'a Value {
    items(&object["status"]["conditions"]).iter().find(|each| each["type"] == r#type).unwrap_or(&Value::Null)
}

/// Whether the object's `Ready` condition is `True`.
pub fn is_ready(object: &Value) -> bool {
    condition(object, "Ready")["status"] == "True"
}

/// Whether the object has a `deletionTimestamp`.
pub fn is_terminating(object: &Value) -> bool {
    object["metadata"]["deletionTimestamp"].is_string()
}
