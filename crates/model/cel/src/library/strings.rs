//! The string and regular expression functions. Positions count characters, not bytes.

use std::sync::Arc;

use super::CostModel::{
    Affix, Contains, Find, Format, Join, Matches, Quote, Replace, Split, Transform, Traverse, Unit,
};
use super::{Arguments, FunctionDecl, interpolation, no_overload, or_fail};
use crate::budget::{EvalResult, fail};
use crate::pattern::{self, Pattern};
use crate::value::Value;

const TEST: &str = "string string -> bool";
const SEARCH: &str = "string string -> int | string string int -> int";
const TO_LIST: &str = "string string -> list<string> | string string int -> list<string>";
const OUT_OF_RANGE: &str = "index out of range";

pub(super) const FUNCTIONS: &[FunctionDecl] = &[
    (".contains", TEST, Contains, |call| Ok(call.text(0).contains(call.text(1)).into())),
    (".startsWith", TEST, Affix, |call| Ok(call.text(0).starts_with(call.text(1)).into())),
    (".endsWith", TEST, Affix, |call| Ok(call.text(0).ends_with(call.text(1)).into())),
    (".lowerAscii", "string -> string", Transform, |call| Ok(call.text(0).to_ascii_lowercase().into())),
    (".upperAscii", "string -> string", Transform, |call| Ok(call.text(0).to_ascii_uppercase().into())),
    (".trim", "string -> string", Transform, |call| Ok(call.text(0).trim().into())),
    (".charAt", "string int -> string", Unit, |call| {
        call.budget.step(call.text(0).len() / 8)?;
        Ok(call.text(0)[offset(call, 1, 0)?..].chars().take(1).collect::<String>().into())
    }),
    (".substring", "string int -> string | string int int -> string", Transform, |call| {
        let range = offset(call, 1, 0)?..offset(call, 2, call.text(0).len())?;
        Ok(or_fail(call.text(0).get(range), "invalid substring range")?.into())
    }),
    (".indexOf", SEARCH, Traverse, |call| {
        search(call, 0, |text, sought, from| text[from..].find(sought).map(|found| from + found))
    }),
    (".lastIndexOf", SEARCH, Traverse, |call| {
        let length = call.text(0).chars().count() as i64;
        let last = if call.text(1).is_empty() { length } else { (length - 1).max(0) };
        search(call, last, |text, sought, from| text[..text.floor_char_boundary(from + sought.len())].rfind(sought))
    }),
    (".replace", "string string string -> string | string string string int -> string", Replace, |call| {
        let text = call.text(0);
        let old = call.text(1);
        let new = call.text(2);
        let max = limit(call, 3);
        let count = text.matches(old).take(max).count();
        call.budget.step(count)?;
        call.budget.check_room(count.saturating_mul(new.len()))?;
        Ok(text.replacen(old, new, max).into())
    }),
    (".split", TO_LIST, Split, split),
    (".join", "list<string> -> string | list<string> string -> string", Join, join),
    (".format", "string list<dyn> -> string", Format, |call| {
        Ok(interpolation::format(call.text(0), &call.items(1)?, call.budget)?.into())
    }),
    ("strings.quote", "string -> string", Quote, |call| Ok(interpolation::quoted(call.text(0)).into())),
    // Kubernetes has no cost formula for the global form of `matches`.
    ("matches", TEST, Unit, is_match),
    (".matches", TEST, Matches, is_match),
    (".find", "string string -> string", Find, |call| {
        with_matches(call, |matches| matches.next().unwrap_or("").into())
    }),
    (".findAll", TO_LIST, Find, |call| {
        let max = limit(call, 2);
        let found = with_matches(call, |matches| Vec::from_iter(matches.take(max).map(str::to_owned)))?;
        Value::strings(found.iter().map(String::as_str), call.budget)
    }),
];

/// Converts the character position in the argument `index` to a byte offset. Returns `absent` if there is no such
/// argument.
fn offset(call: &Arguments, index: usize, absent: usize) -> EvalResult<usize> {
    let text = call.text(0);
    let Some(count) = call.int(index) else { return Ok(absent) };
    let mut offsets = text.char_indices().map(|(offset, _)| offset).chain([text.len()]);
    or_fail(usize::try_from(count).ok().and_then(|count| offsets.nth(count)), OUT_OF_RANGE)
}

/// Runs `find` from the character position in the third argument, or from `start` if there is none.
fn search<'a>(call: &Arguments, start: i64, find: fn(&str, &str, usize) -> Option<usize>) -> EvalResult<Value<'a>> {
    let text = call.text(0);
    let start = call.int(2).unwrap_or(start);
    if call.text(1).is_empty() {
        return Ok(start.into());
    }
    let from = text.char_indices().nth(or_fail(start.try_into().ok(), OUT_OF_RANGE)?);
    let found = from.and_then(|(from, _)| find(text, call.text(1), from));
    Ok(found.map_or(Value::Int(-1), |offset| text[..offset].chars().count().into()))
}

/// Reads a limit argument. One that is absent or negative means no limit.
fn limit(call: &Arguments, index: usize) -> usize {
    call.int(index).and_then(|count| count.try_into().ok()).unwrap_or(usize::MAX)
}

fn split<'a>(call: &mut Arguments<'_, 'a>) -> EvalResult<Value<'a>> {
    let text = call.text(0);
    let separator = call.text(1);
    let max = limit(call, 2);
    if separator.is_empty() {
        // Rust yields an empty piece at each end, but Go does not.
        let pieces = text.splitn(max.saturating_add(1), "").filter(|piece| !piece.is_empty());
        return Value::strings(pieces.take(max), call.budget);
    }
    Value::strings(text.splitn(max, separator), call.budget)
}

fn join<'a>(call: &mut Arguments<'_, 'a>) -> EvalResult<Value<'a>> {
    let items = call.items(0)?;
    let mut pieces = Vec::new();
    for item in &items {
        let Value::String(piece) = item else { return no_overload() };
        call.budget.allocate(piece.len() + call.text(1).len())?;
        pieces.push(&**piece);
    }
    Ok(pieces.join(call.text(1)).into())
}

fn is_match<'a>(call: &mut Arguments<'_, 'a>) -> EvalResult<Value<'a>> {
    with_matches(call, |matches| matches.has_match().into())
}

/// Passes the matches of the second argument in the first to `read`, and counts the work that the search did.
fn with_matches<T>(call: &mut Arguments, read: impl FnOnce(&mut pattern::Matches) -> T) -> EvalResult<T> {
    let pattern = match call.pattern {
        Some(literal) => Arc::clone(literal),
        None => {
            // Compiling is slow, because each character of a pattern may name a class with hundreds of ranges.
            call.budget.step(call.text(1).len().saturating_mul(64))?;
            let pattern = Pattern::new(call.text(1)).or_else(fail)?;
            call.budget.step(pattern.size())?;
            pattern
        }
    };
    let mut matches = pattern.matches(call.text(0), call.budget.steps_left);
    let result = read(&mut matches);
    call.budget.step(matches.steps() as usize).map(|()| result)
}
