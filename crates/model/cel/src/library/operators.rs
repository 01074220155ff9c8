//! The operators for arithmetic, comparison and membership, and the functions on optionals.

use coracle_api::DateTime;

use super::CostModel::{Append, Compare, Concatenate, Equal, InList, Unit};
use super::{Arguments, FunctionDecl, no_overload, or_fail};
use crate::budget::{EvalResult, fail};
use crate::value::{List, Map, Value};

const NUMBERS: &str = "int int -> int | uint uint -> uint | double double -> double";
const ORDERED_TEXT: &str = "string string -> bool | bytes bytes -> bool";
const ORDERED: &str = "int int -> bool | int uint -> bool | int double -> bool | uint int -> bool | uint uint -> bool \
    | uint double -> bool | double int -> bool | double uint -> bool | double double -> bool | bool bool -> bool \
    | timestamp timestamp -> bool | duration duration -> bool";
const TIME_SUMS: &str =
    "duration duration -> duration | timestamp duration -> timestamp | duration timestamp -> timestamp";
const TIME_DIFFERENCES: &str =
    "duration duration -> duration | timestamp duration -> timestamp | timestamp timestamp -> duration";
const INDEX_IN_OPTIONAL: &str = "optional<list<A>> int -> optional<A> | optional<map<A,B>> A -> optional<B>";
const SIZED: &str = "string -> int | bytes -> int | list<A> -> int | map<A,B> -> int";

pub(super) const FUNCTIONS: &[FunctionDecl] = &[
    ("!_", "bool -> bool", Unit, |call| Ok((!call.at(0).as_bool()?).into())),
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
        Value::Int(-1) if call.int(0) == Some(i64::MIN) => fail(OVERFLOW),
        divisor => arithmetic(call.at(0), divisor, i128::checked_rem, |a, b| a % b),
    }),
    ("_==_", "A A -> bool", Equal, |call| Ok(call.at(0).equals(call.at(1), call.budget)?.into())),
    ("_!=_", "A A -> bool", Compare, |call| Ok((!call.at(0).is_equal(call.at(1), call.budget)?).into())),
    ("_<_", ORDERED, Unit, |call| Ok(call.order()?.is_lt().into())),
    ("_<_", ORDERED_TEXT, Compare, |call| Ok(call.order()?.is_lt().into())),
    ("_<=_", ORDERED, Unit, |call| Ok(call.order()?.is_le().into())),
    ("_<=_", ORDERED_TEXT, Compare, |call| Ok(call.order()?.is_le().into())),
    ("_>_", ORDERED, Unit, |call| Ok(call.order()?.is_gt().into())),
    ("_>_", ORDERED_TEXT, Compare, |call| Ok(call.order()?.is_gt().into())),
    ("_>=_", ORDERED, Unit, |call| Ok(call.order()?.is_ge().into())),
    ("_>=_", ORDERED_TEXT, Compare, |call| Ok(call.order()?.is_ge().into())),
    ("@in", "A list<A> -> bool", InList, |call| Ok(call.list(1)?.contains(call.at(0), call.budget)?.into())),
    ("@in", "A map<A,B> -> bool", Unit, |call| match call.at(1) {
        Value::Map(map) => Ok(map.get(call.at(0), call.budget)?.is_some().into()),
        _ => no_overload(),
    }),
    ("size", SIZED, Unit, size),
    (".size", SIZED, Unit, size),
    ("optional.of", "A -> optional<A>", Unit, |call| Value::optional(Some(call.at(0).clone()))),
    ("optional.ofNonZeroValue", "A -> optional<A>", Unit, |call| {
        Value::optional(Some(call.at(0).clone()).filter(|value| !is_zero(value)))
    }),
    ("optional.none", "-> optional<A>", Unit, |_| Value::optional(None)),
    (".hasValue", "optional<A> -> bool", Unit, |call| Ok((!call.items(0)?.is_empty()).into())),
    (".value", "optional<A> -> A", Unit, |call| or_fail(call.items(0)?.pop(), "optional.none() dereference")),
    // These are declared only for the checker. The interpreter evaluates them itself, because it may skip an argument.
    (".or", "optional<A> optional<A> -> optional<A>", Unit, |_| no_overload()),
    (".orValue", "optional<A> A -> A", Unit, |_| no_overload()),
    ("_[_]", "list<A> int -> A | map<A,B> A -> B", Unit, |_| no_overload()),
    ("_[_]", INDEX_IN_OPTIONAL, Unit, |_| no_overload()),
    ("_[?_]", "list<A> int -> optional<A> | map<A,B> A -> optional<B>", Unit, |_| no_overload()),
    ("_[?_]", INDEX_IN_OPTIONAL, Unit, |_| no_overload()),
];

const OVERFLOW: &str = "integer overflow";

fn arithmetic<'a>(
    left: &Value,
    right: &Value,
    whole: fn(i128, i128) -> Option<i128>,
    double: fn(f64, f64) -> f64,
) -> EvalResult<Value<'a>> {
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

pub(super) fn add<'a>(left: &Value, right: &Value) -> EvalResult<Value<'a>> {
    match (left, right) {
        (Value::Timestamp(instant), Value::Duration(nanos)) | (Value::Duration(nanos), Value::Timestamp(instant)) => {
            later(*instant, (*nanos).into())
        }
        _ => arithmetic(left, right, i128::checked_add, |a, b| a + b),
    }
}

fn later<'a>(instant: DateTime, nanos: i128) -> EvalResult<Value<'a>> {
    or_fail(instant.checked_add(nanos).map(Value::Timestamp), "timestamp overflow")
}

fn subtract<'a>(call: &mut Arguments<'_, 'a>) -> EvalResult<Value<'a>> {
    match (call.at(0), call.at(1)) {
        (Value::Timestamp(a), Value::Timestamp(b)) => {
            or_fail(narrow(a.unix_nanos() - b.unix_nanos()).map(Value::Duration), OVERFLOW)
        }
        (Value::Timestamp(instant), Value::Duration(nanos)) => later(*instant, -i128::from(*nanos)),
        (left, right) => arithmetic(left, right, i128::checked_sub, |a, b| a - b),
    }
}

fn concatenate<'a>(call: &mut Arguments<'_, 'a>) -> EvalResult<Value<'a>> {
    let unit = if call.at(0).kind() == "list" { size_of::<Value>() } else { 1 };
    call.budget.check_room((call.at(0).len() + call.at(1).len()) * unit)?;
    match (call.at(0), call.at(1)) {
        (Value::List(a), Value::List(b)) => a.plus(b, call.budget).map(Value::List),
        (Value::Bytes(a), Value::Bytes(b)) => Ok(Value::Bytes([&**a, &**b].concat().into())),
        _ => Ok([call.text(0), call.text(1)].concat().into()),
    }
}

fn size<'a>(call: &mut Arguments<'_, 'a>) -> EvalResult<Value<'a>> {
    Ok(match call.at(0) {
        Value::String(text) => text.chars().count().into(),
        other => other.len().into(),
    })
}

fn is_zero(value: &Value) -> bool {
    match value {
        // In Kubernetes, a list or a map that has a schema is never a zero value.
        Value::List(List::Json(_, Some(_))) | Value::Map(Map::Json(_, Some(_))) => false,
        Value::String(_) | Value::Bytes(_) | Value::List(_) | Value::Map(_) => value.len() == 0,
        Value::Timestamp(instant) => instant.is_zero(),
        Value::Null | Value::Bool(false) | Value::Duration(0) => true,
        number => number.as_integer() == Some(0),
    }
}
