//! Values at run time. Those that come from JSON borrow it, and are read only as far as an expression looks.

mod collections;
mod compare;
mod quantity;

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::ops::Deref;
use std::rc::Rc;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
pub(crate) use collections::{List, Map};
use coracle_api::DateTime;
use coracle_json::Value as Json;
use ipnet::IpNet;
pub(crate) use quantity::Quantity;

use crate::budget::{Outcome, fail};
use crate::shape::Form;
use crate::syntax::Literal;
use crate::url::Url;
use crate::{Budget, Shape, formats};

#[derive(Clone)]
pub(crate) enum Value<'a> {
    Null,
    Bool(bool),
    Int(i64),
    Uint(u64),
    Double(f64),
    String(Text<'a>),
    Bytes(Rc<[u8]>),
    Timestamp(DateTime),
    /// In nanoseconds.
    Duration(i64),
    Type(&'static str),
    List(List<'a>),
    Map(Map<'a>),
    /// A list of at most one.
    Optional(List<'a>),
    Quantity(Rc<Quantity>),
    Ip(IpAddr),
    Cidr(IpNet),
    Url(Rc<Url>),
    Semver(Rc<semver::Version>),
    /// A library's own type, by name, with what has been said of it so far.
    Record(&'static str, Rc<BTreeMap<&'static str, Text<'a>>>),
}

#[derive(Clone)]
pub(crate) enum Text<'a> {
    Borrowed(&'a str),
    Made(Rc<str>),
}

impl Deref for Text<'_> {
    type Target = str;

    fn deref(&self) -> &str {
        match self {
            Self::Borrowed(text) => text,
            Self::Made(text) => text,
        }
    }
}

impl<'a> Value<'a> {
    pub(crate) fn read(json: &'a Json, shape: Option<&'a Shape>, budget: &mut Budget) -> Outcome<Self> {
        let read = match (shape.map_or(&Form::Any, |shape| &shape.form), json) {
            (_, Json::Null) => Some(Self::Null),
            // A schema gives this form only to int-or-string.
            (Form::Any, _) if shape.is_some() && !json.is_string() && json.as_i64().is_none() => None,
            (Form::Any | Form::Simple("bool"), Json::Bool(set)) => Some(Self::Bool(*set)),
            (Form::Any, Json::Number(number)) => number.as_i64().map(Self::Int).or(number.as_f64().map(Self::Double)),
            (Form::Simple("int"), Json::Number(number)) => number.as_i64().map(Self::Int),
            (Form::Simple("double"), Json::Number(number)) => number.as_f64().map(Self::Double),
            (Form::Any | Form::Simple("string"), Json::String(text)) => Some(Self::String(Text::Borrowed(text))),
            (form, Json::String(text)) => {
                budget.parse(text.len())?;
                budget.allocate(text.len())?;
                match form {
                    Form::Simple("bytes") => formats::bytes(text).map(|bytes| Self::Bytes(bytes.into())),
                    Form::Simple("duration") => formats::duration(text).map(Self::Duration),
                    Form::Simple("timestamp") => formats::date_time(text).map(Self::Timestamp),
                    Form::Date => DateTime::parse_date(text).map(Self::Timestamp),
                    _ => None,
                }
            }
            (Form::Any | Form::List(..), Json::Array(items)) => Some(Self::List(List::Json(items, shape))),
            (Form::Any | Form::Map(_) | Form::Object(_), Json::Object(entries)) => {
                Some(Self::Map(Map::Json(entries, shape)))
            }
            _ => None,
        };
        read.map_or_else(|| fail("invalid data: a value does not have the type or format of its schema"), Ok)
    }

    pub(crate) fn literal(literal: &'a Literal, budget: &mut Budget) -> Outcome<Self> {
        Ok(match literal {
            Literal::Null => Self::Null,
            Literal::Bool(set) => Self::Bool(*set),
            Literal::Int(int) => Self::Int(*int),
            Literal::Uint(uint) => Self::Uint(*uint),
            Literal::Double(double) => Self::Double(*double),
            Literal::String(text) => Self::String(Text::Borrowed(text)),
            Literal::Bytes(bytes) => budget.allocate(bytes.len()).map(|()| Self::Bytes(bytes[..].into()))?,
        })
    }

    pub(crate) fn list(items: Vec<Self>) -> Outcome<Self> {
        List::new(items).map(Self::List)
    }

    pub(crate) fn strings<'t>(items: impl Iterator<Item = &'t str>, budget: &mut Budget) -> Outcome<Self> {
        Self::list(
            items
                .map(|item| budget.allocate(size_of::<Self>() + item.len()).map(|()| item.into()))
                .collect::<Outcome<_>>()?,
        )
    }

    pub(crate) fn optional(held: Option<Self>) -> Outcome<Self> {
        List::new(held.into_iter().collect()).map(Self::Optional)
    }

    /// The name of its type in the library's signatures.
    pub(crate) fn kind(&self) -> &'static str {
        match self {
            Self::Null => "null",
            Self::Bool(_) => "bool",
            Self::Int(_) => "int",
            Self::Uint(_) => "uint",
            Self::Double(_) => "double",
            Self::String(_) => "string",
            Self::Bytes(_) => "bytes",
            Self::Timestamp(_) => "timestamp",
            Self::Duration(_) => "duration",
            Self::Type(_) => "type",
            Self::List(_) => "list",
            Self::Map(_) => "map",
            Self::Optional(_) => "optional",
            Self::Quantity(_) => "Quantity",
            Self::Ip(_) => "IP",
            Self::Cidr(_) => "CIDR",
            Self::Url(_) => "URL",
            Self::Semver(_) => "Semver",
            Self::Record(kind, _) => kind,
        }
    }

    /// Its bytes, items or entries.
    pub(crate) fn len(&self) -> usize {
        match self {
            Self::List(list) => list.len(),
            Self::Map(map) => map.len(),
            other => other.text_bytes(),
        }
    }

    /// How much text an operation on it may have to read.
    pub(crate) fn text_bytes(&self) -> usize {
        match self {
            Self::String(text) => text.len(),
            Self::Bytes(bytes) => bytes.len(),
            Self::Url(url) => url.len(),
            Self::Semver(version) => version.pre.len() + version.build.len(),
            _ => 0,
        }
    }

    /// The size that Kubernetes' prices depend on.
    pub(crate) fn priced_size(&self, budget: &mut Budget) -> Outcome<u64> {
        Ok(match self {
            Self::String(text) => text.chars().count() as u64,
            Self::Bytes(_) | Self::List(_) | Self::Map(_) => self.len() as u64,
            Self::Optional(held) => held.first(budget)?.map_or(Ok(1), |held| held.priced_size(budget))?,
            Self::Ip(address) => {
                if address.is_ipv4() {
                    4
                } else {
                    16
                }
            }
            Self::Cidr(network) => network.prefix_len().div_ceil(8).into(),
            _ => 1,
        })
    }

    /// The memory that it alone holds, not counting that of its items.
    pub(crate) fn unshared_bytes(&self) -> usize {
        let (owners, bytes) = match self {
            Self::String(Text::Made(text)) => (Rc::strong_count(text), text.len()),
            Self::Bytes(bytes) => (Rc::strong_count(bytes), bytes.len()),
            Self::List(List::Made(items, ..)) => (Rc::strong_count(items), size_of_val(&**items)),
            _ => (0, 0),
        };
        if owners == 1 { bytes } else { 0 }
    }

    pub(crate) fn without_schema(self) -> Self {
        match self {
            Self::List(List::Json(items, _)) => Self::List(List::Json(items, None)),
            Self::Map(Map::Json(entries, _)) => Self::Map(Map::Json(entries, None)),
            other => other,
        }
    }

    pub(crate) fn truth(&self) -> Outcome<bool> {
        match self {
            Self::Bool(set) => Ok(*set),
            other => fail(format_args!("no such overload: expected a bool, found {}", other.kind())),
        }
    }

    /// What `string()` makes of it.
    pub(crate) fn shown(&self) -> Outcome<String> {
        Ok(match self {
            Self::Null => "null".to_owned(),
            Self::Bool(set) => set.to_string(),
            Self::Int(int) => int.to_string(),
            Self::Uint(uint) => uint.to_string(),
            Self::Double(double) => shortest(*double),
            Self::String(text) => text.to_string(),
            Self::Bytes(bytes) => str::from_utf8(bytes).or_else(|_| fail("invalid UTF-8 in bytes"))?.to_owned(),
            Self::Timestamp(instant) => instant.to_string(),
            Self::Duration(nanos) => {
                format!("{}s", (nanos / 1_000_000_000) as f64 + (nanos % 1_000_000_000) as f64 / 1e9)
            }
            Self::Type(name) => (*name).to_owned(),
            Self::Ip(address) => address.to_string(),
            Self::Cidr(network) => network.to_string(),
            other => return fail(format_args!("a {} cannot be written as a string", other.kind())),
        })
    }

    pub(crate) fn to_json(&self, budget: &mut Budget) -> Outcome<Json> {
        budget.allocate(size_of::<Json>() + self.text_bytes())?;
        Ok(match self {
            Self::Null => Json::Null,
            Self::Bool(set) => (*set).into(),
            Self::Int(int) => (*int).into(),
            Self::Uint(uint) => (*uint).into(),
            Self::Double(double) => (*double).into(),
            Self::Bytes(bytes) => STANDARD.encode(bytes).into(),
            Self::Optional(held) => held.first(budget)?.map_or(Ok(Json::Null), |held| held.to_json(budget))?,
            Self::List(list) => list.items(budget)?.iter().map(|item| item.to_json(budget)).collect::<Outcome<_>>()?,
            Self::Map(map) => {
                let entries = map.entries(budget)?.into_iter();
                entries.map(|(key, value)| Ok((key.shown()?, value.to_json(budget)?))).collect::<Outcome<_>>()?
            }
            other => other.shown()?.into(),
        })
    }
}

/// Go's `%g`.
fn shortest(double: f64) -> String {
    if double.is_infinite() {
        format!("{}Inf", if double > 0.0 { '+' } else { '-' })
    } else if double == 0.0 || double.is_nan() || (1e-4..1e6).contains(&double.abs()) {
        double.to_string()
    } else {
        with_long_exponent(&format!("{double:e}"))
    }
}

/// `1e6` as `1e+06`.
fn with_long_exponent(number: &str) -> String {
    let parts = number.split_once('e').and_then(|(digits, power)| Some((digits, power.parse::<i32>().ok()?)));
    parts.map_or_else(|| number.to_owned(), |(digits, power)| format!("{digits}e{power:+03}"))
}

impl From<bool> for Value<'_> {
    fn from(set: bool) -> Self {
        Self::Bool(set)
    }
}

impl From<i64> for Value<'_> {
    fn from(int: i64) -> Self {
        Self::Int(int)
    }
}

impl From<usize> for Value<'_> {
    fn from(count: usize) -> Self {
        Self::Int(count as i64)
    }
}

impl From<&str> for Value<'_> {
    fn from(text: &str) -> Self {
        Self::String(Text::Made(text.into()))
    }
}

impl From<String> for Value<'_> {
    fn from(text: String) -> Self {
        Self::String(Text::Made(text.into()))
    }
}
