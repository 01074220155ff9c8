//! Arithmetic, comparison, membership and optionals.

use jiff::SignedDuration;

use super::Price::{Append, Compare, Concatenate, Each, Keep, Unit};
use super::{Arguments, Row, no_overload, or_fail};
use crate::budget::{Outcome, fail};
use crate::value::Value;

const NUMBERS: &str = "int int -> int | uint uint -> uint | double double -> double";
const ORDERED_TEXT: &str = "string string -> bool | bytes bytes -> bool";
const ORDERED: &str = "int int -> bool | int uint -> bool | int double -> bool | uint int -> bool | uint uint -> bool \
    | uint double -> bool | double int -> bool | double uint -> bool | double double -> bool | bool bool -> bool \
    | timestamp timestamp -> bool | duration duration -> bool";
const TIME_SUMS: &str =
    "duration duration -> duration | timestamp duration -> timestamp | duration timestamp -> timestamp";
const TIME_DIFFERENCES: &str =
    "duration duration -> duration | timestamp duration -> timestamp | timestamp timestamp -> duration";
const SIZED: &str = "string -> int | bytes -> int | list<A> -> int | map<A,B> -> int";

pub(super) const ROWS: &[Row] = &[
    ("!_", "bool -> bool", Unit, |call| Ok((!call.at(0).truth()?).into())),
    ("-_", "int -> int", Unit, |call| Ok(or_fail(call.int(0).and_then(i64::checked_neg), OVERFLOW)?.into())),
    ("-_", "double -> double", Unit, |call| Ok(Value::Double(-call.at(0).double().unwrap_or_default()))),
    ("_+_", NUMBERS, Unit, |call| add(call.at(0), call.at(1))),
    ("_+_", TIME_SUMS, Unit, |call| add(call.at(0), call.at(1))),
    ("_+_", "string string -> string | bytes bytes -> bytes", Concatenate, concatenate),
    ("_+_", "list<A> list<A> -> list<A>", Append, concatenate),
    ("_-_", NUMBERS, Unit, subtract),
    ("_-_", TIME_DIFFERENCES, Unit, subtract),
    ("_*_", NUMBERS, Unit, |call| arithmetic(call.at(0), call.at(1), i128::checked_mul, |a, b| a * b)),
    ("_/_", NUMBERS, Unit, |call| match call.at(1) {
        Value::Int(0) | Value::Uint(0) => fail("division by zero"),
        divisor => arithmetic(call.at(0), divisor, i128::checked_div, |a, b| a / b),
    }),
    ("_%_", "int int -> int | uint uint -> uint", Unit, |call| match call.at(1) {
        Value::Int(0) | Value::Uint(0) => fail("modulus by zero"),
        divisor => arithmetic(call.at(0), divisor, i128::checked_rem, |a, b| a % b),
    }),
    ("_==_", "A A -> bool", Compare, |call| Ok(call.at(0).equals(call.at(1), call.budget)?.into())),
    ("_!=_", "A A -> bool", Compare, |call| Ok((!call.at(0).equals(call.at(1), call.budget)?).into())),
    ("_<_", ORDERED, Unit, |call| Ok(call.order()?.is_lt().into())),
    ("_<_", ORDERED_TEXT, Compare, |call| Ok(call.order()?.is_lt().into())),
    ("_<=_", ORDERED, Unit, |call| Ok(call.order()?.is_le().into())),
    ("_<=_", ORDERED_TEXT, Compare, |call| Ok(call.order()?.is_le().into())),
    ("_>_", ORDERED, Unit, |call| Ok(call.order()?.is_gt().into())),
    ("_>_", ORDERED_TEXT, Compare, |call| Ok(call.order()?.is_gt().into())),
    ("_>=_", ORDERED, Unit, |call| Ok(call.order()?.is_ge().into())),
    ("_>=_", ORDERED_TEXT, Compare, |call| Ok(call.order()?.is_ge().into())),
    ("@in", "A list<A> -> bool", Each(1), |call| {
        Ok(call.at(0).position(&call.items(1)?, call.budget)?.is_some().into())
    }),
    ("@in", "A map<A,B> -> bool", Unit, |call| match call.at(1) {
        Value::Map(map) => Ok(map.get(call.at(0), call.budget)?.is_some().into()),
        _ => no_overload(),
    }),
    ("size", SIZED, Unit, size),
    (".size", SIZED, Unit, size),
    ("optional.of", "A -> optional<A>", Keep, |call| Value::optional(Some(call.at(0).clone()))),
    ("optional.ofNonZeroValue", "A -> optional<A>", Keep, |call| {
        Value::optional(Some(call.at(0).clone()).filter(|value| !is_zero(value)))
    }),
    ("optional.none", "-> optional<A>", Unit, |_| Value::optional(None)),
    (".hasValue", "optional<A> -> bool", Unit, |call| Ok((!call.items(0)?.is_empty()).into())),
    (".value", "optional<A> -> A", Keep, |call| or_fail(call.items(0)?.pop(), "optional.none() dereference")),
    // The evaluator calls these only when the receiver is empty.
    (".or", "optional<A> optional<A> -> optional<A>", Keep, |call| Ok(call.at(1).clone())),
    (".orValue", "optional<A> A -> A", Keep, |call| Ok(call.at(1).clone())),
];

const OVERFLOW: &str = "integer overflow";

fn arithmetic<'a>(
    left: &Value,
    right: &Value,
    whole: fn(i128, i128) -> Option<i128>,
    double: fn(f64, f64) -> f64,
) -> Outcome<Value<'a>> {
    let result = match (left, right) {
        (Value::Double(a), Value::Double(b)) => Some(Value::Double(double(*a, *b))),
        (Value::Int(a), Value::Int(b)) => whole((*a).into(), (*b).into()).and_then(narrow).map(Value::Int),
        (Value::Uint(a), Value::Uint(b)) => whole((*a).into(), (*b).into()).and_then(narrow).map(Value::Uint),
        (Value::Duration(a), Value::Duration(b)) => {
            whole((*a).into(), (*b).into()).and_then(narrow).map(Value::Duration)
        }
        _ => return no_overload(),
    };
    or_fail(result, OVERFLOW)
}

fn narrow<T: TryFrom<i128>>(wide: i128) -> Option<T> {
    wide.try_into().ok()
}

pub(super) fn add<'a>(left: &Value, right: &Value) -> Outcome<Value<'a>> {
    match (left, right) {
        (Value::Timestamp(instant), Value::Duration(nanos)) | (Value::Duration(nanos), Value::Timestamp(instant)) => {
            or_fail(
                instant.checked_add(SignedDuration::from_nanos(*nanos)).ok().map(Value::Timestamp),
                "timestamp overflow",
            )
        }
        _ => arithmetic(left, right, i128::checked_add, |a, b| a + b),
    }
}

fn subtract<'a>(call: &mut Arguments<'_, 'a>) -> Outcome<Value<'a>> {
    match (call.at(0), call.at(1)) {
        (Value::Timestamp(a), Value::Timestamp(b)) => {
            or_fail(narrow(a.as_nanosecond() - b.as_nanosecond()).map(Value::Duration), OVERFLOW)
        }
        (instant @ Value::Timestamp(_), Value::Duration(nanos)) => {
            add(instant, &Value::Duration(nanos.saturating_neg()))
        }
        (left, right) => arithmetic(left, right, i128::checked_sub, |a, b| a - b),
    }
}

fn concatenate<'a>(call: &mut Arguments<'_, 'a>) -> Outcome<Value<'a>> {
    match (call.at(0), call.at(1)) {
        (Value::List(a), Value::List(b)) => a.plus(b, call.budget),
        (Value::Bytes(a), Value::Bytes(b)) => Ok(Value::Bytes([&**a, &**b].concat().into())),
        _ => Ok([call.text(0), call.text(1)].concat().into()),
    }
}

fn size<'a>(call: &mut Arguments<'_, 'a>) -> Outcome<Value<'a>> {
    Ok(match call.at(0) {
        Value::String(text) => text.chars().count().into(),
        other => other.size().into(),
    })
}

fn is_zero(value: &Value) -> bool {
    matches!(value, Value::Null | Value::Bool(false) | Value::Duration(0))
        || value.size() == 0
        || value.whole() == Some(0)
}
