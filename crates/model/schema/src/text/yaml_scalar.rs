//! Resolves YAML scalars as Kubernetes does: by YAML 1.1, but without base-60 numbers and with dates kept as strings.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use coracle_json::Value;

use super::{Error, whole_as_integer};

pub(super) fn resolve(text: &str, plain: bool, tag: Option<&str>) -> Result<Value, Error> {
    match tag {
        None if plain => resolve_plain(text),
        Some("binary") => {
            let bytes = STANDARD.decode(text.replace(char::is_whitespace, ""));
            let bytes = bytes.map_err(|error| Error(format!("a !!binary value is not base64: {error}")))?;
            Ok(String::from_utf8_lossy(&bytes).into())
        }
        Some(tag @ ("null" | "bool" | "int" | "float")) => match (tag, resolve_plain(text)?) {
            ("null", value @ Value::Null) | ("bool", value @ Value::Bool(_)) => Ok(value),
            ("int" | "float", Value::Number(number)) if tag == "float" || !number.is_f64() => Ok(number.into()),
            _ => Err(Error(format!("{text:?} is not a !!{tag}"))),
        },
        _ => Ok(text.into()),
    }
}

fn resolve_plain(text: &str) -> Result<Value, Error> {
    Ok(match text {
        "" | "~" | "null" | "Null" | "NULL" => Value::Null,
        "y" | "Y" | "yes" | "Yes" | "YES" | "on" | "On" | "ON" | "true" | "True" | "TRUE" => true.into(),
        "n" | "N" | "no" | "No" | "NO" | "off" | "Off" | "OFF" | "false" | "False" | "FALSE" => false.into(),
        _ if is_not_finite(text) => return Err(Error(format!("JSON has no number {text}"))),
        _ => number(text).unwrap_or_else(|| text.into()),
    })
}

fn is_not_finite(text: &str) -> bool {
    matches!(text, ".nan" | ".NaN" | ".NAN") || matches!(unsigned(text), ".inf" | ".Inf" | ".INF")
}

fn unsigned(text: &str) -> &str {
    text.strip_prefix(['+', '-']).unwrap_or(text)
}

fn number(text: &str) -> Option<Value> {
    if !text.starts_with(|first: char| first.is_ascii_digit() || "+-.".contains(first)) {
        return None;
    }
    let text = text.replace('_', "");
    integer(&text).or_else(|| text.parse().ok().filter(|float: &f64| float.is_finite()).map(whole_as_integer))
}

fn integer(text: &str) -> Option<Value> {
    let digits = unsigned(text);
    let (radix, digits) = match digits.split_at_checked(2) {
        Some(("0x" | "0X", rest)) => (16, rest),
        Some(("0o" | "0O", rest)) => (8, rest),
        Some(("0b" | "0B", rest)) => (2, rest),
        _ if digits.starts_with('0') => (8, digits),
        _ => (10, digits),
    };
    let size = u64::from_str_radix(digits, radix).ok().filter(|_| !digits.starts_with('+'))?;
    if text.starts_with('-') { 0_i64.checked_sub_unsigned(size).map(Value::from) } else { Some(size.into()) }
}
