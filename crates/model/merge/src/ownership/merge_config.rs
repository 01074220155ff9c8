//! Merges an applied configuration into an object.

use std::collections::HashMap;

use coracle_json::{Text, Value};
use coracle_schema::List;

use super::type_ref::{Children, TypeRef, is_null_or_empty, item_element};

pub(super) fn merge_config(type_ref: TypeRef, live: &mut Value, applied: Value) {
    let parts = type_ref.children(if applied.is_null() { live } else { &applied });
    match (parts, live, applied) {
        (Children::Fields, Value::Object(entries), Value::Object(applied)) => {
            for (name, value) in applied {
                merge_config(type_ref.field(&name), entries.slot(name), value);
            }
        }
        (Children::Items(list), Value::Array(items), Value::Array(applied)) => {
            *items = merge_config_items(type_ref, list, std::mem::take(items), applied);
        }
        (Children::Fields | Children::Items(_), live, Value::Null) if !is_null_or_empty(live) => {}
        (_, live, applied) => *live = applied,
    }
}

/// Merges the items of a set or a map list. Applied items keep the applied order. Every other item stays ahead of the
/// applied item that it preceded, as far as that order allows.
fn merge_config_items(type_ref: TypeRef, list: &List, live: Vec<Value>, applied: Vec<Value>) -> Vec<Value> {
    let element = |item: &Value| item_element(list, item).unwrap_or_default();
    let ranks: HashMap<Text, usize> = applied.iter().enumerate().map(|(rank, item)| (element(item), rank)).collect();
    let mut bases: Vec<Option<Value>> = vec![None; applied.len()];
    let mut old_order = Vec::with_capacity(live.len());
    for item in live {
        match ranks.get(&element(&item)) {
            Some(&rank) => {
                // If several live items have the same key, the applied item replaces them instead of merging with one.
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
        merge_config(type_ref.inner(&list.items), &mut base, item);
        base
    });
    let mut merged = Vec::new();
    let mut placed = 0;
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
