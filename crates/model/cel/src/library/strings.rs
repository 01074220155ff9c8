//! Text and regular expressions. Positions count characters.

use std::sync::Arc;

use super::Price::{Affix, Contains, Find, Format, Join, Matches, Quote, Replace, Split, Transform, Traverse, Unit};
use super::{Arguments, Row, interpolation, no_overload, or_fail};
use crate::budget::{Outcome, fail};
use crate::pattern::{self, Pattern};
use crate::value::Value;

const TEST: &str = "string string -> bool";
const SEARCH: &str = "string string -> int | string string int -> int";
const TO_LIST: &str = "string string -> list<string> | string string int -> list<string>";
const OUT_OF_RANGE: &str = "index out of range";

pub(super) const ROWS: &[Row] = &[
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
        let (text, old, new, most) = (call.text(0), call.text(1), call.text(2), limit(call, 3));
        let count = text.matches(old).take(most).count();
        call.budget.step(count)?;
        call.budget.check_room(count.saturating_mul(new.len()))?;
        Ok(text.replacen(old, new, most).into())
    }),
    (".split", TO_LIST, Split, split),
    (".join", "list<string> -> string | list<string> string -> string", Join, join),
    (".format", "string list<dyn> -> string", Format, |call| {
        Ok(interpolation::format(call.text(0), &call.items(1)?, call.budget)?.into())
    }),
    ("strings.quote", "string -> string", Quote, |call| Ok(interpolation::quoted(call.text(0)).into())),
    // Kubernetes has no price for this form of `matches`.
    ("matches", TEST, Unit, is_match),
    (".matches", TEST, Matches, is_match),
    (".find", "string string -> string", Find, |call| {
        with_matches(call, |matches| matches.next().unwrap_or("").into())
    }),
    (".findAll", TO_LIST, Find, |call| {
        let most = limit(call, 2);
        let found = with_matches(call, |matches| Vec::from_iter(matches.take(most).map(str::to_owned)))?;
        Value::strings(found.iter().map(String::as_str), call.budget)
    }),
];

/// The byte at which the character stands that this argument counts to.
fn offset(call: &Arguments, index: usize, absent: usize) -> Outcome<usize> {
    let (text, Some(count)) = (call.text(0), call.int(index)) else { return Ok(absent) };
    let mut offsets = text.char_indices().map(|(offset, _)| offset).chain([text.len()]);
    or_fail(usize::try_from(count).ok().and_then(|count| offsets.nth(count)), OUT_OF_RANGE)
}

/// Runs `find` from the character that the third argument counts to, or else from `start`.
fn search<'a>(call: &Arguments, start: i64, find: fn(&str, &str, usize) -> Option<usize>) -> Outcome<Value<'a>> {
    let text = call.text(0);
    let start = call.int(2).unwrap_or(start);
    if call.text(1).is_empty() {
        return Ok(start.into());
    }
    let from = text.char_indices().nth(or_fail(start.try_into().ok(), OUT_OF_RANGE)?);
    let found = from.and_then(|(from, _)| find(text, call.text(1), from));
    Ok(found.map_or(Value::Int(-1), |offset| text[..offset].chars().count().into()))
}

/// A count that is absent or negative sets no limit.
fn limit(call: &Arguments, index: usize) -> usize {
    call.int(index).and_then(|count| count.try_into().ok()).unwrap_or(usize::MAX)
}

fn split<'a>(call: &mut Arguments<'_, 'a>) -> Outcome<Value<'a>> {
    let (text, separator, most) = (call.text(0), call.text(1), limit(call, 2));
    if separator.is_empty() {
        // Rust finds an empty piece at each end, and Go does not.
        let pieces = text.splitn(most.saturating_add(1), "").filter(|piece| !piece.is_empty());
        return Value::strings(pieces.take(most), call.budget);
    }
    Value::strings(text.splitn(most, separator), call.budget)
}

fn join<'a>(call: &mut Arguments<'_, 'a>) -> Outcome<Value<'a>> {
    let (items, mut pieces) = (call.items(0)?, Vec::new());
    for item in &items {
        let Value::String(piece) = item else { return no_overload() };
        call.budget.allocate(piece.len() + call.text(1).len())?;
        pieces.push(&**piece);
    }
    Ok(pieces.join(call.text(1)).into())
}

fn is_match<'a>(call: &mut Arguments<'_, 'a>) -> Outcome<Value<'a>> {
    with_matches(call, |matches| matches.has_match().into())
}

/// Lends the matches of the second argument in the first, and counts the work that `read` makes them do.
fn with_matches<T>(call: &mut Arguments, read: impl FnOnce(&mut pattern::Matches) -> T) -> Outcome<T> {
    let pattern = match &call.call.pattern {
        Some(literal) => Arc::clone(literal),
        None => {
            // Each character of a pattern may name a class of hundreds of ranges.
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
