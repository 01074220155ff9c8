//! Finds the fields of an object that are behind a feature gate.

use coracle_api::Gate;
use coracle_json::Value;

use crate::Schema;

/// Returns whether `value` has any field that is behind `gate`.
pub fn uses_gate(schema: &Schema, value: &Value, gate: Gate) -> bool {
    match (schema, value) {
        (Schema::List(list), Value::Array(items)) => items.iter().any(|item| uses_gate(&list.items, item, gate)),
        (Schema::Map(map), Value::Object(entries)) => entries.values().any(|entry| uses_gate(&map.values, entry, gate)),
        (Schema::Struct(structure), _) => value.fields().filter(|(_, child)| !child.is_null()).any(|(name, child)| {
            let field = structure.field(name);
            field.is_some_and(|field| field.gates.contains(&gate) || uses_gate(&field.schema, child, gate))
        }),
        _ => false,
    }
}
