//! From one type to another.

use jiff::Timestamp;

use super::Price::{Keep, Scan, Unbounded, Unit};
use super::{Arguments, Row, or_fail};
use crate::budget::Outcome;
use crate::formats;
use crate::value::Value;

const WRITTEN: &str = "string -> string | int -> string | uint -> string | double -> string | bool -> string \
    | timestamp -> string | duration -> string | IP -> string | CIDR -> string";

pub(super) const ROWS: &[Row] = &[
    ("dyn", "A -> dyn", Keep, |call| Ok(call.at(0).clone())),
    ("type", "A -> type", Unit, |call| Ok(Value::Type(type_name(call.at(0))))),
    ("string", WRITTEN, Unbounded, |call| Ok(call.at(0).shown()?.into())),
    ("string", "bytes -> string", Scan(0), |call| Ok(call.at(0).shown()?.into())),
    ("bytes", "bytes -> bytes", Keep, |call| Ok(call.at(0).clone())),
    ("bytes", "string -> bytes", Scan(0), |call| Ok(Value::Bytes(call.text(0).as_bytes().into()))),
    (
        "int",
        "int -> int | uint -> int | double -> int | string -> int | timestamp -> int | duration -> int",
        Unit,
        |call| converted(call, "int", whole(call.at(0)).and_then(|whole| whole.try_into().ok()).map(Value::Int)),
    ),
    ("uint", "int -> uint | uint -> uint | double -> uint | string -> uint", Unit, |call| {
        converted(call, "uint", whole(call.at(0)).and_then(|whole| whole.try_into().ok()).map(Value::Uint))
    }),
    ("double", "int -> double | uint -> double | double -> double | string -> double", Unit, |call| {
        converted(call, "double", call.at(0).double().or_else(|| call.text(0).parse().ok()).map(Value::Double))
    }),
    ("bool", "bool -> bool | string -> bool", Unit, |call| match call.text(0) {
        "1" | "t" | "T" | "true" | "TRUE" | "True" => Ok(true.into()),
        "0" | "f" | "F" | "false" | "FALSE" | "False" => Ok(false.into()),
        _ => converted(call, "bool", call.at(0).truth().ok().map(Value::Bool)),
    }),
    ("duration", "duration -> duration | string -> duration", Unit, |call| match call.at(0) {
        Value::String(text) => converted(call, "duration", formats::go_duration(text).map(Value::Duration)),
        same => Ok(same.clone()),
    }),
    ("timestamp", "timestamp -> timestamp | string -> timestamp | int -> timestamp", Unit, |call| match call.at(0) {
        Value::String(text) => converted(call, "timestamp", formats::date_time(text).map(Value::Timestamp)),
        Value::Int(seconds) => {
            converted(call, "timestamp", Timestamp::from_second(*seconds).ok().map(Value::Timestamp))
        }
        same => Ok(same.clone()),
    }),
];

fn converted<'a>(call: &Arguments, to: &str, value: Option<Value<'a>>) -> Outcome<Value<'a>> {
    or_fail(value, &format!("type conversion error from '{}' to '{to}'", call.at(0).kind()))
}

fn whole(value: &Value) -> Option<i128> {
    match value {
        Value::String(text) => text.parse().ok(),
        Value::Double(double) => Value::Double(double.trunc()).whole(),
        Value::Timestamp(instant) => Some(instant.as_second().into()),
        Value::Duration(nanos) => Some((*nanos).into()),
        number => number.whole(),
    }
}

fn type_name(value: &Value) -> &'static str {
    match value.kind() {
        "null" => "null_type",
        "optional" => "optional_type",
        "timestamp" => "google.protobuf.Timestamp",
        "duration" => "google.protobuf.Duration",
        "IP" => "net.IP",
        "CIDR" => "net.CIDR",
        same => same,
    }
}
