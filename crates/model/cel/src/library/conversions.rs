//! The type conversion functions.

use coracle_api::DateTime;

use super::CostModel::{Dyn, FromBytes, ToBytes, Unit};
use super::{Arguments, FunctionDecl};
use crate::budget::{EvalResult, fail};
use crate::value::Value;

const TO_STRING: &str = "int -> string | uint -> string | double -> string | bool -> string \
    | timestamp -> string | duration -> string | IP -> string | CIDR -> string";

pub(super) const FUNCTIONS: &[FunctionDecl] = &[
    ("dyn", "A -> dyn", Dyn, |call| Ok(call.at(0).clone())),
    ("type", "A -> type<A>", Unit, |call| Ok(Value::Type(type_name(call.at(0))))),
    ("string", "string -> string", Unit, |call| Ok(call.at(0).clone())),
    ("string", TO_STRING, Unit, |call| Ok(call.at(0).to_cel_string()?.into())),
    ("string", "bytes -> string", FromBytes, |call| Ok(call.at(0).to_cel_string()?.into())),
    ("bytes", "bytes -> bytes", Unit, |call| Ok(call.at(0).clone())),
    ("bytes", "string -> bytes", ToBytes, |call| Ok(Value::Bytes(call.text(0).as_bytes().into()))),
    (
        "int",
        "int -> int | uint -> int | double -> int | string -> int | timestamp -> int | duration -> int",
        Unit,
        |call| {
            let in_range = !matches!(call.at(0), Value::Double(double) if *double <= i64::MIN as f64);
            converted(call, "int", whole(call.at(0)).filter(|_| in_range).map(Value::Int))
        },
    ),
    ("uint", "int -> uint | uint -> uint | double -> uint | string -> uint", Unit, |call| {
        let is_signed = call.text(0).starts_with(['+', '-']) || call.at(0).double().is_some_and(|double| double < 0.0);
        converted(call, "uint", whole(call.at(0)).filter(|_| !is_signed).map(Value::Uint))
    }),
    ("double", "int -> double | uint -> double | double -> double | string -> double", Unit, |call| {
        let text = call.text_to_parse()?;
        converted(call, "double", call.at(0).double().or_else(|| parse_double(text)).map(Value::Double))
    }),
    ("bool", "bool -> bool | string -> bool", Unit, |call| match call.text(0) {
        "1" | "t" | "T" | "true" | "TRUE" | "True" => Ok(true.into()),
        "0" | "f" | "F" | "false" | "FALSE" | "False" => Ok(false.into()),
        _ => converted(call, "bool", call.at(0).as_bool().ok().map(Value::Bool)),
    }),
    ("duration", "duration -> duration", Unit, |call| Ok(call.at(0).clone())),
    // Kubernetes declares the conversion from an int, although it always fails.
    ("duration", "string -> duration | int -> duration", Unit, |call| {
        let text = call.text_to_parse()?;
        converted(call, "duration", coracle_api::parse_go_duration(text).map(Value::Duration))
    }),
    ("timestamp", "timestamp -> timestamp", Unit, |call| Ok(call.at(0).clone())),
    ("timestamp", "string -> timestamp | int -> timestamp", Unit, |call| {
        let instant = match call.int(0) {
            Some(seconds) => DateTime::from_unix(0, 0).checked_add(i128::from(seconds) * 1_000_000_000),
            None => DateTime::parse(call.text(0)).and_then(|instant| instant.checked_add(0)),
        };
        converted(call, "timestamp", instant.map(Value::Timestamp))
    }),
];

fn converted<'a>(call: &Arguments, to: &str, value: Option<Value<'a>>) -> EvalResult<Value<'a>> {
    value.map_or_else(|| fail(format_args!("type conversion error from '{}' to '{to}'", call.at(0).kind())), Ok)
}

fn whole<T: TryFrom<i128>>(value: &Value) -> Option<T> {
    let wide = match value {
        Value::String(text) => text.parse().ok()?,
        Value::Double(double) => Value::Double(double.trunc()).as_integer()?,
        Value::Timestamp(instant) => instant.unix_seconds().into(),
        Value::Duration(nanos) => (*nanos).into(),
        number => number.as_integer()?,
    };
    wide.try_into().ok()
}

/// Parses a double as Go does. Unlike Rust, Go rejects overflow and a signed NaN, and accepts `1_000` and `0x1.8p3`.
fn parse_double(text: &str) -> Option<f64> {
    let is_digit = |c: char| c.is_ascii_digit();
    let mut sides = text.split('_').zip(text.split('_').skip(1));
    if !sides.all(|(before, after)| before.ends_with(is_digit) && after.starts_with(is_digit)) {
        return None;
    }
    let lower = text.replace('_', "").to_ascii_lowercase();
    let unsigned = lower.strip_prefix(['+', '-']).unwrap_or(&lower);
    let double: f64 = match unsigned.strip_prefix("0x").and_then(|rest| rest.split_once('p')) {
        Some((digits, power)) => {
            let (whole, fraction) = digits.split_once('.').unwrap_or((digits, ""));
            let digits =
                u128::from_str_radix(&[whole, fraction].concat(), 16).ok().filter(|_| !digits.contains('+'))?;
            let power = power.parse::<i32>().ok()?.saturating_sub(4 * fraction.len() as i32);
            digits as f64 * 2_f64.powi(power) * if text.starts_with('-') { -1.0 } else { 1.0 }
        }
        None => lower.parse().ok()?,
    };
    (double.is_finite() || unsigned.starts_with("inf") || lower == "nan").then_some(double)
}

fn type_name(value: &Value) -> &'static str {
    match value.kind() {
        "null" => "null_type",
        "optional" => "optional_type",
        "timestamp" => "google.protobuf.Timestamp",
        "duration" => "google.protobuf.Duration",
        "IP" => "net.IP",
        "CIDR" => "net.CIDR",
        "URL" => "kubernetes.URL",
        "Quantity" => "kubernetes.Quantity",
        "Semver" => "kubernetes.Semver",
        "Format" => "kubernetes.NamedFormat",
        same => same,
    }
}
