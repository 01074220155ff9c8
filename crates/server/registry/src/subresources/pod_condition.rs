//! Setting a pod's condition, as a binding and an eviction do.

use coracle_api::Time;
use coracle_json::Value;

use crate::object::push;

/// Adds a condition to a pod, or replaces the one of the same type. The transition time is kept if the status is
/// unchanged.
pub(super) fn set_condition(pod: &mut Value, mut condition: Value, now: Time) {
    condition["lastProbeTime"] = Value::Null;
    condition["lastTransitionTime"] = now.to_string().into();
    let conditions = &mut pod["status"]["conditions"];
    match conditions.items().iter().position(|each| each["type"] == condition["type"]) {
        None => push(conditions, condition),
        Some(index) => {
            if conditions[index]["status"] == condition["status"] {
                condition["lastTransitionTime"] = conditions[index]["lastTransitionTime"].take();
            }
            conditions[index] = condition;
        }
    }
}
