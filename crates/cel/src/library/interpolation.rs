//! `'%s has %d'.format([name, count])`.

use super::or_fail;
use crate::Budget;
use crate::budget::{Outcome, fail};
use crate::value::{Value, with_long_exponent};

const MAX_PRECISION: usize = 100;

pub(super) fn format(template: &str, values: &[Value], budget: &mut Budget) -> Outcome<String> {
    let (mut written, mut rest, mut values) = (String::new(), template, values.iter());
    while let Some((before, clause)) = rest.split_once('%') {
        written.push_str(before);
        let (precision, clause) = match clause.strip_prefix('.') {
            Some(clause) => clause.split_at(clause.find(|c: char| !c.is_ascii_digit()).unwrap_or(clause.len())),
            None => ("6", clause),
        };
        let mut characters = clause.chars();
        let verb = or_fail(characters.next(), "unexpected end of string in a format")?;
        rest = characters.as_str();
        if verb == '%' {
            written.push('%');
            continue;
        }
        let precision = or_fail(precision.parse().ok().filter(|digits| *digits <= MAX_PRECISION), "invalid precision")?;
        let value = or_fail(values.next(), "format has more clauses than arguments")?;
        let text = clause_text(verb, precision, value, budget)?;
        budget.step(text.len())?;
        written.push_str(&text);
    }
    Ok(written + rest)
}

fn clause_text(verb: char, precision: usize, value: &Value, budget: &mut Budget) -> Outcome<String> {
    let whole = value.whole().filter(|_| !matches!(value, Value::Double(_)));
    let (sign, magnitude) =
        (if whole.is_some_and(i128::is_negative) { "-" } else { "" }, whole.map(i128::unsigned_abs));
    let hexadecimal = |bytes: &[u8]| bytes.iter().map(|byte| format!("{byte:02x}")).collect();
    Ok(match (verb, value, magnitude) {
        ('s', Value::List(_) | Value::Map(_), _) => as_source(value, budget)?,
        ('s', ..) | ('d', _, Some(_)) => value.shown()?,
        ('f', Value::Double(double), _) => grouped(format!("{double:.precision$}")),
        ('e', Value::Double(double), _) => with_long_exponent(&format!("{double:.precision$e}")),
        ('b', Value::Bool(set), _) => u8::from(*set).to_string(),
        ('b', _, Some(magnitude)) => format!("{sign}{magnitude:b}"),
        ('o', _, Some(magnitude)) => format!("{sign}{magnitude:o}"),
        ('x', _, Some(magnitude)) => format!("{sign}{magnitude:x}"),
        ('x', Value::String(text), _) => hexadecimal(text.as_bytes()),
        ('x', Value::Bytes(bytes), _) => hexadecimal(bytes),
        ('X', ..) => clause_text('x', precision, value, budget)?.to_uppercase(),
        _ => return fail(format_args!("error during formatting: %{verb} cannot format a {}", value.kind())),
    })
}

/// `1234.50` as `1,234.50`.
fn grouped(mut number: String) -> String {
    let (first, end) = (usize::from(number.starts_with('-')), number.find('.').unwrap_or(number.len()));
    (first + 1..end.saturating_sub(2)).rev().step_by(3).for_each(|place| number.insert(place, ','));
    number
}

/// Inside a list or a map, values are written as an expression would write them.
fn as_source(value: &Value, budget: &mut Budget) -> Outcome<String> {
    let text = match value {
        Value::List(list) => {
            let items = list.items(budget)?.into_iter().map(|item| as_source(&item, budget));
            format!("[{}]", items.collect::<Outcome<Vec<_>>>()?.join(", "))
        }
        Value::Map(map) => {
            let entries = map.entries(budget)?.into_iter();
            let entries =
                entries.map(|(key, value)| Ok(format!("{}:{}", as_source(&key, budget)?, as_source(&value, budget)?)));
            format!("{{{}}}", entries.collect::<Outcome<Vec<_>>>()?.join(", "))
        }
        Value::String(text) => quoted(text),
        Value::Bytes(_) => format!("b{}", quoted(&value.shown()?)),
        Value::Double(double) => format!("{double:.6}"),
        Value::Timestamp(_) | Value::Duration(_) => format!("{}({})", value.kind(), quoted(&value.shown()?)),
        other => other.shown()?,
    };
    budget.step(text.len()).map(|()| text)
}

pub(super) fn quoted(text: &str) -> String {
    let mut quoted = String::from('"');
    for character in text.chars() {
        match "\x07\x08\x0c\n\r\t\x0b\\\"".find(character).and_then(|index| "abfnrtv\\\"".chars().nth(index)) {
            Some(letter) => quoted.extend(['\\', letter]),
            None => quoted.push(character),
        }
    }
    quoted + "\""
}
