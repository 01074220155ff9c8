//! Lists, and lists taken as sets.

use std::cmp::Ordering;

use super::Price::{Each, Keep, Pairs, Traverse, Unit};
use super::{Arguments, Row, no_overload, operators, or_fail};
use crate::Budget;
use crate::budget::{Outcome, fail};
use crate::value::Value;

/// A signature for a list of each type that has an order. `$result` is the item type unless it is given.
macro_rules! of_ordered {
    ($result:tt) => { of_ordered!($result: "int" "uint" "double" "bool" "duration" "timestamp" "string" "bytes") };
    (item: $($item:literal)*) => { concat!($("list<", $item, "> -> ", $item, "|"),*) };
    (list: $($item:literal)*) => { concat!($("list<", $item, "> -> list<", $item, ">|"),*) };
    (bool: $($item:literal)*) => { concat!($("list<", $item, "> -> bool|"),*) };
}

const TWO_SETS: &str = "list<A> list<A> -> bool";

pub(super) const ROWS: &[Row] = &[
    (".isSorted", of_ordered!(bool), Traverse, |call| {
        let items = call.items(0)?;
        let orders = items.windows(2).map(|pair| pair[0].order(&pair[1], call.budget));
        Ok(orders.collect::<Outcome<Vec<_>>>()?.into_iter().all(Ordering::is_le).into())
    }),
    (".min", of_ordered!(item), Traverse, |call| extreme(call, Ordering::Less, "min called on empty list")),
    (".max", of_ordered!(item), Traverse, |call| extreme(call, Ordering::Greater, "max called on empty list")),
    (".sum", of_ordered!(item: "int" "uint" "double" "duration"), Traverse, |call| {
        let mut items = call.items(0)?.into_iter();
        let first = items.next().unwrap_or(Value::Int(0));
        items.try_fold(first, |sum, item| operators::add(&sum, &item))
    }),
    (".indexOf", "list<A> A -> int", Traverse, |call| {
        Ok(call.at(1).position(&call.items(0)?, call.budget)?.map_or(Value::Int(-1), Value::from))
    }),
    (".lastIndexOf", "list<A> A -> int", Traverse, |call| {
        let items: Vec<Value> = call.items(0)?.into_iter().rev().collect();
        Ok(call.at(1).position(&items, call.budget)?.map_or(Value::Int(-1), |back| (items.len() - 1 - back).into()))
    }),
    (".first", "list<A> -> optional<A>", Unit, |call| end(call, 0)),
    (".last", "list<A> -> optional<A>", Unit, |call| end(call, call.at(0).size().saturating_sub(1))),
    (".reverse", "list<A> -> list<A>", Each(0), |call| Value::list(call.items(0)?.into_iter().rev().collect())),
    (".slice", "list<A> int int -> list<A>", Keep, |call| {
        let [from, to] = [1, 2].map(|index| call.int(index).and_then(|int| int.try_into().ok()).unwrap_or(usize::MAX));
        Value::list(or_fail(call.items(0)?.get(from..to), "cannot slice: index out of range")?.to_vec())
    }),
    (".sort", of_ordered!(list), Each(0), |call| {
        sorted_by_key(call.items(0)?.into_iter().map(|item| (item.clone(), item)).collect(), call.budget)
    }),
    (".distinct", "list<A> -> list<A>", Pairs, |call| {
        let mut kept = Vec::new();
        for item in call.items(0)? {
            kept.extend(item.position(&kept, call.budget)?.is_none().then_some(item));
        }
        Value::list(kept)
    }),
    (".flatten", "list<list<A>> -> list<A> | list<dyn> int -> list<dyn>", Each(0), flatten),
    ("lists.range", "int -> list<int>", Unit, |call| {
        let count = call.int(0).unwrap_or(0).max(0);
        call.budget.spend(count.unsigned_abs())?;
        Value::list((0..count).map(Value::Int).collect())
    }),
    ("optional.unwrap", "list<optional<A>> -> list<A>", Keep, unwrap),
    (".unwrapOpt", "list<optional<A>> -> list<A>", Keep, unwrap),
    ("sets.contains", TWO_SETS, Pairs, |call| Ok((shared(call, 1, 0)? == call.at(1).size()).into())),
    ("sets.intersects", TWO_SETS, Pairs, |call| Ok((shared(call, 1, 0)? > 0).into())),
    ("sets.equivalent", TWO_SETS, Pairs, |call| {
        Ok((shared(call, 1, 0)? == call.at(1).size() && shared(call, 0, 1)? == call.at(0).size()).into())
    }),
];

fn extreme<'a>(call: &mut Arguments<'_, 'a>, wanted: Ordering, if_empty: &str) -> Outcome<Value<'a>> {
    let mut items = call.items(0)?.into_iter();
    let first = or_fail(items.next(), if_empty)?;
    items.try_fold(first, |best, item| Ok(if item.order(&best, call.budget)? == wanted { item } else { best }))
}

fn end<'a>(call: &mut Arguments<'_, 'a>, index: usize) -> Outcome<Value<'a>> {
    let Value::List(list) = call.at(0) else { return no_overload() };
    Value::optional(list.get(index, call.budget)?)
}

pub(crate) fn sorted_by_key<'a>(mut keyed: Vec<(Value<'a>, Value<'a>)>, budget: &mut Budget) -> Outcome<Value<'a>> {
    // Sorting may panic unless the order is total, so that is settled first.
    for (key, _) in &keyed {
        key.order(key, budget)?;
        budget.step(key.size() / 2 + 16)?;
        if keyed.first().is_some_and(|(first, _)| first.kind() != key.kind()) {
            return fail("list elements must have the same type");
        }
    }
    keyed.sort_by(|(a, _), (b, _)| a.partial_order(b).unwrap_or(Ordering::Equal));
    Value::list(keyed.into_iter().map(|(_, item)| item).collect())
}

fn flatten<'a>(call: &mut Arguments<'_, 'a>) -> Outcome<Value<'a>> {
    let levels = or_fail(u64::try_from(call.int(1).unwrap_or(1)).ok(), "level must be non-negative")?;
    let mut items = call.items(0)?;
    for _ in 0..levels {
        if !items.iter().any(|item| matches!(item, Value::List(_))) {
            break;
        }
        call.budget.step(items.len())?;
        for item in std::mem::take(&mut items) {
            match item {
                Value::List(inner) => items.extend(inner.items(call.budget)?),
                other => items.push(other),
            }
        }
    }
    Value::list(items)
}

fn unwrap<'a>(call: &mut Arguments<'_, 'a>) -> Outcome<Value<'a>> {
    let mut held = Vec::new();
    for item in call.items(0)? {
        let Value::Optional(optional) = item else { return no_overload() };
        held.extend(optional.first(call.budget)?);
    }
    Value::list(held)
}

/// How many items of one argument occur in the other.
fn shared(call: &mut Arguments, of: usize, within: usize) -> Outcome<usize> {
    let (items, within) = (call.items(of)?, call.items(within)?);
    items.iter().map(|item| Ok(usize::from(item.position(&within, call.budget)?.is_some()))).sum()
}
