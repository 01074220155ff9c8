//! Converts the `Object` and `JSONPatch` values of a mutation to JSON.
//!
//! Kubernetes cannot convert every value that compiles, and a policy that builds such a value fails there. So it has to
//! fail here too.

use coracle_json::{Value as Json, json};

use super::{List, Map, Value};
use crate::budget::{EvalResult, fail};
use crate::types::JSON_PATCH;
use crate::{Budget, EvalError};

/// The largest integer that every JSON parser reads exactly.
const MAX_SAFE_INTEGER: u64 = (1 << 53) - 1;

/// What an `Object` is part of.
#[derive(Clone, Copy, PartialEq, Eq)]
enum PatchType {
    ApplyConfiguration,
    JsonPatch,
}

/// Converts one operation of a JSON patch, or an apply configuration.
pub(super) fn to_json(name: &str, fields: &Map, budget: &mut Budget) -> EvalResult<Json> {
    if name != JSON_PATCH {
        return object(name, fields, PatchType::ApplyConfiguration, budget);
    }
    let mut operation = json!({"op": "", "path": ""});
    for (key, mut value) in fields.entries(budget)? {
        if let Value::Optional(inner) = &value {
            value = inner.first(budget)?.unwrap_or_else(|| value.clone());
        }
        operation[&key.to_cel_string()?] = match &value {
            Value::Struct(name, fields) if *name != JSON_PATCH => object(name, fields, PatchType::JsonPatch, budget)?,
            other => patch_value(other, budget)?,
        };
    }
    Ok(operation)
}

/// Converts the `value` of a JSON patch, unless it is an `Object`.
fn patch_value(value: &Value, budget: &mut Budget) -> EvalResult<Json> {
    budget.allocate(size_of::<Json>())?;
    match value {
        Value::Int(int) if int.unsigned_abs() > MAX_SAFE_INTEGER => Ok(int.to_string().into()),
        Value::Uint(uint) if *uint > MAX_SAFE_INTEGER => Ok(uint.to_string().into()),
        Value::Double(double) => number(*double),
        Value::Null | Value::Bool(_) | Value::Int(_) | Value::Uint(_) | Value::String(_) => value.to_json(budget),
        Value::Bytes(_) | Value::Timestamp(_) | Value::Duration(_) => value.to_json(budget),
        Value::List(list) => list.items(budget)?.iter().map(|item| patch_value(item, budget)).collect(),
        Value::Map(map) => entries(map, budget, |_, value, budget| patch_value(value, budget)),
        Value::Optional(inner) => match inner.first(budget)? {
            Some(inner) => patch_value(&inner, budget),
            None => fail("optional.none() dereference"),
        },
        Value::Struct(name, _) if *name != JSON_PATCH => Err(EvalError::Internal(
            "the value of a JSONPatch cannot be a list or a map of Object values: write its items as maps",
        )),
        other => fail(format_args!("the value of a JSONPatch is {}, which cannot be written as JSON", other.kind())),
    }
}

fn object(name: &str, fields: &Map, patch_type: PatchType, budget: &mut Budget) -> EvalResult<Json> {
    entries(fields, budget, |key, value, budget| field(value, &format!("{name}.{key}"), false, patch_type, budget))
}

/// Converts the field at `path` of an `Object`, or, if `is_item` is true, an item of the list or map in that field.
fn field(value: &Value, path: &str, is_item: bool, patch_type: PatchType, budget: &mut Budget) -> EvalResult<Json> {
    budget.allocate(size_of::<Json>() + path.len())?;
    match value {
        Value::Struct(name, fields) if *name == path => object(name, fields, patch_type, budget),
        Value::Struct(name, _) => fail(format_args!("type mismatch: unexpected type name {name:?}, expected {path:?}")),
        Value::Double(double) => number(*double),
        Value::Bool(_) | Value::Int(_) | Value::String(_) => value.to_json(budget),
        Value::List(List::Json(..)) | Value::Map(Map::Json(..)) => value.to_json(budget),
        Value::Uint(_) | Value::Bytes(_) if patch_type == PatchType::JsonPatch => value.to_json(budget),
        Value::List(_) | Value::Map(_) if is_item => {
            fail(format_args!("{path} has a {} inside a list or a map: write {path}{{...}} instead", value.kind()))
        }
        Value::List(list) => {
            list.items(budget)?.iter().map(|item| field(item, path, true, patch_type, budget)).collect()
        }
        Value::Map(map) => entries(map, budget, |_, value, budget| field(value, path, true, patch_type, budget)),
        Value::Optional(inner) => match inner.first(budget)? {
            Some(inner) => field(&inner, path, is_item, patch_type, budget),
            None => Ok(Json::Null),
        },
        other => fail(format_args!("{path} is {}, which a field of an Object cannot be", other.kind())),
    }
}

fn entries(
    map: &Map,
    budget: &mut Budget,
    convert: impl Fn(&str, &Value, &mut Budget) -> EvalResult<Json>,
) -> EvalResult<Json> {
    let mut converted = json!({});
    for (key, value) in map.entries(budget)? {
        let Value::String(key) = key else { return fail(format_args!("a map key is {}, not a string", key.kind())) };
        budget.allocate(key.len())?;
        converted[&*key] = convert(&key, &value, budget)?;
    }
    Ok(converted)
}

/// Converts a double. One without a fraction is written without one, so an integer field accepts it.
fn number(double: f64) -> EvalResult<Json> {
    match Value::Double(double).as_integer().and_then(|whole| i64::try_from(whole).ok()) {
        Some(whole) => Ok(whole.into()),
        None if double.is_finite() => Ok(double.into()),
        None => fail(format_args!("{double} cannot be written as JSON")),
    }
}
