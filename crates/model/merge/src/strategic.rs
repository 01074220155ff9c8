//! Strategic merge patch: a merge patch in which the schema says which lists are merged, and by which key.

mod list;

use std::collections::HashSet;

use coracle_api::{Reason, Result, Status};
use coracle_json::{Map, Value};
use coracle_schema::{PatchRules, Schema};

use self::list::ListPatch;

const DIRECTIVE: &str = "$patch";
const RETAIN_KEYS: &str = "$retainKeys";
const SET_ORDER: &str = "$setElementOrder";
const DELETE_VALUES: &str = "$deleteFromPrimitiveList";

/// Applies a strategic merge patch. If it fails, the object is left partly patched.
pub fn strategic_patch(schema: &Schema, object: &mut Value, patch: Value) -> Result<()> {
    match (object, patch) {
        (Value::Object(object), Value::Object(patch)) => merge_object(schema, object, patch),
        (_, Value::Null) => Ok(()),
        _ => Err(Status::bad_request("a strategic merge patch must be an object")),
    }
}

/// Builds the error for a malformed patch. Kubernetes answers most of those with a 500 that has no reason.
fn malformed_patch(message: impl std::fmt::Display) -> Status {
    Status::new(Reason::Unknown, message)
}

fn unknown_directive(directive: &Value) -> Status {
    malformed_patch(format_args!("unknown patch type: {DIRECTIVE} cannot be {directive} here"))
}

fn child<'a>(schema: &'a Schema, name: &str) -> (&'a Schema, PatchRules) {
    match (schema, schema.field(name)) {
        (_, Some(field)) => (&field.schema, field.patch),
        (Schema::Map(map), _) => (&map.values, PatchRules::default()),
        _ => (&Schema::Any(None), PatchRules::default()),
    }
}

fn merge_object(schema: &Schema, object: &mut Map, mut patch: Map) -> Result<()> {
    if let Some(directive) = patch.remove(DIRECTIVE) {
        *object = match directive.as_str() {
            Some("replace") => patch,
            Some("delete") => Map::new(),
            _ => return Err(unknown_directive(&directive)),
        };
        return Ok(());
    }
    if let Some(kept) = patch.remove(RETAIN_KEYS) {
        retain_keys(object, &patch, &kept)?;
    }
    for (name, order) in take_directives(&mut patch, SET_ORDER)? {
        merge_in_order(schema, &name, object, patch.remove(&name), order)?;
    }
    let deletions = take_directives(&mut patch, DELETE_VALUES)?;
    for (name, change) in patch {
        let (schema, rules) = child(schema, &name);
        match (object.get_mut(&name), change) {
            (Some(Value::Object(current)), Value::Object(change)) if rules.replace => *current = change,
            (Some(Value::Object(current)), Value::Object(change)) => merge_object(schema, current, change)?,
            (Some(Value::Array(current)), Value::Array(change)) => {
                ListPatch::new(schema, rules).merge(current, change)?
            }
            (_, mut change) => {
                if !change.is_null() && strip_directives(&mut change) {
                    object.insert(name, change);
                } else {
                    object.remove(&name);
                }
            }
        }
    }
    for (name, unwanted) in deletions {
        if unwanted.is_null() {
            object.remove(&name);
        } else if let (Some(Value::Array(current)), Value::Array(unwanted)) = (object.get_mut(&name), unwanted) {
            let unwanted: HashSet<Value> = unwanted.into_iter().collect();
            current.retain(|item| !unwanted.contains(item));
        }
    }
    Ok(())
}

/// Removes each `prefix/name` key from the patch, and returns the names with their values.
fn take_directives(patch: &mut Map, prefix: &str) -> Result<Vec<(String, Value)>> {
    let keys: Vec<_> = patch.keys().filter(|key| key.starts_with(prefix)).cloned().collect();
    keys.iter()
        .map(|key| match key.split_once('/') {
            Some((start, name)) if start == prefix => Ok((name.to_owned(), patch.remove(key).unwrap_or_default())),
            _ => Err(Status::bad_request(format_args!("invalid patch format: {key} is not {prefix}/FIELD"))),
        })
        .collect()
}

fn retain_keys(object: &mut Map, patch: &Map, kept: &Value) -> Result<()> {
    let invalid = |problem: &str| Status::bad_request(format_args!("invalid patch format: {RETAIN_KEYS} {problem}"));
    let kept = kept.as_array().ok_or_else(|| invalid("must be a list"))?;
    let kept: HashSet<&str> = kept.iter().filter_map(Value::as_str).collect();
    for (name, change) in patch {
        let sets_a_field = !(change.is_null() || name.starts_with(SET_ORDER) || name.starts_with(DELETE_VALUES));
        if sets_a_field && !kept.contains(name.as_str()) {
            return Err(invalid(&format!("lacks {name:?}, which the patch sets")));
        }
    }
    object.retain(|name, _| kept.contains(name.as_str()));
    Ok(())
}

fn merge_in_order(schema: &Schema, name: &str, object: &mut Map, change: Option<Value>, order: Value) -> Result<()> {
    let as_list = |value| match value {
        Value::Array(items) => Ok(items),
        _ => Err(malformed_patch(format_args!("{name} and {SET_ORDER}/{name} must be lists"))),
    };
    let (schema, rules) = child(schema, name);
    let current = object.remove(name).map(as_list).transpose()?;
    let change = change.map(as_list).transpose()?;
    if let Some(merged) = ListPatch::new(schema, rules).merge_in_order(current, change, &as_list(order)?)? {
        object.insert(name, merged.into());
    }
    Ok(())
}

/// Prepares a part of the patch that has nothing to merge with, by removing nulls and objects that carry `$patch`.
/// Returns false if the value itself must be removed.
fn strip_directives(value: &mut Value) -> bool {
    match value {
        Value::Object(entries) if entries.contains_key(DIRECTIVE) => return false,
        Value::Object(entries) => entries.retain(|_, entry| !entry.is_null() && strip_directives(entry)),
        Value::Array(items) => items.retain_mut(strip_directives),
        _ => {}
    }
    true
}

#[cfg(test)]
mod tests {
    use coracle_json::json;
    use coracle_schema::builtin;

    use super::*;

    fn patched(type_name: &str, mut object: Value, patch: Value) -> Result<Value, u16> {
        let schema = builtin::find(type_name).unwrap();
        strategic_patch(schema, &mut object, patch).map(|()| object).map_err(|status| status.code)
    }

    /// Builds one container for each letter. A capital letter stands for a deletion.
    fn containers(names: &str) -> Value {
        let container = |name: char| match name.is_uppercase() {
            true => json!({"name": name.to_ascii_lowercase(), "$patch": "delete"}),
            false => json!({"name": name}),
        };
        names.chars().map(container).collect()
    }

    #[test]
    fn merged_lists_come_out_in_the_order_that_kubernetes_gives() {
        for (current, change, order, expected) in [
            ("ab", "c", None, "cab"),
            ("abc", "cb", None, "acb"),
            ("abc", "bd", None, "abdc"),
            ("abc", "B", None, "ac"),
            ("abc", "", Some("ca"), "bca"),
            ("as", "b", Some("ab"), "abs"),
            ("as", "bA", Some("b"), "sb"),
        ] {
            let mut patch = json!({"containers": containers(change)});
            if let Some(order) = order {
                patch["$setElementOrder/containers"] = containers(order);
            }
            let spec = patched("api.core.v1.PodSpec", json!({"containers": containers(current)}), patch);
            assert_eq!(spec, Ok(json!({"containers": containers(expected)})), "{current} {change}");
        }
    }

    #[test]
    fn directives_replace_delete_and_retain() {
        let current = json!({"finalizers": ["a", "b"], "labels": {"x": "1", "y": "1"}});
        for (patch, field, expected) in [
            (json!({"finalizers": ["c", "a"]}), "finalizers", json!(["c", "a", "b"])),
            (json!({"$deleteFromPrimitiveList/finalizers": ["a"]}), "finalizers", json!(["b"])),
            (json!({"labels": {"x": null}}), "labels", json!({"y": "1"})),
            (json!({"labels": {"$patch": "replace", "z": "1"}}), "labels", json!({"z": "1"})),
            (json!({"labels": {"$patch": "delete"}}), "labels", json!({})),
            (json!({"labels": {"$retainKeys": ["y", "z"], "z": "1"}}), "labels", json!({"y": "1", "z": "1"})),
            (json!({"ownerReferences": [{"uid": "u", "$patch": "delete"}]}), "ownerReferences", json!([])),
        ] {
            let metadata = patched("apimachinery.pkg.apis.meta.v1.ObjectMeta", current.clone(), patch).unwrap();
            assert_eq!(metadata[field], expected);
        }
    }

    #[test]
    fn a_malformed_patch_gets_the_code_that_kubernetes_gives() {
        for (patch, code) in [
            (json!([]), 400),
            (json!({"$retainKeys": ["a"], "b": 1}), 400),
            (json!({"$setElementOrder": []}), 400),
            (json!({"$patch": "guess"}), 500),
            (json!({"containers": [{"image": "x"}]}), 500),
            (json!({"containers": containers("ab"), "$setElementOrder/containers": containers("ba")}), 500),
        ] {
            assert_eq!(patched("api.core.v1.PodSpec", json!({"containers": containers("a")}), patch), Err(code));
        }
    }
}
