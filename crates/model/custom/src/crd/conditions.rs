//! Reads and sets the conditions in a CRD's status.

use coracle_api::Time;
use coracle_json::{Value, json};
use coracle_kinds::ValueExt;

/// Returns whether the CRD's condition `name` is `True`.
pub fn has_condition(crd: &Value, name: &str) -> bool {
    crd.list("status.conditions").iter().any(|each| each.text("type") == name && each.text("status") == "True")
}

/// Sets a condition, keeping its transition time if its status does not change.
pub(super) fn set_condition(status: &mut Value, name: &str, is_true: bool, reason: &str, message: &str, now: Time) {
    let truth = if is_true { "True" } else { "False" };
    let mut condition =
        json!({"type": name, "status": truth, "reason": reason, "message": message, "lastTransitionTime": now});
    match status.list_mut("conditions").iter_mut().find(|each| each.text("type") == name) {
        Some(known) => {
            if known.text("status") == truth {
                condition["lastTransitionTime"] = known["lastTransitionTime"].take();
            }
            *known = condition;
        }
        None => status.append("conditions", condition),
    }
}
