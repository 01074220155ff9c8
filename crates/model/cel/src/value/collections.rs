//! Lists and maps, either built by an expression or borrowed from JSON.

use std::borrow::Cow;
use std::collections::{BTreeMap, HashMap, HashSet};
use std::rc::Rc;

use coracle_json::Value as Json;

use super::{Text, Value};
use crate::budget::{EvalResult, fail};
use crate::identifier::escaped;
use crate::shape::{ListType, ShapeKind};
use crate::{Budget, Shape};

/// Comparing and dropping a value are recursive, so deeper values could overflow the stack.
const MAX_NESTING: u8 = 64;

/// Returns the nesting depth of a collection that holds these values.
fn nesting<'v, 'a: 'v>(values: impl Iterator<Item = &'v Value<'a>>) -> EvalResult<u8> {
    let inner = values.map(|value| match value {
        Value::List(List::Owned(.., depth))
        | Value::Optional(List::Owned(.., depth))
        | Value::Map(Map::Owned(_, depth))
        | Value::Struct(_, Map::Owned(_, depth)) => *depth,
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
    Owned(Rc<[Value<'a>]>, &'a ListType, u8),
}

impl<'a> List<'a> {
    pub(crate) fn new(items: Vec<Value<'a>>) -> EvalResult<Self> {
        Self::ordered(items, &ListType::Atomic)
    }

    pub(super) fn ordered(items: Vec<Value<'a>>, order: &'a ListType) -> EvalResult<Self> {
        nesting(items.iter()).map(|depth| Self::Owned(items.into(), order, depth))
    }

    pub(crate) fn len(&self) -> usize {
        match self {
            Self::Json(items, _) => items.len(),
            Self::Owned(items, ..) => items.len(),
        }
    }

    pub(crate) fn get(&self, index: usize, budget: &mut Budget) -> EvalResult<Option<Value<'a>>> {
        match self {
            Self::Json(items, shape) => {
                items.get(index).map(|item| Value::read(item, element(*shape), budget)).transpose()
            }
            Self::Owned(items, ..) => Ok(items.get(index).cloned()),
        }
    }

    pub(crate) fn first(&self, budget: &mut Budget) -> EvalResult<Option<Value<'a>>> {
        self.get(0, budget)
    }

    pub(crate) fn items(&self, budget: &mut Budget) -> EvalResult<Vec<Value<'a>>> {
        budget.step(self.len() * 2)?;
        (0..self.len()).filter_map(|index| self.get(index, budget).transpose()).collect()
    }

    pub(crate) fn order(&self) -> &'a ListType {
        match self {
            Self::Json(_, Some(Shape { kind: ShapeKind::List(_, order), .. })) => order,
            Self::Owned(_, order, _) => order,
            _ => &ListType::Atomic,
        }
    }

    /// Returns the first of these indexes at which the list has the value.
    pub(crate) fn position(
        &self,
        value: &Value<'a>,
        indexes: impl Iterator<Item = usize>,
        budget: &mut Budget,
    ) -> EvalResult<Option<usize>> {
        for index in indexes {
            if self.get(index, budget)?.unwrap_or(Value::Null).is_equal(value, budget)? {
                return Ok(Some(index));
            }
        }
        Ok(None)
    }

    pub(crate) fn contains(&self, value: &Value<'a>, budget: &mut Budget) -> EvalResult<bool> {
        Ok(self.position(value, 0..self.len(), budget)?.is_some())
    }

    /// Compares two lists. The list type of the left one decides whether order matters.
    pub(super) fn equals(&self, other: &Self, budget: &mut Budget) -> EvalResult<bool> {
        let order = self.order();
        let mut by_identity = HashMap::new();
        if !matches!(order, ListType::Atomic) {
            for item in self.items(budget)? {
                by_identity.insert(item.identity(order, budget)?, item);
            }
        }
        for index in 0..other.len() {
            let theirs = other.get(index, budget)?.unwrap_or(Value::Null);
            let ours = match (order, &theirs) {
                (ListType::Atomic, _) => self.get(index, budget)?,
                // Kubernetes looks for the parsed time or duration among the set's strings, so it never finds a match.
                (ListType::Value, Value::Timestamp(_) | Value::Duration(_)) => None,
                _ => by_identity.get(&theirs.identity(order, budget)?).cloned(),
            };
            if !ours.map_or(Ok(false), |ours| ours.equals(&theirs, budget))? {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Concatenates two lists. For a set that is a union, and for a map list a merge by key.
    pub(crate) fn plus(&self, other: &Self, budget: &mut Budget) -> EvalResult<Self> {
        let order = self.order();
        let mut items = self.items(budget)?;
        match order {
            ListType::Atomic if items.is_empty() && !matches!(self, Self::Json(_, Some(_))) => return Ok(other.clone()),
            ListType::Atomic => items.extend(other.items(budget)?),
            ListType::Value => {
                let mut seen =
                    items.iter().map(|item| item.identity(order, budget)).collect::<EvalResult<HashSet<_>>>()?;
                for item in other.items(budget)? {
                    items.extend(seen.insert(item.identity(order, budget)?).then_some(item));
                }
            }
            ListType::Keys(_) => {
                let positions =
                    items.iter().enumerate().map(|(position, item)| Ok((item.identity(order, budget)?, position)));
                let positions = positions.collect::<EvalResult<HashMap<_, _>>>()?;
                for item in other.items(budget)? {
                    match positions.get(&item.identity(order, budget)?) {
                        Some(position) => items[*position] = item,
                        None => items.push(item),
                    }
                }
            }
        }
        Self::ordered(items, order)
    }
}

fn element(shape: Option<&Shape>) -> Option<&Shape> {
    shape.and_then(Shape::element).map(|element| &**element)
}

/// A map key. Equal numbers are the same key, whatever their types.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Key {
    Bool(bool),
    Number(i128),
    /// The bits of a double that is not an integer.
    Fraction(u64),
    String(String),
}

impl Key {
    pub(crate) fn of(value: &Value, budget: &mut Budget) -> EvalResult<Option<Self>> {
        Ok(match value {
            Value::Bool(set) => Some(Self::Bool(*set)),
            Value::String(text) => budget.allocate(text.len()).map(|()| Some(Self::String(text.to_string())))?,
            Value::Double(double) if value.as_integer().is_none() => Some(Self::Fraction(double.to_bits())),
            number => number.as_integer().map(Self::Number),
        })
    }
}

#[derive(Clone)]
pub(crate) enum Map<'a> {
    Json(&'a coracle_json::Map, Option<&'a Shape>),
    Owned(Rc<BTreeMap<Key, (Value<'a>, Value<'a>)>>, u8),
}

impl<'a> Map<'a> {
    pub(crate) fn new(entries: Vec<(Value<'a>, Value<'a>)>, budget: &mut Budget) -> EvalResult<Self> {
        let depth = nesting(entries.iter().map(|(_, value)| value))?;
        budget.allocate(entries.len() * size_of::<(Key, Value, Value)>())?;
        let mut made = BTreeMap::new();
        for entry in entries {
            let Some(key) = Key::of(&entry.0, budget)? else {
                return fail(format_args!("unsupported key type: {}", entry.0.kind()));
            };
            made.insert(key, entry);
        }
        Ok(Self::Owned(made.into(), depth))
    }

    pub(crate) fn len(&self) -> usize {
        match self {
            Self::Json(entries, _) => entries.len(),
            Self::Owned(entries, _) => entries.len(),
        }
    }

    pub(crate) fn get(&self, key: &Value, budget: &mut Budget) -> EvalResult<Option<Value<'a>>> {
        let found = match (self, key) {
            (Self::Owned(entries, _), _) => {
                return Ok(Key::of(key, budget)?.and_then(|key| entries.get(&key)).map(|(_, value)| value.clone()));
            }
            // A null field of an object counts as absent, unlike a null entry of a map.
            (Self::Json(entries, Some(Shape { kind: ShapeKind::Object(fields), .. })), Value::String(name)) => {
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

    /// Returns the keys and values. An object yields its fields under their escaped names, including those that its
    /// schema does not declare.
    pub(crate) fn entries(&self, budget: &mut Budget) -> EvalResult<Vec<(Value<'a>, Value<'a>)>> {
        budget.step(self.len() * 4)?;
        match self {
            Self::Owned(entries, _) => Ok(entries.values().cloned().collect()),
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

    pub(super) fn equals(&self, other: &Self, budget: &mut Budget) -> EvalResult<bool> {
        if let (Self::Json(ours, Some(shape @ Shape { kind: ShapeKind::Object(_), .. })), Self::Json(theirs, _)) =
            (self, other)
        {
            for (name, json) in ours.iter() {
                // The objects have the same size. As in Kubernetes, a field that only the left one has is ignored, unless
                // the schema declares it and it is not null.
                let equal = match (shape.property(name), theirs.get(name)) {
                    (Some(field), Some(theirs)) => Value::read(json, Some(field), budget)?
                        .equals(&Value::read(theirs, Some(field), budget)?, budget)?,
                    (Some(_), None) => json.is_null(),
                    (None, Some(theirs)) => {
                        Value::read(json, None, budget)?.equals(&Value::read(theirs, None, budget)?, budget)?
                    }
                    (None, None) => true,
                };
                if !equal {
                    return Ok(false);
                }
            }
            return Ok(true);
        }
        for (key, ours) in self.entries(budget)? {
            if !other.get(&key, budget)?.map_or(Ok(false), |theirs| ours.equals(&theirs, budget))? {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Like `new`, but fails on a duplicate key.
    pub(crate) fn distinct(entries: Vec<(Value<'a>, Value<'a>)>, budget: &mut Budget) -> EvalResult<Self> {
        let count = entries.len();
        let made = Self::new(entries, budget)?;
        if made.len() == count { Ok(made) } else { fail("insert failed: a key already exists") }
    }
}
