//! Lays an applied configuration over an object, and takes out what its manager has dropped.

use std::collections::HashMap;

use coracle_json::{Text, Value};
use coracle_schema::List;

use super::set::{Set, field_step};
use super::shape::{Parts, Shape, is_hollow, item_step};

pub(super) fn overlay(shape: Shape, live: &mut Value, applied: Value) {
    match (shape.parts(&applied), live, applied) {
        (Parts::Fields, Value::Object(entries), Value::Object(applied)) => {
            for (name, value) in applied {
                overlay(shape.field(&name), entries.slot(name), value);
            }
        }
        (Parts::Items(list), Value::Array(items), Value::Array(applied)) => {
            *items = overlay_items(shape, list, std::mem::take(items), applied);
        }
        (Parts::Fields | Parts::Items(_), live, Value::Null) if !is_hollow(live) => {}
        (_, live, applied) => *live = applied,
    }
}

/// Applied items come in the applied order. Each of the others stays ahead of the applied item that it preceded,
/// as far as that order allows.
fn overlay_items(shape: Shape, list: &List, live: Vec<Value>, applied: Vec<Value>) -> Vec<Value> {
    let step = |item: &Value| item_step(list, item).unwrap_or_default();
    let ranks: HashMap<Text, usize> = applied.iter().enumerate().map(|(rank, item)| (step(item), rank)).collect();
    let mut bases: Vec<Option<Value>> = vec![None; applied.len()];
    let mut old_order = Vec::with_capacity(live.len());
    for item in live {
        match ranks.get(&step(&item)) {
            Some(&rank) => {
                // Items that share a key are replaced, not merged with.
                bases[rank] = Some(if bases[rank].is_some() { Value::Null } else { item });
                old_order.push(Slot::Applied(rank));
            }
            None => old_order.push(Slot::Other(item)),
        }
    }
    let shared: Vec<usize> = (0..bases.len()).filter(|rank| bases[*rank].is_some()).collect();
    let mut shared = shared.into_iter().peekable();
    let mut pending = bases.into_iter().zip(applied).map(|(base, item)| {
        let mut base = base.unwrap_or_default();
        overlay(shape.inner(&list.items), &mut base, item);
        base
    });
    let (mut merged, mut placed) = (Vec::new(), 0);
    for slot in old_order {
        match slot {
            Slot::Other(item) => merged.push(item),
            Slot::Applied(rank) if shared.next_if_eq(&rank).is_some() => {
                merged.extend(pending.by_ref().take(rank + 1 - placed));
                placed = rank + 1;
            }
            Slot::Applied(_) => {}
        }
    }
    merged.extend(pending);
    merged
}

enum Slot {
    Applied(usize),
    Other(Value),
}

/// Removes from `value` each part that is in `before` and that nobody has `now`. A field that the schema names
/// counts as held by whoever holds something within it.
pub(super) fn prune(shape: Shape, value: &mut Value, before: &Set, now: Option<&Set>) {
    let keep = |shape: Shape, step: &str, part: &mut Value| {
        let Some(before) = before.children.get(step) else { return true };
        let now = now.and_then(|now| now.children.get(step));
        let holds = |set: &Set| set.member || shape.named;
        if holds(before) && !now.is_some_and(holds) {
            return false;
        }
        let had_content = !is_hollow(part);
        prune(shape, part, before, now);
        !(had_content && is_hollow(part)) || now.is_some_and(|now| now.member)
    };
    match (shape.parts(value), value) {
        (Parts::Fields, Value::Object(entries)) => {
            entries.retain(|name, part| keep(shape.field(name), &field_step(name), part));
        }
        (Parts::Items(list), Value::Array(items)) => {
            items.retain_mut(|item| {
                item_step(list, item).is_none_or(|step| keep(shape.inner(&list.items), &step, item))
            });
        }
        _ => {}
    }
}
