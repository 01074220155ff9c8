//! Lays an applied configuration over an object.

use std::collections::HashMap;

use coracle_json::{Text, Value};
use coracle_schema::List;

use super::shape::{Parts, Shape, is_hollow, item_step};

pub(super) fn overlay(shape: Shape, live: &mut Value, applied: Value) {
    let parts = shape.parts(if applied.is_null() { live } else { &applied });
    match (parts, live, applied) {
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
