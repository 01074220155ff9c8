//! Computes the field set of an object, and the fields in which two objects differ.

use std::collections::BTreeMap;

use coracle_json::{Text, Value};
use coracle_schema::{List, Schema};

use super::ResetFields;
use super::field_set::{FieldSet, field_element};
use super::type_ref::{Children, TypeRef, is_null_or_empty, item_element};

/// Returns the fields that a manager owns by applying `value`. A non-empty struct is owned only through its fields.
pub(super) fn to_field_set(type_ref: TypeRef, value: &Value) -> FieldSet {
    let mut set = FieldSet::default();
    match type_ref.children(value) {
        Children::None => set.member = true,
        Children::Fields => {
            for (name, current) in value.fields() {
                let type_ref = type_ref.field(name);
                let mut child = to_field_set(type_ref, current);
                child.member |= !type_ref.named || (is_null_or_empty(current) && !current.is_array());
                set.insert(|| field_element(name), child);
            }
        }
        Children::Items(list) => {
            for (element, item) in value.items().iter().filter_map(|item| Some((item_element(list, item)?, item))) {
                set.insert(|| element, FieldSet { member: true, ..to_field_set(type_ref.inner(&list.items), item) });
            }
        }
    }
    set
}

#[derive(Default)]
pub(super) struct Changes {
    /// The fields that were added or modified.
    pub(super) written: FieldSet,
    pub(super) removed: FieldSet,
    /// Whether a changed list has an item without a key, in which case ownership cannot be tracked.
    pub(super) has_item_without_key: bool,
}

impl Changes {
    pub(super) fn between(schema: &Schema, old: &Value, new: &Value, reset_fields: ResetFields) -> Self {
        let mut changes = Self::default();
        changes.compare_fields(TypeRef::root(schema), old, new);
        for paths in [&mut changes.written, &mut changes.removed] {
            paths.disown_containers();
            paths.remove_reset_fields(reset_fields);
        }
        changes
    }

    /// Compares one value. `type_ref` is lazy because most values are unchanged or scalar, and then need no schema
    /// lookup.
    fn of<'a>(type_ref: &dyn Fn() -> TypeRef<'a>, old: Option<&Value>, new: Option<&Value>) -> Self {
        let mut changes = Self::default();
        if old.zip(new).is_some_and(|(old, new)| semantically_equal(old, new)) {
            return changes;
        }
        changes.written.member = old.is_none();
        changes.removed.member = new.is_none();
        let is_scalar = |value: &Value| !matches!(value, Value::Null | Value::Array(_) | Value::Object(_));
        if old.is_none_or(is_scalar) && new.is_none_or(is_scalar) {
            changes.written.member = new.is_some();
            return changes;
        }
        let type_ref = type_ref();
        let before = old.unwrap_or(&Value::Null);
        let after = new.unwrap_or(&Value::Null);
        match (type_ref.children(before), type_ref.children(after)) {
            (Children::Fields, _) | (_, Children::Fields) => changes.compare_fields(type_ref, before, after),
            (Children::Items(list), _) | (_, Children::Items(list)) => {
                changes.compare_items(type_ref, list, before, after)
            }
            _ => {}
        }
        let is_whole = |value| matches!(type_ref.children(value), Children::None);
        if old.is_some() && new.is_some() {
            changes.written.member =
                is_whole(before) || is_whole(after) || (is_null_or_empty(before) && is_null_or_empty(after));
        }
        changes
    }

    fn compare_fields(&mut self, type_ref: TypeRef, old: &Value, new: &Value) {
        for (name, current) in type_ref.ownable(new) {
            self.insert(|| field_element(name), Self::of(&|| type_ref.field(name), old.get(name), Some(current)));
        }
        for (name, current) in type_ref.ownable(old).filter(|(name, _)| new.get(name).is_none()) {
            self.insert(|| field_element(name), Self::of(&|| type_ref.field(name), Some(current), None));
        }
    }

    fn compare_items(&mut self, type_ref: TypeRef, list: &List, old: &Value, new: &Value) {
        let mut by_element: BTreeMap<Text, [Vec<&Value>; 2]> = BTreeMap::new();
        for (side, items) in [old, new].into_iter().enumerate() {
            for item in items.items() {
                match item_element(list, item) {
                    Some(element) => by_element.entry(element).or_default()[side].push(item),
                    None => self.has_item_without_key = true,
                }
            }
        }
        for (element, [old, new]) in by_element.into_iter().filter(|(_, [old, new])| old != new) {
            // Items that share a key are not compared field by field. They are owned together, as one value.
            let [only_old, only_new] = [&old, &new].map(|items| if let [only] = items[..] { Some(only) } else { None });
            let mut changes = match (only_old, only_new) {
                (None, None) => Self::default(),
                _ => Self::of(&|| type_ref.inner(&list.items), only_old, only_new),
            };
            changes.written.member |= new.len() > 1;
            changes.removed.member |= old.len() > 1;
            self.insert(|| element.clone(), changes);
        }
    }

    fn insert(&mut self, element: impl Fn() -> Text, child: Changes) {
        self.has_item_without_key |= child.has_item_without_key;
        self.written.insert(&element, child.written);
        self.removed.insert(&element, child.removed);
    }
}

/// Returns whether two objects are equal apart from their `managedFields`, comparing values with the given function.
pub(super) fn equal_ignoring_managed_fields<'a>(
    one: &'a Value,
    other: &'a Value,
    semantically_equal: fn(&Value, &Value) -> bool,
) -> bool {
    // Compare the last fields first, because `status` is the one that most often differs.
    let agree = |one: &'a Value, other: &'a Value, skipped: &'a str| {
        let rest = |value: &'a Value| value.fields().filter(move |(name, _)| *name != skipped);
        rest(one).count() == rest(other).count()
            && rest(one).rev().zip(rest(other).rev()).all(|(a, b)| a.0 == b.0 && semantically_equal(a.1, b.1))
    };
    agree(one, other, "metadata") && agree(&one["metadata"], &other["metadata"], "managedFields")
}

/// Compares two values, treating 1 and 1.0 as equal.
pub(super) fn semantically_equal(one: &Value, other: &Value) -> bool {
    match (one, other) {
        (Value::Number(a), Value::Number(b)) if a.is_f64() || b.is_f64() => a.as_f64() == b.as_f64(),
        (Value::Array(a), Value::Array(b)) => {
            a.len() == b.len() && a.iter().zip(b).all(|(a, b)| semantically_equal(a, b))
        }
        (Value::Object(a), Value::Object(b)) => {
            a.is_shared_with(b)
                || (a.len() == b.len() && a.iter().zip(b).all(|(a, b)| a.0 == b.0 && semantically_equal(a.1, b.1)))
        }
        _ => one == other,
    }
}
