//! JSON merge patch (RFC 7386), as Kubernetes applies it.

use coracle_api::{Result, Status};
use coracle_json::{Map, Value};

/// Applies a JSON merge patch, which must be an object.
pub fn merge_patch(object: &mut Value, patch: Value) -> Result<()> {
    if !patch.is_object() {
        return Err(Status::bad_request("error decoding patch: a merge patch must be an object"));
    }
    merge(object, patch);
    Ok(())
}

fn merge(current: &mut Value, mut patch: Value) {
    let Value::Object(changes) = patch else {
        patch.drop_null_fields();
        return *current = patch;
    };
    let mut entries = if let Value::Object(entries) = current.take() { entries } else { Map::new() };
    for (name, change) in changes {
        if change.is_null() { drop(entries.remove(&name)) } else { merge(entries.slot(name), change) }
    }
    *current = entries.into();
}

#[cfg(test)]
mod tests {
    use coracle_json::json;

    use super::*;

    #[test]
    fn a_merge_patch_deletes_by_null_and_replaces_lists() {
        let mut object = json!({"a": {"b": 1, "c": 1}, "list": [1], "text": "x"});
        merge_patch(&mut object, json!({"a": {"b": null}, "list": [{"d": null}], "text": {"e": null}})).unwrap();
        assert_eq!(object, json!({"a": {"c": 1}, "list": [{}], "text": {}}));
        assert_eq!(merge_patch(&mut object, json!([])).unwrap_err().code, 400);
    }
}
