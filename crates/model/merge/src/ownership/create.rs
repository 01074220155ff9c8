//! Records the owner of a new object of a built-in kind.
//!
//! Such an object has one manager, who owns whatever differs from the type's zero value. So its `fieldsV1` can be written
//! in one walk, which costs a third of the general comparison. A test checks that both give the same result.

use coracle_json::{Map, Value, format_text};
use coracle_schema::{List, Schema, zero_value};

use super::compare::semantically_equal;
use super::field_set::{SELF_KEY, field_element};
use super::managed_fields::{Entry, Operation};
use super::owned_fields::OwnedFields;
use super::type_ref::{Children, TypeRef, is_null_or_empty, item_element};
use super::{Manager, is_builtin};

/// The object has a list item whose key is missing or repeated.
struct IrregularList;

/// Sets the `managedFields` of a new object. Returns false, and changes nothing, if it needs the general comparison.
pub(super) fn track(schema: &Schema, object: &mut Value, manager: &Manager) -> bool {
    let is_usual = is_builtin(schema)
        && object["metadata"].as_object().is_some_and(|metadata| !metadata.contains_key("managedFields"))
        && manager.reset_fields.iter().all(|path| path.len() == 1);
    if !is_usual {
        return false;
    }
    let Ok(mut owned) = owned_fields(TypeRef::root(schema), zero_value(schema), object, false) else { return false };
    for path in manager.reset_fields {
        owned.remove(&field_element(path[0]));
    }
    if !owned.is_empty() {
        let time = Some(format_text!("{}", manager.now));
        let entry = Entry { time, fields: OwnedFields::from_json(owned), ..Entry::of(manager, Operation::Update) };
        object["metadata"]["managedFields"] = Value::Array(vec![entry.into_json()]);
    }
    true
}

/// Returns the node of `fieldsV1` for one value, or `None` if nothing in it is owned. `zero` is what the zero value of the
/// whole object has in its place.
fn owned(type_ref: TypeRef, zero: Option<&Value>, value: &Value) -> Result<Option<Map>, IrregularList> {
    let is_whole = |value| matches!(type_ref.children(value), Children::None);
    let is_member = !type_ref.is_metadata
        && zero.is_none_or(|zero| {
            is_whole(zero) || is_whole(value) || (is_null_or_empty(zero) && is_null_or_empty(value))
        });
    let node = match type_ref.children(value) {
        Children::None => Map::new(),
        Children::Fields => owned_fields(type_ref, zero.unwrap_or(&Value::Null), value, is_member)?,
        Children::Items(list) => owned_items(type_ref, list, value, is_member)?,
    };
    Ok((is_member || !node.is_empty()).then_some(node))
}

fn owned_fields(type_ref: TypeRef, zero: &Value, value: &Value, is_member: bool) -> Result<Map, IrregularList> {
    let mut node = Map::new();
    for (name, current) in type_ref.ownable(value) {
        let zero = zero.get(name);
        let child = match current {
            _ if zero.is_some_and(|zero| semantically_equal(zero, current)) => None,
            Value::Null | Value::Array(_) | Value::Object(_) => owned(type_ref.field(name), zero, current)?,
            _ => Some(Map::new()),
        };
        if let Some(child) = child {
            if node.is_empty() {
                node = new_node(value.as_object().map_or(0, Map::len), is_member);
            }
            node.insert(field_element(name), child.into());
        }
    }
    Ok(node)
}

fn owned_items(type_ref: TypeRef, list: &List, value: &Value, is_member: bool) -> Result<Map, IrregularList> {
    let items = value.items();
    let mut node = if items.is_empty() { Map::new() } else { new_node(items.len(), is_member) };
    for item in items {
        let element = item_element(list, item).filter(|element| !node.contains_key(element)).ok_or(IrregularList)?;
        node.insert(element, owned(type_ref.inner(&list.items), None, item)?.unwrap_or_default().into());
    }
    Ok(node)
}

/// Starts a node that will have at least one child.
fn new_node(max_children: usize, is_member: bool) -> Map {
    let mut node = Map::with_capacity(max_children + usize::from(is_member));
    if is_member {
        node.insert(SELF_KEY, Map::new().into());
    }
    node
}

#[cfg(test)]
mod tests {
    use coracle_api::Time;
    use coracle_json::json;
    use coracle_schema::{Scalar, builtin, normalise};
    use futures::FutureExt;

    use super::*;
    use crate::ownership::{SingleVersionConverter, track_by_comparison};

    fn random_value(random: &mut fastrand::Rng, schema: &Schema, depth: usize) -> Value {
        let count = random.usize(..3);
        match schema {
            _ if depth == 0 => Value::Null,
            Schema::Any(_) => json!({"a": [count], "b": {"c": {}}}),
            Schema::Scalar(Scalar::String | Scalar::IntOrString) => ["", "a", "b"][count].into(),
            Schema::Scalar(Scalar::Int32 | Scalar::Int64 | Scalar::Quantity) => count.into(),
            Schema::Scalar(Scalar::Bool) => random.bool().into(),
            Schema::Scalar(_) => Value::Null,
            Schema::List(list) => (0..count).map(|_| random_value(random, &list.items, depth - 1)).collect(),
            Schema::Map(map) => {
                (0..count).map(|key| (key.to_string(), random_value(random, &map.values, depth - 1))).collect()
            }
            Schema::Struct(structure) => {
                let fields = structure.fields.iter().filter(|field| &*field.name != "managedFields");
                let chosen: Vec<_> = fields.filter(|_| random.usize(..structure.fields.len()) < 3).collect();
                chosen.iter().map(|field| (&*field.name, random_value(random, &field.schema, depth - 1))).collect()
            }
        }
    }

    #[test]
    fn the_result_is_that_of_the_general_comparison_for_every_kind() {
        let mut random = fastrand::Rng::with_seed(3);
        let mut compared = 0;
        for (name, schema) in builtin::all().filter(|(_, schema)| schema.field("metadata").is_some()) {
            for round in 0..20 {
                let manager = Manager {
                    name: "test",
                    api_version: "v1",
                    subresource: "",
                    reset_fields: if round % 2 == 0 { &[&["status"]] } else { &[] },
                    converter: &SingleVersionConverter,
                    now: Time::default(),
                };
                let mut object = random_value(&mut random, schema, 7);
                normalise(schema, &mut object).unwrap();
                let mut expected = object.clone();
                track_by_comparison(schema, None, &mut expected, &manager).now_or_never().unwrap();
                if track(schema, &mut object, &manager) {
                    assert_eq!(object, expected, "{name}");
                    compared += 1;
                }
            }
        }
        assert!(compared > 1000);
    }
}
