//! The `format` function of the strings library, as in `'%s has %d'.format([name, count])`.

use super::or_fail;
use crate::Budget;
use crate::budget::{EvalResult, fail};

use crate::value::Value;

/// Kubernetes stores the precision in one byte.
const MAX_PRECISION: usize = 255;

const STRING_VERB_TYPES: &[&str] =
    &["bool", "bytes", "double", "duration", "int", "list", "map", "null", "string", "timestamp", "type", "uint"];

struct Clause {
    verb: char,
    precision: usize,
}

impl Clause {
    /// Checks that this clause can format a value of the given type.
    fn accepts(&self, kind: &str) -> Result<(), String> {
        let kinds: &[&str] = match self.verb {
            's' => STRING_VERB_TYPES,
            'd' | 'o' => &["int", "uint"],
            'f' | 'e' => &["double", "string"],
            'b' => &["int", "uint", "bool"],
            'x' | 'X' => &["int", "uint", "string", "bytes"],
            other => {
                return Err(format!("could not parse formatting clause: unrecognized formatting clause \"{other}\""));
            }
        };
        let fits = kind == "dyn" || kinds.contains(&kind);
        fits.then_some(()).ok_or_else(|| format!("error during formatting: %{} cannot format a {kind}", self.verb))
    }
}

/// Consumes the next clause from the template, and appends the text before it to `written`.
fn next_clause(rest: &mut &str, written: &mut String) -> Result<Option<Clause>, String> {
    while let Some((before, after)) = rest.split_once('%') {
        written.push_str(before);
        if let Some(after) = after.strip_prefix('%') {
            written.push('%');
            *rest = after;
            continue;
        }
        let (precision, after) = match after.strip_prefix('.') {
            Some(after) => after.split_at(after.find(|c: char| !c.is_ascii_digit()).unwrap_or(after.len())),
            None => ("6", after),
        };
        let precision = precision.parse().map_err(|_| "could not parse formatting clause: invalid precision")?;
        let mut characters = after.chars();
        let verb = characters.next().ok_or("unexpected end of string in a format")?;
        *rest = characters.as_str();
        return Ok(Some(Clause { verb, precision }));
    }
    written.push_str(std::mem::take(rest));
    Ok(None)
}

/// Checks a literal template against a literal list. Each argument is given as the names of all types within it.
pub(crate) fn check_format(mut template: &str, arguments: &[Vec<&str>]) -> Result<(), String> {
    let mut arguments = arguments.iter();
    while let Some(clause) = next_clause(&mut template, &mut String::new())? {
        let types = arguments.next().ok_or("format has more clauses than arguments")?;
        types.iter().try_for_each(|name| clause.accepts(name))?;
    }
    arguments.next().map_or(Ok(()), |_| Err("too many arguments supplied to string.format".to_owned()))
}

pub(super) fn format(mut template: &str, values: &[Value], budget: &mut Budget) -> EvalResult<String> {
    let mut written = String::new();
    let mut values = values.iter();
    while let Some(clause) = next_clause(&mut template, &mut written).or_else(fail)? {
        let value = or_fail(values.next(), "format has more clauses than arguments")?;
        clause.accepts(value.kind()).or_else(fail)?;
        let text = clause_text(&clause, value, budget)?;
        budget.allocate(text.len())?;
        written.push_str(&text);
    }
    Ok(written)
}

fn clause_text(clause: &Clause, value: &Value, budget: &mut Budget) -> EvalResult<String> {
    let whole = value.as_integer().unwrap_or_default();
    let sign = if whole < 0 { "-" } else { "" };
    let magnitude = whole.unsigned_abs();
    let hexadecimal = |bytes: &[u8]| bytes.iter().map(|byte| format!("{byte:02x}")).collect();
    let precision = clause.precision.min(MAX_PRECISION);
    Ok(match (clause.verb, value) {
        ('s', Value::List(_) | Value::Map(_)) => as_source(value, budget)?,
        ('s' | 'd', _) => value.to_cel_string()?,
        ('f', _) => format_en_us(value, |magnitude| grouped(format!("{magnitude:.precision$}")))?,
        // Kubernetes takes the precision of `%e` for a width.
        ('e', _) => format!("{:>precision$}", format_en_us(value, scientific)?),
        ('b', Value::Bool(set)) => u8::from(*set).to_string(),
        ('b', _) => format!("{sign}{magnitude:b}"),
        ('o', _) => format!("{sign}{magnitude:o}"),
        ('x', Value::String(text)) => hexadecimal(text.as_bytes()),
        ('x', Value::Bytes(bytes)) => hexadecimal(bytes),
        ('x', _) => format!("{sign}{magnitude:x}"),
        _ => clause_text(&Clause { verb: 'x', precision }, value, budget)?.to_uppercase(),
    })
}

/// Formats a number for `%f` or `%e`, which Kubernetes does in the locale en-US.
fn format_en_us(value: &Value, write_magnitude: impl Fn(f64) -> String) -> EvalResult<String> {
    let double = match value {
        Value::String(text) if ["NaN", "Infinity", "-Infinity"].contains(&&**text) => text.parse().ok(),
        other => other.double(),
    };
    let double: f64 = or_fail(double, "error during formatting: %f and %e cannot format a string")?;
    let sign = if double < 0.0 { "-" } else { "" };
    Ok(match double.abs() {
        magnitude if magnitude.is_nan() => "NaN".to_owned(),
        f64::INFINITY => format!("{sign}∞"),
        magnitude => format!("{sign}{}", write_magnitude(magnitude)),
    })
}

/// Adds thousands separators, so that `1234.50` becomes `1,234.50`.
fn grouped(mut number: String) -> String {
    let end = number.find('.').unwrap_or(number.len());
    (1..end.saturating_sub(2)).rev().step_by(3).for_each(|place| number.insert(place, ','));
    number
}

/// Formats `1500` as `1.500000×10⁰³`.
fn scientific(magnitude: f64) -> String {
    let plain = format!("{magnitude:.6e}");
    let (digits, power) = plain.split_once('e').unwrap_or_default();
    let sign = if power.starts_with('-') { "⁻" } else { "" };
    let power = format!("{:0>2}", power.trim_start_matches('-'));
    let raised: String = power.bytes().filter_map(|digit| "⁰¹²³⁴⁵⁶⁷⁸⁹".chars().nth((digit - b'0').into())).collect();
    format!("{digits}×10{sign}{raised}")
}

/// Formats a value inside a list or a map, which uses CEL's literal syntax.
fn as_source(value: &Value, budget: &mut Budget) -> EvalResult<String> {
    Clause { verb: 's', precision: 0 }.accepts(value.kind()).or_else(fail)?;
    let text = match value {
        Value::List(list) => {
            let items = list.items(budget)?.into_iter().map(|item| as_source(&item, budget));
            format!("[{}]", items.collect::<EvalResult<Vec<_>>>()?.join(", "))
        }
        Value::Map(map) => {
            let entries = map.entries(budget)?.into_iter();
            let entries = entries.map(|(key, value)| Ok([as_source(&key, budget)?, as_source(&value, budget)?]));
            let mut entries = entries.collect::<EvalResult<Vec<_>>>()?;
            entries.sort_unstable();
            format!("{{{}}}", Vec::from_iter(entries.iter().map(|entry| entry.join(":"))).join(", "))
        }
        Value::String(text) => go_quoted(text),
        Value::Bytes(_) => format!("b{}", go_quoted(&value.to_cel_string()?)),
        Value::Double(double) if double.is_finite() => format!("{double:.6}"),
        Value::Double(_) => quoted(&value.to_cel_string()?),
        Value::Timestamp(_) | Value::Duration(_) => format!("{}({})", value.kind(), quoted(&value.to_cel_string()?)),
        other => other.to_cel_string()?,
    };
    budget.allocate(text.len().max(size_of::<String>())).map(|()| text)
}

/// Quotes the text like Go's `%q`, which also escapes unprintable characters.
fn go_quoted(text: &str) -> String {
    // Rust exposes its test for printable characters only through `escape_debug`. The leading letter stops it from
    // escaping combining marks.
    let is_printable = |c: char| c.is_ascii_graphic() || String::from_iter(['a', c]).escape_debug().count() == 2;
    let escaped = |c: char| match u32::from(c) {
        _ if is_printable(c) => c.to_string(),
        code @ ..0x80 => format!("\\x{code:02x}"),
        code @ ..0x1_0000 => format!("\\u{code:04x}"),
        code => format!("\\U{code:08x}"),
    };
    quoted(text).chars().map(escaped).collect()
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
