//! Lists, and lists taken as sets.

use std::cmp::Ordering;

use super::Price::{Keep, Pairs, Traverse, Unit};
use super::{Arguments, Row, no_overload, operators, or_fail};
use crate::budget::Outcome;
use crate::value::Value;

/// A signature for a list of each type that has an order. It gives an `item` or a `bool`.
macro_rules! of_ordered {
    ($result:tt) => { of_ordered!($result: "int" "uint" "double" "bool" "duration" "timestamp" "string" "bytes") };
    (item: $($item:literal)*) => { concat!($("list<", $item, "> -> ", $item, "|"),*) };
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
