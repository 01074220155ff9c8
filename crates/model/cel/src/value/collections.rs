//! Lists and maps, made by an expression or borrowed from JSON.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::rc::Rc;

use coracle_json::Value as Json;

use super::{Text, Value};
use crate::budget::{Outcome, fail};
use crate::shape::{Form, Order, escaped};
use crate::{Budget, Shape};

/// Comparing and dropping a value recurse into it.
const MAX_NESTING: u8 = 64;

/// The nesting of a collection that holds these.
fn nesting<'v, 'a: 'v>(values: impl Iterator<Item = &'v Value<'a>>) -> Outcome<u8> {
    let inner = values.map(|value| match value {
        Value::List(List::Made(.., depth))
        | Value::Optional(List::Made(.., depth))
        | Value::Map(Map::Made(_, depth)) => *depth,
        _ => 0,
    });
    match inner.max().unwrap_or(0) {
        MAX_NESTING => fail(format_args!("a value nests more than {MAX_NESTING} deep")),
        depth => Ok(depth + 1),
    }
}

#[derive(Clone)]
pub(crate) enum List<'a> {
    Json(&'a [Json], Option<&'a Shape>),
    Made(Rc<[Value<'a>]>, &'a Order, u8),
}

impl<'a> List<'a> {
    pub(crate) fn new(items: Vec<Value<'a>>) -> Outcome<Self> {
        Self::ordered(items, &Order::Position)
    }

    pub(super) fn ordered(items: Vec<Value<'a>>, order: &'a Order) -> Outcome<Self> {
        nesting(items.iter()).map(|depth| Self::Made(items.into(), order, depth))
    }

    pub(crate) fn len(&self) -> usize {
        match self {
            Self::Json(items, _) => items.len(),
            Self::Made(items, ..) => items.len(),
        }
    }

    pub(crate) fn get(&self, index: usize, budget: &mut Budget) -> Outcome<Option<Value<'a>>> {
        match self {
            Self::Json(items, shape) => {
                items.get(index).map(|item| Value::read(item, element(*shape), budget)).transpose()
            }
            Self::Made(items, ..) => Ok(items.get(index).cloned()),
        }
    }

    pub(crate) fn first(&self, budget: &mut Budget) -> Outcome<Option<Value<'a>>> {
        self.get(0, budget)
    }

    pub(crate) fn items(&self, budget: &mut Budget) -> Outcome<Vec<Value<'a>>> {
        budget.step(self.len() * 2)?;
        (0..self.len()).filter_map(|index| self.get(index, budget).transpose()).collect()
    }

    pub(crate) fn order(&self) -> &'a Order {
        match self {
            Self::Json(_, Some(Shape { form: Form::List(_, order), .. })) => order,
            Self::Made(_, order, _) => order,
            _ => &Order::Position,
        }
    }
}

fn element(shape: Option<&Shape>) -> Option<&Shape> {
    shape.and_then(Shape::element).map(|element| &**element)
}

/// Numbers that are equal are one key, whatever their types.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Key {
    Bool(bool),
    Number(i128),
    /// The bits of a double that is not whole.
    Fraction(u64),
    String(String),
}

impl Key {
    pub(crate) fn of(value: &Value, budget: &mut Budget) -> Outcome<Option<Self>> {
        Ok(match value {
            Value::Bool(set) => Some(Self::Bool(*set)),
            Value::String(text) => budget.allocate(text.len()).map(|()| Some(Self::String(text.to_string())))?,
            Value::Double(double) if value.whole().is_none() => Some(Self::Fraction(double.to_bits())),
            number => number.whole().map(Self::Number),
        })
    }
}

#[derive(Clone)]
pub(crate) enum Map<'a> {
    Json(&'a coracle_json::Map, Option<&'a Shape>),
    Made(Rc<BTreeMap<Key, (Value<'a>, Value<'a>)>>, u8),
}

impl<'a> Map<'a> {
    pub(crate) fn new(entries: Vec<(Value<'a>, Value<'a>)>, budget: &mut Budget) -> Outcome<Self> {
        let depth = nesting(entries.iter().map(|(_, value)| value))?;
        budget.allocate(entries.len() * size_of::<(Key, Value, Value)>())?;
        let mut made = BTreeMap::new();
        for entry in entries {
            let Some(key) = Key::of(&entry.0, budget)? else {
                return fail(format_args!("unsupported key type: {}", entry.0.kind()));
            };
            made.insert(key, entry);
        }
        Ok(Self::Made(made.into(), depth))
    }

    pub(crate) fn len(&self) -> usize {
        match self {
            Self::Json(entries, _) => entries.len(),
            Self::Made(entries, _) => entries.len(),
        }
    }

    pub(crate) fn get(&self, key: &Value, budget: &mut Budget) -> Outcome<Option<Value<'a>>> {
        let found = match (self, key) {
            (Self::Made(entries, _), _) => {
                return Ok(Key::of(key, budget)?.and_then(|key| entries.get(&key)).map(|(_, value)| value.clone()));
            }
            // A field that is null counts as absent, unlike a map's entry.
            (Self::Json(entries, Some(Shape { form: Form::Object(fields), .. })), Value::String(name)) => {
                let field = fields.get(&**name).and_then(|(name, shape)| Some((entries.get(name)?, Some(&**shape))));
                field.filter(|(json, _)| !json.is_null())
            }
            (Self::Json(entries, shape), Value::String(name)) => {
                budget.scan(name.len())?;
                entries.get(name).map(|json| (json, element(*shape)))
            }
            _ => None,
        };
        found.map(|(json, shape)| Value::read(json, shape, budget)).transpose()
    }

    /// An object gives its fields by their escaped names, those that its schema does not know included.
    pub(crate) fn entries(&self, budget: &mut Budget) -> Outcome<Vec<(Value<'a>, Value<'a>)>> {
        budget.step(self.len() * 4)?;
        match self {
            Self::Made(entries, _) => Ok(entries.values().cloned().collect()),
            Self::Json(entries, shape) => entries
                .iter()
                .map(|(name, json)| {
                    let field = shape.and_then(|shape| shape.property(name));
                    let key = match field.map(|_| escaped(name)) {
                        Some(Cow::Owned(escaped)) => escaped.into(),
                        _ => Value::String(Text::Borrowed(name)),
                    };
                    Ok((key, Value::read(json, field.or(element(*shape)), budget)?))
                })
                .collect(),
        }
    }
}
