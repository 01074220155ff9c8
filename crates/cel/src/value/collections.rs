//! Lists and maps, made by an expression or borrowed from JSON.

use std::collections::BTreeMap;
use std::rc::Rc;

use coracle_json::Value as Json;

use super::{Text, Value};
use crate::budget::{Outcome, fail};
use crate::shape::{Form, Order};
use crate::{Budget, Shape};

/// Comparing and dropping a value recurse into it.
const MAX_NESTING: u8 = 64;

/// The nesting of a collection that holds these.
fn nesting<'v, 'a: 'v>(values: impl Iterator<Item = &'v Value<'a>>) -> Outcome<u8> {
    let inner = values.map(|value| match value {
        Value::List(List::Made(_, depth)) | Value::Optional(List::Made(_, depth)) | Value::Map(Map::Made(_, depth)) => {
            *depth
        }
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
    Made(Rc<[Value<'a>]>, u8),
}

impl<'a> List<'a> {
    pub(crate) fn new(items: Vec<Value<'a>>) -> Outcome<Self> {
        nesting(items.iter()).map(|depth| Self::Made(items.into(), depth))
    }

    pub(crate) fn len(&self) -> usize {
        match self {
            Self::Json(items, _) => items.len(),
            Self::Made(items, _) => items.len(),
        }
    }

    pub(crate) fn get(&self, index: usize, budget: &mut Budget) -> Outcome<Option<Value<'a>>> {
        match self {
            Self::Json(items, shape) => {
                items.get(index).map(|item| Value::read(item, element(*shape), budget)).transpose()
            }
            Self::Made(items, _) => Ok(items.get(index).cloned()),
        }
    }

    pub(crate) fn first(&self, budget: &mut Budget) -> Outcome<Option<Value<'a>>> {
        self.get(0, budget)
    }

    pub(crate) fn items(&self, budget: &mut Budget) -> Outcome<Vec<Value<'a>>> {
        budget.step(self.len() * 4)?;
        (0..self.len()).filter_map(|index| self.get(index, budget).transpose()).collect()
    }

    pub(crate) fn order(&self) -> &'a Order {
        match self {
            Self::Json(_, Some(Shape { form: Form::List(_, order), .. })) => order,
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
    String(String),
}

impl Key {
    pub(crate) fn of(value: &Value, budget: &mut Budget) -> Outcome<Option<Self>> {
        Ok(match value {
            Value::Bool(set) => Some(Self::Bool(*set)),
            Value::String(text) => budget.step(text.len() / 8).map(|()| Some(Self::String(text.to_string())))?,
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

    /// An object gives its fields by their names in JSON, those that its schema does not know included.
    pub(crate) fn entries(&self, budget: &mut Budget) -> Outcome<Vec<(Value<'a>, Value<'a>)>> {
        budget.step(self.len() * 4)?;
        match self {
            Self::Made(entries, _) => Ok(entries.values().cloned().collect()),
            Self::Json(entries, shape) => entries
                .iter()
                .map(|(name, json)| {
                    let field = shape.and_then(|shape| shape.field(name)).map(|(_, shape)| &**shape);
                    Ok((Value::String(Text::Borrowed(name)), Value::read(json, field.or(element(*shape)), budget)?))
                })
                .collect(),
        }
    }
}
