//! cel-go's list extension, which new expressions may use from Kubernetes 1.35 on.

use std::cmp::Ordering;

use super::CostModel::{Distinct, Flatten, Range, Reverse, Slice, Sort};
use super::{Arguments, FunctionDecl};
use crate::budget::{EvalResult, fail};
use crate::value::{List, Value};
use crate::{Budget, EvalError};

const ORDERED: [&str; 8] = ["int", "uint", "double", "bool", "duration", "timestamp", "string", "bytes"];

/// `distinct` costs twice the square of its list's length. A longer list is over the limit of one expression, so its
/// items are not compared at all.
const MAX_DISTINCT_ITEMS: usize = 1000;

/// Expands to one signature for each ordered type.
macro_rules! of_ordered {
    ($form:tt) => { of_ordered!($form: "int" "uint" "double" "bool" "duration" "timestamp" "string" "bytes") };
    (items: $($item:literal)*) => { concat!($("list<", $item, "> -> list<", $item, ">|"),*) };
    (keys: $($key:literal)*) => { concat!($("list<A> list<", $key, "> -> list<A>|"),*) };
}

pub(super) const FUNCTIONS: &[FunctionDecl] = &[
    (".slice", "list<A> int int -> list<A>", Slice, slice),
    (".flatten", "list<list<A>> -> list<A> | list<dyn> int -> list<dyn>", Flatten, |call| {
        let Ok(depth) = u64::try_from(call.int(1).unwrap_or(1)) else { return fail("level must be non-negative") };
        let mut items = Vec::new();
        flatten(call.list(0)?, depth, &mut items, call.budget)?;
        Value::list(items)
    }),
    (".sort", of_ordered!(items), Sort, |call| sort(call, 0)),
    (".@sortBy", of_ordered!(keys), Sort, |call| sort(call, 1)),
    ("lists.range", "int -> list<int>", Range, |call| {
        let length = usize::try_from(call.int(0).unwrap_or(0)).unwrap_or(0);
        call.budget.check_room(length.saturating_mul(size_of::<Value>()))?;
        Value::list((0..length).map(Value::from).collect())
    }),
    (".reverse", "list<A> -> list<A>", Reverse, |call| Value::list(call.items(0)?.into_iter().rev().collect())),
    (".distinct", "list<A> -> list<A>", Distinct, distinct),
];

/// Returns whether the function `name` belongs to this library.
pub(crate) fn is_list_extension(name: &str) -> bool {
    FUNCTIONS.iter().any(|(declared, ..)| declared.trim_start_matches('.') == name)
}

fn slice<'a>(call: &mut Arguments<'_, 'a>) -> EvalResult<Value<'a>> {
    let list = call.list(0)?;
    let [start, end] = [1, 2].map(|index| call.int(index).unwrap_or(0));
    let problem = match [start, end].map(usize::try_from) {
        [Ok(_), Ok(_)] if start > end => "start index must be less than or equal to end index".to_owned(),
        [Ok(_), Ok(end)] if end > list.len() => format!("list is length {}", list.len()),
        [Ok(start), Ok(end)] => {
            let items = (start..end).filter_map(|index| list.get(index, call.budget).transpose());
            return Value::list(items.collect::<EvalResult<_>>()?);
        }
        _ => "negative indexes not supported".to_owned(),
    };
    fail(format_args!("cannot slice({start}, {end}), {problem}"))
}

fn flatten<'a>(list: &List<'a>, depth: u64, flat: &mut Vec<Value<'a>>, budget: &mut Budget) -> EvalResult<()> {
    for item in list.items(budget)? {
        match item {
            Value::List(inner) if depth > 0 => flatten(&inner, depth - 1, flat, budget)?,
            other => flat.push(other),
        }
    }
    budget.check_room(size_of_val(&**flat))
}

/// Sorts the receiver by the argument at `keys`, which has one key for each item.
fn sort<'a>(call: &mut Arguments<'_, 'a>, keys: usize) -> EvalResult<Value<'a>> {
    let keys = call.items(keys)?;
    let kind = keys.first().map_or("int", Value::kind);
    if !ORDERED.contains(&kind) {
        return fail("list elements must be comparable");
    } else if keys.iter().any(|key| key.kind() != kind) {
        return fail("list elements must have the same type");
    }
    let bytes: usize = keys.iter().map(|key| 32 + key.text_bytes()).sum();
    call.budget.scan(bytes.saturating_mul(keys.len().max(1).ilog2() as usize))?;
    let mut pairs: Vec<_> = keys.into_iter().zip(call.items(0)?).collect();
    pairs.sort_by(|(left, _), (right, _)| match (left, right) {
        (Value::Double(left), Value::Double(right)) => left.total_cmp(right),
        _ => left.partial_order(right).unwrap_or(Ordering::Equal),
    });
    Value::list(pairs.into_iter().map(|(_, item)| item).collect())
}

fn distinct<'a>(call: &mut Arguments<'_, 'a>) -> EvalResult<Value<'a>> {
    let list = call.list(0)?;
    if list.len() > MAX_DISTINCT_ITEMS {
        return Err(EvalError::TooCostly);
    }
    let mut kept = Vec::new();
    for (index, item) in list.items(call.budget)?.into_iter().enumerate() {
        if list.position(&item, 0..index, call.budget)?.is_none() {
            kept.push(item);
        }
    }
    Value::list(kept)
}
