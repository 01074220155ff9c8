//! The paths that an object mentions, and those on which two objects differ.

use std::collections::BTreeMap;

use coracle_json::{Text, Value};
use coracle_schema::{List, Schema};

use super::ResetFields;
use super::set::{Set, field_step};
use super::shape::{Parts, Shape, is_hollow, item_step};

/// What applying this value claims. A struct that has content is claimed only through that content.
pub(super) fn claimed(shape: Shape, value: &Value) -> Set {
    let mut set = Set::default();
    match shape.parts(value) {
        Parts::None => set.member = true,
        Parts::Fields => {
            for (name, held) in value.fields() {
                let shape = shape.field(name);
                let mut child = claimed(shape, held);
                child.member |= !shape.named || (is_hollow(held) && !held.is_array());
                set.insert(|| field_step(name), child);
            }
        }
        Parts::Items(list) => {
            for (step, item) in value.items().iter().filter_map(|item| Some((item_step(list, item)?, item))) {
                set.insert(|| step, Set { member: true, ..claimed(shape.inner(&list.items), item) });
            }
        }
    }
    set
}

#[derive(Default)]
pub(super) struct Changes {
    /// Added or altered.
    pub(super) written: Set,
    pub(super) removed: Set,
    /// A list that changed has an item without a key, so that ownership cannot be tracked.
    pub(super) met_keyless_item: bool,
}

impl Changes {
    pub(super) fn between(schema: &Schema, old: &Value, new: &Value, reset_fields: ResetFields) -> Self {
        let mut changes = Self::default();
        changes.compare_fields(Shape::root(schema), old, new);
        for paths in [&mut changes.written, &mut changes.removed] {
            paths.disown_containers();
            paths.remove_reset_fields(reset_fields);
        }
        changes
    }

    /// Most values are unchanged or have no parts, and then nothing is looked up in the schema.
    fn of<'a>(shape: &dyn Fn() -> Shape<'a>, old: Option<&Value>, new: Option<&Value>) -> Self {
        let mut changes = Self::default();
        if old.zip(new).is_some_and(|(old, new)| same(old, new)) {
            return changes;
        }
        (changes.written.member, changes.removed.member) = (old.is_none(), new.is_none());
        let is_scalar = |value: &Value| !matches!(value, Value::Null | Value::Array(_) | Value::Object(_));
        if old.is_none_or(is_scalar) && new.is_none_or(is_scalar) {
            changes.written.member = new.is_some();
            return changes;
        }
        let (shape, before, after) = (shape(), old.unwrap_or(&Value::Null), new.unwrap_or(&Value::Null));
        match (shape.parts(before), shape.parts(after)) {
            (Parts::Fields, _) | (_, Parts::Fields) => changes.compare_fields(shape, before, after),
            (Parts::Items(list), _) | (_, Parts::Items(list)) => changes.compare_items(shape, list, before, after),
            _ => {}
        }
        let is_whole = |value| matches!(shape.parts(value), Parts::None);
        if old.is_some() && new.is_some() {
            changes.written.member = is_whole(before) || is_whole(after) || (is_hollow(before) && is_hollow(after));
        }
        changes
    }

    fn compare_fields(&mut self, shape: Shape, old: &Value, new: &Value) {
        for (name, held) in shape.ownable(new) {
            self.insert(|| field_step(name), Self::of(&|| shape.field(name), old.get(name), Some(held)));
        }
        for (name, held) in shape.ownable(old).filter(|(name, _)| new.get(name).is_none()) {
            self.insert(|| field_step(name), Self::of(&|| shape.field(name), Some(held), None));
        }
    }

    fn compare_items(&mut self, shape: Shape, list: &List, old: &Value, new: &Value) {
        let mut by_step: BTreeMap<Text, [Vec<&Value>; 2]> = BTreeMap::new();
        for (side, items) in [old, new].into_iter().enumerate() {
            for item in items.items() {
                match item_step(list, item) {
                    Some(step) => by_step.entry(step).or_default()[side].push(item),
                    None => self.met_keyless_item = true,
                }
            }
        }
        for (step, [old, new]) in by_step.into_iter().filter(|(_, [old, new])| old != new) {
            // Items that share a key have no parts, and are owned together.
            let [only_old, only_new] = [&old, &new].map(|items| if let [only] = items[..] { Some(only) } else { None });
            let mut changes = match (only_old, only_new) {
                (None, None) => Self::default(),
                _ => Self::of(&|| shape.inner(&list.items), only_old, only_new),
            };
            changes.written.member |= new.len() > 1;
            changes.removed.member |= old.len() > 1;
            self.insert(|| step.clone(), changes);
        }
    }

    fn insert(&mut self, step: impl Fn() -> Text, child: Changes) {
        self.met_keyless_item |= child.met_keyless_item;
        self.written.insert(&step, child.written);
        self.removed.insert(&step, child.removed);
    }
}

/// Whether two objects agree in all but their `managedFields`.
pub(super) fn same_but_for_managers<'a>(one: &'a Value, other: &'a Value, same: fn(&Value, &Value) -> bool) -> bool {
    // From the end, because it is most often `status` that differs.
    let agree = |one: &'a Value, other: &'a Value, skipped: &'a str| {
        let rest = |value: &'a Value| value.fields().filter(move |(name, _)| *name != skipped);
        rest(one).count() == rest(other).count()
            && rest(one).rev().zip(rest(other).rev()).all(|(a, b)| a.0 == b.0 && same(a.1, b.1))
    };
    agree(one, other, "metadata") && agree(&one["metadata"], &other["metadata"], "managedFields")
}

/// Equality under which 1 is 1.0.
pub(super) fn same(one: &Value, other: &Value) -> bool {
    match (one, other) {
        (Value::Number(a), Value::Number(b)) if a.is_f64() || b.is_f64() => a.as_f64() == b.as_f64(),
        (Value::Array(a), Value::Array(b)) => a.len() == b.len() && a.iter().zip(b).all(|(a, b)| same(a, b)),
        (Value::Object(a), Value::Object(b)) => {
            a.is_shared_with(b) || (a.len() == b.len() && a.iter().zip(b).all(|(a, b)| a.0 == b.0 && same(a.1, b.1)))
        }
        _ => one == other,
    }
}
