//! Run-time values. Values from JSON borrow it, and are converted only as far as an expression reads them.

mod collections;
mod mutation;
mod quantity;

use std::cmp::Ordering;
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

use crate::budget::{EvalResult, fail};
use crate::shape::{ListType, ShapeKind};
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
    /// A duration in nanoseconds.
    Duration(i64),
    Type(&'static str),
    List(List<'a>),
    Map(Map<'a>),
    /// A value of a named type, such as `Object.spec`, with the fields that are set.
    Struct(&'a str, Map<'a>),
    /// An optional, held as a list of at most one item.
    Optional(List<'a>),
    Quantity(Rc<Quantity>),
    Ip(IpAddr),
    Cidr(IpNet),
    Url(Rc<Url>),
    Semver(Rc<semver::Version>),
    /// A value of a library type, such as `ResourceCheck`: the type's name and the attributes that have been set.
    Record(&'static str, Rc<BTreeMap<&'static str, Text<'a>>>),
}

#[derive(Clone)]
pub(crate) enum Text<'a> {
    Borrowed(&'a str),
    Owned(Rc<str>),
}

impl Deref for Text<'_> {
    type Target = str;

    fn deref(&self) -> &str {
        match self {
            Self::Borrowed(text) => text,
            Self::Owned(text) => text,
        }
    }
}

impl<'a> Value<'a> {
    pub(crate) fn read(json: &'a Json, shape: Option<&'a Shape>, budget: &mut Budget) -> EvalResult<Self> {
        let read = match (shape.map_or(&ShapeKind::Any, |shape| &shape.kind), json) {
            (_, Json::Null) => Some(Self::Null),
            (ShapeKind::Attribute, Json::Object(_)) => json["version"]
                .as_str()
                .and_then(|text| text.parse().ok())
                .map(|version| Self::Semver(Rc::new(version))),
            (ShapeKind::Attribute, _) => return Self::read(json, None, budget),
            // A schema has this kind only for int-or-string, so any other value is an error.
            (ShapeKind::Any, _) if shape.is_some() && !json.is_string() && json.as_i64().is_none() => None,
            (ShapeKind::Any | ShapeKind::Simple("bool"), Json::Bool(set)) => Some(Self::Bool(*set)),
            (ShapeKind::Any, Json::Number(number)) => {
                number.as_i64().map(Self::Int).or(number.as_f64().map(Self::Double))
            }
            (ShapeKind::Simple("int"), Json::Number(number)) => number.as_i64().map(Self::Int),
            (ShapeKind::Simple("double"), Json::Number(number)) => number.as_f64().map(Self::Double),
            (ShapeKind::Any | ShapeKind::Simple("string"), Json::String(text)) => {
                Some(Self::String(Text::Borrowed(text)))
            }
            (kind, Json::String(text)) => {
                budget.parse(text.len())?;
                budget.allocate(text.len())?;
                match kind {
                    ShapeKind::Simple("bytes") => formats::bytes(text).map(|bytes| Self::Bytes(bytes.into())),
                    ShapeKind::Simple("duration") => formats::duration(text).map(Self::Duration),
                    ShapeKind::Simple("timestamp") => formats::date_time(text).map(Self::Timestamp),
                    ShapeKind::Simple("Quantity") => Quantity::parse(text).ok().map(|it| Self::Quantity(it.into())),
                    ShapeKind::Date => DateTime::parse_date(text).map(Self::Timestamp),
                    _ => None,
                }
            }
            (ShapeKind::Any | ShapeKind::List(..), Json::Array(items)) => Some(Self::List(List::Json(items, shape))),
            (ShapeKind::Any | ShapeKind::Map(_) | ShapeKind::Object(_), Json::Object(entries)) => {
                Some(Self::Map(Map::Json(entries, shape)))
            }
            _ => None,
        };
        read.map_or_else(|| fail("invalid data: a value does not have the type or format of its schema"), Ok)
    }

    pub(crate) fn list(items: Vec<Self>) -> EvalResult<Self> {
        List::new(items).map(Self::List)
    }

    pub(crate) fn strings<'t>(items: impl Iterator<Item = &'t str>, budget: &mut Budget) -> EvalResult<Self> {
        Self::list(
            items
                .map(|item| budget.allocate(size_of::<Self>() + item.len()).map(|()| item.into()))
                .collect::<EvalResult<_>>()?,
        )
    }

    pub(crate) fn optional(inner: Option<Self>) -> EvalResult<Self> {
        List::new(inner.into_iter().collect()).map(Self::Optional)
    }

    /// Returns the name of the value's type in the library's signatures.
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
            Self::Struct(..) => "object",
            Self::Optional(_) => "optional",
            Self::Quantity(_) => "Quantity",
            Self::Ip(_) => "IP",
            Self::Cidr(_) => "CIDR",
            Self::Url(_) => "URL",
            Self::Semver(_) => "Semver",
            Self::Record(kind, _) => kind,
        }
    }

    /// Returns the number of bytes, items or entries.
    pub(crate) fn len(&self) -> usize {
        match self {
            Self::List(list) => list.len(),
            Self::Map(map) => map.len(),
            other => other.text_bytes(),
        }
    }

    /// Returns how many bytes of text an operation on this value may have to read.
    pub(crate) fn text_bytes(&self) -> usize {
        match self {
            Self::String(text) => text.len(),
            Self::Bytes(bytes) => bytes.len(),
            Self::Url(url) => url.len(),
            Self::Semver(version) => version.pre.len() + version.build.len(),
            _ => 0,
        }
    }

    /// Returns the size that Kubernetes' cost formulas use.
    pub(crate) fn cost_size(&self, budget: &mut Budget) -> EvalResult<u64> {
        Ok(match self {
            Self::String(text) => text.chars().count() as u64,
            Self::Bytes(_) | Self::List(_) | Self::Map(_) => self.len() as u64,
            Self::Optional(inner) => inner.first(budget)?.map_or(Ok(1), |inner| inner.cost_size(budget))?,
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

    /// Returns the memory that only this value holds, not counting its items.
    pub(crate) fn unshared_bytes(&self) -> usize {
        let (owners, bytes) = match self {
            Self::String(Text::Owned(text)) => (Rc::strong_count(text), text.len()),
            Self::Bytes(bytes) => (Rc::strong_count(bytes), bytes.len()),
            Self::List(List::Owned(items, ..)) => (Rc::strong_count(items), size_of_val(&**items)),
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

    pub(crate) fn as_bool(&self) -> EvalResult<bool> {
        match self {
            Self::Bool(set) => Ok(*set),
            other => fail(format_args!("no such overload: expected a bool, found {}", other.kind())),
        }
    }

    /// Converts the value as CEL's `string()` does.
    pub(crate) fn to_cel_string(&self) -> EvalResult<String> {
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

    pub(crate) fn to_json(&self, budget: &mut Budget) -> EvalResult<Json> {
        budget.allocate(size_of::<Json>() + self.text_bytes())?;
        Ok(match self {
            Self::Null => Json::Null,
            Self::Bool(set) => (*set).into(),
            Self::Int(int) => (*int).into(),
            Self::Uint(uint) => (*uint).into(),
            Self::Double(double) => (*double).into(),
            Self::Bytes(bytes) => STANDARD.encode(bytes).into(),
            Self::Optional(inner) => inner.first(budget)?.map_or(Ok(Json::Null), |inner| inner.to_json(budget))?,
            Self::List(list) => {
                list.items(budget)?.iter().map(|item| item.to_json(budget)).collect::<EvalResult<_>>()?
            }
            Self::Map(map) => {
                let entries = map.entries(budget)?.into_iter();
                entries
                    .map(|(key, value)| Ok((key.to_cel_string()?, value.to_json(budget)?)))
                    .collect::<EvalResult<_>>()?
            }
            Self::Struct(name, fields) => mutation::to_json(name, fields, budget)?,
            other => other.to_cel_string()?.into(),
        })
    }

    /// Returns a number of any type as an integer, if it has no fraction.
    pub(crate) fn as_integer(&self) -> Option<i128> {
        match *self {
            Self::Int(int) => Some(int.into()),
            Self::Uint(uint) => Some(uint.into()),
            Self::Double(double) if double.fract() == 0.0 && double.abs() < 1e30 => Some(double as i128),
            _ => None,
        }
    }

    pub(crate) fn double(&self) -> Option<f64> {
        match *self {
            Self::Double(double) => Some(double),
            _ => self.as_integer().map(|whole| whole as f64),
        }
    }

    pub(crate) fn partial_order(&self, other: &Self) -> Option<Ordering> {
        Some(match (self, other) {
            (Self::Bool(a), Self::Bool(b)) => a.cmp(b),
            (Self::String(a), Self::String(b)) => (**a).cmp(b),
            (Self::Bytes(a), Self::Bytes(b)) => a.cmp(b),
            (Self::Timestamp(a), Self::Timestamp(b)) => a.unix_nanos().cmp(&b.unix_nanos()),
            (Self::Duration(a), Self::Duration(b)) => a.cmp(b),
            (Self::Quantity(a), Self::Quantity(b)) => a.compare(b),
            (Self::Semver(a), Self::Semver(b)) => a.cmp_precedence(b),
            (Self::Double(_), _) | (_, Self::Double(_)) => self.double()?.partial_cmp(&other.double()?)?,
            _ => self.as_integer()?.cmp(&other.as_integer()?),
        })
    }

    pub(crate) fn order(&self, other: &Self, budget: &mut Budget) -> EvalResult<Ordering> {
        budget.scan(self.text_bytes().min(other.text_bytes()))?;
        let unordered = || fail(format_args!("no such overload: cannot order {} and {}", self.kind(), other.kind()));
        self.partial_order(other).map_or_else(unordered, Ok)
    }

    /// Implements `==`. It fails for the few pairs of types that Kubernetes cannot compare, for which `!=` is true.
    pub(crate) fn equals(&self, other: &Self, budget: &mut Budget) -> EvalResult<bool> {
        budget.scan(self.text_bytes().min(other.text_bytes()))?;
        Ok(match (self, other) {
            (Self::Null, _) | (_, Self::Null) => self.kind() == other.kind(),
            (Self::Type(a), Self::Type(b)) => a == b,
            (Self::Ip(a), Self::Ip(b)) => a == b,
            (Self::Cidr(a), Self::Cidr(b)) => a == b,
            (Self::Url(a), Self::Url(b)) => a == b,
            (Self::Semver(a), Self::Semver(b)) => a.cmp_precedence(b).is_eq(),
            (Self::Quantity(_), Self::Quantity(right)) if right.is_sum => {
                return fail("no such overload: the result of add or sub can stand only on the left of ==");
            }
            (Self::Record(a, ours), Self::Record(b, theirs)) => {
                a == b && ours.values().map(|text| &**text).eq(theirs.values().map(|text| &**text))
            }
            (Self::List(a), Self::List(b)) | (Self::Optional(a), Self::Optional(b)) => {
                a.len() == b.len() && crate::with_stack_growth(|| a.equals(b, budget))?
            }
            (Self::Map(a), Self::Map(b)) => a.len() == b.len() && crate::with_stack_growth(|| a.equals(b, budget))?,
            (Self::Struct(ours, a), Self::Struct(theirs, b)) => {
                ours == theirs && a.len() == b.len() && crate::with_stack_growth(|| a.equals(b, budget))?
            }
            (
                Self::List(List::Json(_, Some(_)))
                | Self::Map(Map::Json(_, Some(_)))
                | Self::Ip(_)
                | Self::Cidr(_)
                | Self::Semver(_),
                _,
            ) => {
                return fail(format_args!("no such overload: cannot compare {} and {}", self.kind(), other.kind()));
            }
            _ => self.partial_order(other) == Some(Ordering::Equal),
        })
    }

    /// Like [`Value::equals`], but a pair that cannot be compared is unequal.
    pub(crate) fn is_equal(&self, other: &Self, budget: &mut Budget) -> EvalResult<bool> {
        match self.equals(other, budget) {
            Err(crate::EvalError::Failed(_)) => Ok(false),
            other => other,
        }
    }

    /// Returns the key that identifies this value as an item of a set or of a map list.
    fn identity(&self, order: &ListType, budget: &mut Budget) -> EvalResult<String> {
        let identity = match (order, self) {
            (ListType::Keys(keys), Self::Map(Map::Json(fields, _))) => {
                keys.iter().map(|key| fields.get(key).cloned().unwrap_or_default()).collect()
            }
            (ListType::Keys(_), _) => Json::Null,
            (_, Self::List(_) | Self::Map(_) | Self::Bytes(_)) => {
                return fail(format_args!("internal error: a set of {} cannot be compared or added to", self.kind()));
            }
            _ => self.to_json(budget)?,
        };
        let identity = identity.to_string();
        budget.step(8 + identity.len() / 8).map(|()| identity)
    }
}

/// Formats a double like Go's `%g`.
fn shortest(double: f64) -> String {
    if double.is_infinite() {
        format!("{}Inf", if double > 0.0 { '+' } else { '-' })
    } else if double == 0.0 || double.is_nan() || (1e-4..1e6).contains(&double.abs()) {
        double.to_string()
    } else {
        with_long_exponent(&format!("{double:e}"))
    }
}

/// Rewrites `1e6` as `1e+06`.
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
    #[inline(never)]
    fn from(text: &str) -> Self {
        Self::String(Text::Owned(text.into()))
    }
}

impl From<String> for Value<'_> {
    #[inline(never)]
    fn from(text: String) -> Self {
        Self::String(Text::Owned(text.into()))
    }
}
