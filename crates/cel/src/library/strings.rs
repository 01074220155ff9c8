//! Text and regular expressions. Positions count characters.

use std::sync::Arc;

use regex::Regex;

use super::Price::{Contains, Join, Match, Replace, Scan, Split, Unit};
use super::{Arguments, Row, interpolation, no_overload, or_fail};
use crate::budget::{Outcome, fail};
use crate::value::Value;

const TEST: &str = "string string -> bool";
const SEARCH: &str = "string string -> int | string string int -> int";
const TO_LIST: &str = "string string -> list<string> | string string int -> list<string>";
const OUT_OF_RANGE: &str = "index out of range";

/// For compiling a regular expression that was not a literal.
const COMPILATION_UNITS: u64 = 200;

pub(super) const ROWS: &[Row] = &[
    (".contains", TEST, Contains, |call| Ok(call.text(0).contains(call.text(1)).into())),
    (".startsWith", TEST, Scan(1), |call| Ok(call.text(0).starts_with(call.text(1)).into())),
    (".endsWith", TEST, Scan(1), |call| Ok(call.text(0).ends_with(call.text(1)).into())),
    (".lowerAscii", "string -> string", Scan(0), |call| Ok(call.text(0).to_ascii_lowercase().into())),
    (".upperAscii", "string -> string", Scan(0), |call| Ok(call.text(0).to_ascii_uppercase().into())),
    (".trim", "string -> string", Scan(0), |call| Ok(call.text(0).trim().into())),
    (".charAt", "string int -> string", Unit, |call| {
        call.budget.step(call.text(0).len())?;
        Ok(call.text(0)[offset(call, 1, 0)?..].chars().take(1).collect::<String>().into())
    }),
    (".substring", "string int -> string | string int int -> string", Scan(0), |call| {
        let range = offset(call, 1, 0)?..offset(call, 2, call.text(0).len())?;
        Ok(or_fail(call.text(0).get(range), "invalid substring range")?.into())
    }),
    (".indexOf", SEARCH, Scan(0), |call| {
        if starts_past_the_end(call) {
            return Ok(Value::Int(-1));
        }
        let from = offset(call, 2, 0)?;
        Ok(position(call.text(0), call.text(0)[from..].find(call.text(1)).map(|found| from + found)))
    }),
    (".lastIndexOf", SEARCH, Scan(0), |call| {
        if starts_past_the_end(call) {
            return Ok(Value::Int(-1));
        }
        let (text, sought) = (call.text(0), call.text(1));
        let end = text.floor_char_boundary(offset(call, 2, text.len())? + sought.len());
        Ok(position(text, text[..end].rfind(sought)))
    }),
    (".replace", "string string string -> string | string string string int -> string", Replace, |call| {
        let (text, old, new, most) = (call.text(0), call.text(1), call.text(2), limit(call, 3));
        call.budget.step(text.matches(old).take(most).count().saturating_mul(new.len()))?;
        Ok(text.replacen(old, new, most).into())
    }),
    (".split", TO_LIST, Split, split),
    (".join", "list<string> -> string | list<string> string -> string", Join, join),
    (".format", "string list<dyn> -> string", Scan(0), |call| {
        Ok(interpolation::format(call.text(0), &call.items(1)?, call.budget)?.into())
    }),
    ("strings.quote", "string -> string", Scan(0), |call| Ok(interpolation::quoted(call.text(0)).into())),
    ("matches", TEST, Match, |call| Ok(pattern(call)?.is_match(call.text(0)).into())),
    (".matches", TEST, Match, |call| Ok(pattern(call)?.is_match(call.text(0)).into())),
    (".find", "string string -> string", Match, |call| {
        Ok(pattern(call)?.find(call.text(0)).map_or("", |found| found.as_str()).into())
    }),
    (".findAll", TO_LIST, Match, |call| {
        let (pattern, text) = (pattern(call)?, call.text(0));
        let mut found = Vec::new();
        for each in pattern.find_iter(text).take(limit(call, 2)) {
            // Finding where one match ends can take reading all that is left.
            call.budget.step((text.len() - each.start()) / 256 + 2)?;
            found.push(each.as_str().into());
        }
        Value::list(found)
    }),
];

/// The byte at which the character stands that this argument counts to.
fn offset(call: &Arguments, index: usize, absent: usize) -> Outcome<usize> {
    let (text, Some(count)) = (call.text(0), call.int(index)) else { return Ok(absent) };
    let mut offsets = text.char_indices().map(|(offset, _)| offset).chain([text.len()]);
    or_fail(usize::try_from(count).ok().and_then(|count| offsets.nth(count)), OUT_OF_RANGE)
}

fn starts_past_the_end(call: &Arguments) -> bool {
    call.int(2).is_some_and(|start| start > call.text(0).chars().count() as i64)
}

fn position<'a>(text: &str, offset: Option<usize>) -> Value<'a> {
    offset.map_or(Value::Int(-1), |offset| text[..offset].chars().count().into())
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
        call.budget.step(piece.len() + call.text(1).len())?;
        pieces.push(&**piece);
    }
    Ok(pieces.join(call.text(1)).into())
}

fn pattern(call: &mut Arguments) -> Outcome<Arc<Regex>> {
    if let Some(literal) = call.patterns.get(call.text(1)) {
        return Ok(literal.clone());
    }
    let source = call.text(1);
    // A counted repeat is compiled by copying what it repeats.
    let repeats = source.matches('{').count() as u64;
    call.budget.spend((1 + repeats * 10) * COMPILATION_UNITS + source.len() as u64)?;
    crate::pattern(source).or_else(|problem| fail(format_args!("error parsing regexp: {problem}")))
}
