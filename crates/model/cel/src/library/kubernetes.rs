//! The Kubernetes libraries for quantities, semantic versions and named formats.

use std::collections::BTreeMap;
use std::rc::Rc;

use coracle_api::names;
use semver::Version;

use super::CostModel::{Parse, Unit, Validate};
use super::{Arguments, FunctionDecl, no_overload, or_fail};
use crate::budget::{EvalResult, fail};
use crate::formats;
use crate::value::{Quantity, Text, Value};

const COMPARISON: &str = "Quantity Quantity -> bool | Semver Semver -> bool";
const SUM: &str = "Quantity Quantity -> Quantity | Quantity int -> Quantity";

macro_rules! named_format {
    ($name:literal) => {
        (concat!("format.", $name), "-> Format", Unit, |_| Ok(format(Text::Borrowed($name))))
    };
}

pub(super) const FUNCTIONS: &[FunctionDecl] = &[
    ("quantity", "string -> Quantity", Parse(1), |call| Ok(Value::Quantity(quantity(call, 0)?))),
    ("isQuantity", "string -> bool", Parse(1), |call| Ok(quantity(call, 0).is_ok().into())),
    ("sign", "Quantity -> int", Unit, |call| Ok(Value::Int(quantity(call, 0)?.compare(&Quantity::from_int(0)) as i64))),
    (".isInteger", "Quantity -> bool", Unit, |call| Ok(quantity(call, 0)?.as_integer().is_some().into())),
    (".asInteger", "Quantity -> int", Unit, |call| {
        Ok(or_fail(quantity(call, 0)?.as_integer(), "cannot convert value to integer")?.into())
    }),
    (".asApproximateFloat", "Quantity -> double", Unit, |call| Ok(Value::Double(quantity(call, 0)?.approximate))),
    (".add", SUM, Unit, |call| sum(call, 1)),
    (".sub", SUM, Unit, |call| sum(call, -1)),
    (".isLessThan", COMPARISON, Unit, |call| Ok(call.order()?.is_lt().into())),
    (".isGreaterThan", COMPARISON, Unit, |call| Ok(call.order()?.is_gt().into())),
    (".compareTo", "Quantity Quantity -> int | Semver Semver -> int", Unit, |call| {
        Ok(Value::Int(call.order()? as i64))
    }),
    ("semver", "string -> Semver | string bool -> Semver", Parse(1), |call| Ok(Value::Semver(version(call)?.into()))),
    ("isSemver", "string -> bool | string bool -> bool", Parse(1), |call| Ok(version(call).is_ok().into())),
    (".major", "Semver -> int", Unit, |call| Ok(Value::Int(version(call)?.major.cast_signed()))),
    (".minor", "Semver -> int", Unit, |call| Ok(Value::Int(version(call)?.minor.cast_signed()))),
    (".patch", "Semver -> int", Unit, |call| Ok(Value::Int(version(call)?.patch.cast_signed()))),
    ("format.named", "string -> optional<Format>", Unit, |call| {
        Value::optional(format_errors(call.text(0), "").map(|_| format(Text::Owned(call.text(0).into()))))
    }),
    (".validate", "Format string -> optional<list<string>>", Validate, |call| {
        let Value::Record(_, format) = call.at(0) else { return no_overload() };
        let format_errors = format
            .get("name")
            .and_then(|name| format_errors(name, call.text(1)))
            .filter(|format_errors| !format_errors.is_empty());
        Value::optional(
            format_errors
                .map(|format_errors| Value::strings(format_errors.iter().map(String::as_str), call.budget))
                .transpose()?,
        )
    }),
    named_format!("dns1123Label"),
    named_format!("dns1123Subdomain"),
    named_format!("dns1035Label"),
    named_format!("qualifiedName"),
    named_format!("dns1123LabelPrefix"),
    named_format!("dns1123SubdomainPrefix"),
    named_format!("dns1035LabelPrefix"),
    named_format!("labelValue"),
    named_format!("uri"),
    named_format!("uuid"),
    named_format!("byte"),
    named_format!("date"),
    named_format!("datetime"),
];

fn quantity(call: &Arguments, index: usize) -> EvalResult<Rc<Quantity>> {
    match call.at(index) {
        Value::Quantity(quantity) => Ok(quantity.clone()),
        Value::Int(units) => Ok(Quantity::from_int(*units).into()),
        _ => Quantity::parse(call.text(index)).map(Rc::new).or_else(fail),
    }
}

fn sum<'a>(call: &Arguments, sign: i8) -> EvalResult<Value<'a>> {
    Ok(Value::Quantity(quantity(call, 0)?.add(&*quantity(call, 1)?, sign).into()))
}

/// Parses a semantic version. If the second argument is true, it normalises first, so that `v1.02` becomes `1.2.0`.
fn version(call: &Arguments) -> EvalResult<Version> {
    match (call.at(0), call.at(1)) {
        (Value::Semver(version), _) => Ok((**version).clone()),
        (Value::String(text), Value::Bool(true)) => {
            let mut parts: Vec<String> = text.strip_prefix('v').unwrap_or(text).splitn(3, '.').map(unpadded).collect();
            if parts.len() < 3 && text.contains(['+', '-']) {
                return fail("a short version can have no pre-release or build part");
            }
            parts.resize(3, "0".to_owned());
            parts.join(".").parse().or_else(fail)
        }
        _ => call.text(0).parse().or_else(fail),
    }
}

fn unpadded(number: &str) -> String {
    let rest = number.trim_start_matches('0');
    let needs_zero = (number.len() > 1 || number == "0") && !rest.starts_with(|c: char| c.is_ascii_digit());
    format!("{}{rest}", if needs_zero { "0" } else { "" })
}

fn format(name: Text<'_>) -> Value<'_> {
    let mut attributes = BTreeMap::new();
    attributes.insert("name", name);
    Value::Record("Format", attributes.into())
}

/// Returns the length of the regular expression that Kubernetes charges for when it validates this format.
pub(super) fn pattern_size(format: &Value) -> u64 {
    let Value::Record(_, format) = format else { return 0 };
    match format.get("name").map_or("", |name| name) {
        "dns1123Subdomain" | "dns1123SubdomainPrefix" | "qualifiedName" => 60,
        "labelValue" => 40,
        "uri" => 1103,
        "uuid" => 70,
        "byte" => 84,
        "date" | "datetime" => 71,
        _ => 30,
    }
}

/// Returns the errors for `text` in the named format, or `None` if there is no such format.
fn format_errors(format: &str, text: &str) -> Option<Vec<String>> {
    // In a prefix, Kubernetes replaces a final hyphen and the byte before it with a letter.
    let completed = match text.strip_suffix('-').filter(|start| !start.is_empty()) {
        Some(start) => format!("{}a", String::from_utf8_lossy(&start.as_bytes()[..start.len() - 1])),
        None => text.to_owned(),
    };
    Some(match format {
        "dns1123Label" => names::dns_label(text),
        "dns1123Subdomain" => names::dns_subdomain(text),
        "dns1035Label" => names::dns_1035_label(text),
        "dns1123LabelPrefix" => names::dns_label(&completed),
        "dns1123SubdomainPrefix" => names::dns_subdomain(&completed),
        "dns1035LabelPrefix" => names::dns_1035_label(&completed),
        "qualifiedName" => names::qualified_name(text),
        "labelValue" => names::label_value(text),
        "uri" | "uuid" | "byte" | "date" | "datetime" => {
            (!formats::check(format)?(text)).then(|| format!("invalid {format}")).into_iter().collect()
        }
        _ => return None,
    })
}
