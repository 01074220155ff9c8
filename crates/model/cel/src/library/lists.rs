//! Lists, and lists taken as sets.

use std::cmp::Ordering;

use super::Price::{Pairs, Traverse, Unit};
use super::{Arguments, Row, no_overload, operators, or_fail};
use crate::budget::Outcome;
use crate::types::Type;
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
        let items = checked_items(call)?;
        let orders = items.windows(2).map(|pair| order(&pair[0], &pair[1], call));
        Ok(orders.collect::<Outcome<Vec<_>>>()?.into_iter().all(Ordering::is_le).into())
    }),
    (".min", of_ordered!(item), Traverse, |call| extreme(call, Ordering::Less, "min called on empty list")),
    (".max", of_ordered!(item), Traverse, |call| extreme(call, Ordering::Greater, "max called on empty list")),
    (".sum", of_ordered!(item: "int" "uint" "double" "duration"), Traverse, |call| {
        let mut items = checked_items(call)?.into_iter();
        let first = items.next().unwrap_or(match call.call.resolved.map(|overload| overload.result.name()) {
            Some("uint") => Value::Uint(0),
            Some("double") => Value::Double(0.0),
            Some("duration") => Value::Duration(0),
            _ => Value::Int(0),
        });
        items.try_fold(first, |sum, item| operators::add(&sum, &item))
    }),
    (".indexOf", "list<A> A -> int", Traverse, |call| index(call, 0..call.at(0).len())),
    (".lastIndexOf", "list<A> A -> int", Traverse, |call| index(call, (0..call.at(0).len()).rev())),
    (".first", "list<A> -> optional<A>", Unit, |call| end(call, 0)),
    (".last", "list<A> -> optional<A>", Unit, |call| end(call, call.at(0).len().saturating_sub(1))),
    ("optional.unwrap", "list<optional<A>> -> list<A>", Unit, unwrap),
    (".unwrapOpt", "list<optional<A>> -> list<A>", Unit, unwrap),
    ("sets.contains", TWO_SETS, Pairs(1), |call| Ok((!any_item(call, 1, false)?).into())),
    ("sets.intersects", TWO_SETS, Pairs(1), |call| Ok(any_item(call, 0, true)?.into())),
    ("sets.equivalent", TWO_SETS, Pairs(2), |call| {
        Ok((!any_item(call, 1, false)? && !any_item(call, 0, false)?).into())
    }),
];

/// The receiver's items, if the first of them has a type that the function has a signature for.
fn checked_items<'a>(call: &mut Arguments<'_, 'a>) -> Outcome<Vec<Value<'a>>> {
    let items = call.items(0)?;
    let mut signatures =
        call.call.overloads.iter().filter_map(|overload| overload.parameters.first().and_then(Type::entry));
    let fits = items.first().is_none_or(|first| signatures.any(|(_, item)| item.is(first.kind())));
    if fits { Ok(items) } else { no_overload() }
}

/// Kubernetes passes over two items that have no order, such as a number and NaN.
fn order<'a>(left: &Value<'a>, right: &Value<'a>, call: &mut Arguments) -> Outcome<Ordering> {
    match left.order(right, call.budget) {
        Err(crate::EvalError::Failed(_)) if !["list", "map", "null"].contains(&right.kind()) => Ok(Ordering::Equal),
        other => other,
    }
}

fn extreme<'a>(call: &mut Arguments<'_, 'a>, wanted: Ordering, if_empty: &str) -> Outcome<Value<'a>> {
    let mut items = checked_items(call)?.into_iter();
    let first = or_fail(items.next(), if_empty)?;
    items.try_fold(first, |best, item| Ok(if order(&best, &item, call)?.reverse() == wanted { item } else { best }))
}

fn index<'a>(call: &mut Arguments<'_, 'a>, indexes: impl Iterator<Item = usize>) -> Outcome<Value<'a>> {
    Ok(call.list(0)?.position(call.at(1), indexes, call.budget)?.map_or(Value::Int(-1), Value::from))
}

fn end<'a>(call: &mut Arguments<'_, 'a>, index: usize) -> Outcome<Value<'a>> {
    Value::optional(call.list(0)?.get(index, call.budget)?)
}

fn unwrap<'a>(call: &mut Arguments<'_, 'a>) -> Outcome<Value<'a>> {
    let mut held = Vec::new();
    for item in call.items(0)? {
        let Value::Optional(optional) = item else { return no_overload() };
        held.extend(optional.first(call.budget)?);
    }
    Value::list(held)
}

/// Whether some item of the argument `of` is in the other argument, or with `is_in` false whether some item is not.
fn any_item(call: &mut Arguments, of: usize, is_in: bool) -> Outcome<bool> {
    let items = call.list(of)?;
    for index in 0..items.len() {
        let item = items.get(index, call.budget)?.unwrap_or(Value::Null);
        if call.list(1 - of)?.contains(&item, call.budget)? == is_in {
            return Ok(true);
        }
    }
    Ok(false)
}
