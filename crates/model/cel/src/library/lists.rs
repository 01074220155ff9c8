//! The list and set libraries.

use std::cmp::Ordering;

use super::CostModel::{Pairs, Traverse, Unit};
use super::{Arguments, FunctionDecl, no_overload, operators, or_fail};
use crate::budget::EvalResult;
use crate::types::Type;
use crate::value::Value;

/// Expands to one signature for a list of each ordered type. The result is either the `item` type or `bool`.
macro_rules! of_ordered {
    ($result:tt) => { of_ordered!($result: "int" "uint" "double" "bool" "duration" "timestamp" "string" "bytes") };
    (item: $($item:literal)*) => { concat!($("list<", $item, "> -> ", $item, "|"),*) };
    (bool: $($item:literal)*) => { concat!($("list<", $item, "> -> bool|"),*) };
}

const TWO_SETS: &str = "list<A> list<A> -> bool";

pub(super) const FUNCTIONS: &[FunctionDecl] = &[
    (".isSorted", of_ordered!(bool), Traverse, |call| {
        let items = checked_items(call)?;
        let orders = items.windows(2).map(|pair| order(&pair[0], &pair[1], call));
        Ok(orders.collect::<EvalResult<Vec<_>>>()?.into_iter().all(Ordering::is_le).into())
    }),
    (".min", of_ordered!(item), Traverse, |call| extreme(call, Ordering::Less, "min called on empty list")),
    (".max", of_ordered!(item), Traverse, |call| extreme(call, Ordering::Greater, "max called on empty list")),
    (".sum", of_ordered!(item: "int" "uint" "double" "duration"), Traverse, |call| {
        let mut items = checked_items(call)?.into_iter();
        let first = items.next().unwrap_or(match call.resolved.map(|overload| overload.result.name()) {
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

/// Returns the receiver's items, if the function has a signature for the type of the first item.
fn checked_items<'a>(call: &mut Arguments<'_, 'a>) -> EvalResult<Vec<Value<'a>>> {
    let items = call.items(0)?;
    let mut signatures = call.overloads.iter().filter_map(|overload| overload.parameters.first().and_then(Type::entry));
    let fits = items.first().is_none_or(|first| signatures.any(|(_, item)| item.is(first.kind())));
    if fits { Ok(items) } else { no_overload() }
}

/// Compares two items. Kubernetes treats a pair without an order, such as a number and NaN, as equal.
fn order<'a>(left: &Value<'a>, right: &Value<'a>, call: &mut Arguments) -> EvalResult<Ordering> {
    match left.order(right, call.budget) {
        Err(crate::EvalError::Failed(_)) if !["list", "map", "null"].contains(&right.kind()) => Ok(Ordering::Equal),
        other => other,
    }
}

fn extreme<'a>(call: &mut Arguments<'_, 'a>, wanted: Ordering, if_empty: &str) -> EvalResult<Value<'a>> {
    let mut items = checked_items(call)?.into_iter();
    let first = or_fail(items.next(), if_empty)?;
    items.try_fold(first, |best, item| Ok(if order(&best, &item, call)?.reverse() == wanted { item } else { best }))
}

fn index<'a>(call: &mut Arguments<'_, 'a>, indexes: impl Iterator<Item = usize>) -> EvalResult<Value<'a>> {
    Ok(call.list(0)?.position(call.at(1), indexes, call.budget)?.map_or(Value::Int(-1), Value::from))
}

fn end<'a>(call: &mut Arguments<'_, 'a>, index: usize) -> EvalResult<Value<'a>> {
    Value::optional(call.list(0)?.get(index, call.budget)?)
}

fn unwrap<'a>(call: &mut Arguments<'_, 'a>) -> EvalResult<Value<'a>> {
    let mut inner = Vec::new();
    for item in call.items(0)? {
        let Value::Optional(optional) = item else { return no_overload() };
        inner.extend(optional.first(call.budget)?);
    }
    Value::list(inner)
}

/// Returns whether any item of the argument at `index_of_list` is in the other argument, or, if `is_in` is false, is
/// missing from it.
fn any_item(call: &mut Arguments, ty: usize, is_in: bool) -> EvalResult<bool> {
    let items = call.list(ty)?;
    for index in 0..items.len() {
        let item = items.get(index, call.budget)?.unwrap_or(Value::Null);
        if call.list(1 - ty)?.contains(&item, call.budget)? == is_in {
            return Ok(true);
        }
    }
    Ok(false)
}
