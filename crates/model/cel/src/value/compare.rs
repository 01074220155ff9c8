//! Equality and order.

use std::cmp::Ordering;
use std::collections::{BTreeMap, BTreeSet};

use coracle_json::Value as Json;

use super::{List, Map, Value};
use crate::Budget;
use crate::budget::{Outcome, fail};
use crate::shape::{Form, Order, Shape};

impl<'a> Value<'a> {
    /// A number of any type that has no fraction.
    pub(crate) fn whole(&self) -> Option<i128> {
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
            _ => self.whole().map(|whole| whole as f64),
        }
    }

    fn partial_order(&self, other: &Self) -> Option<Ordering> {
        Some(match (self, other) {
            (Self::Bool(a), Self::Bool(b)) => a.cmp(b),
            (Self::String(a), Self::String(b)) => (**a).cmp(b),
            (Self::Bytes(a), Self::Bytes(b)) => a.cmp(b),
            (Self::Timestamp(a), Self::Timestamp(b)) => a.unix_nanos().cmp(&b.unix_nanos()),
            (Self::Duration(a), Self::Duration(b)) => a.cmp(b),
            (Self::Quantity(a), Self::Quantity(b)) => a.compare(b),
            (Self::Semver(a), Self::Semver(b)) => a.cmp_precedence(b),
            (Self::Double(_), _) | (_, Self::Double(_)) => self.double()?.partial_cmp(&other.double()?)?,
            _ => self.whole()?.cmp(&other.whole()?),
        })
    }

    pub(crate) fn order(&self, other: &Self, budget: &mut Budget) -> Outcome<Ordering> {
        budget.scan(self.text_bytes().min(other.text_bytes()))?;
        let unordered = || fail(format_args!("no such overload: cannot order {} and {}", self.kind(), other.kind()));
        self.partial_order(other).map_or_else(unordered, Ok)
    }

    /// It fails for a few pairs that Kubernetes cannot compare. `!=` is true of those.
    pub(crate) fn equals(&self, other: &Self, budget: &mut Budget) -> Outcome<bool> {
        budget.scan(self.text_bytes().min(other.text_bytes()))?;
        Ok(match (self, other) {
            (Self::Null, _) | (_, Self::Null) => self.kind() == other.kind(),
            (Self::Type(a), Self::Type(b)) => a == b,
            (Self::Ip(a), Self::Ip(b)) => a == b,
            (Self::Cidr(a), Self::Cidr(b)) => a == b,
            (Self::Url(a), Self::Url(b)) => a == b,
            (Self::Quantity(_), Self::Quantity(right)) if right.is_sum => {
                return fail("no such overload: the result of add or sub can stand only on the left of ==");
            }
            (Self::Record(a, ours), Self::Record(b, theirs)) => {
                a == b && ours.values().map(|text| &**text).eq(theirs.values().map(|text| &**text))
            }
            (Self::List(a), Self::List(b)) | (Self::Optional(a), Self::Optional(b)) => {
                a.len() == b.len() && crate::deeper(|| a.equals(b, budget))?
            }
            (Self::Map(a), Self::Map(b)) => a.len() == b.len() && crate::deeper(|| a.equals(b, budget))?,
            (
                Self::List(List::Json(_, Some(_))) | Self::Map(Map::Json(_, Some(_))) | Self::Ip(_) | Self::Cidr(_),
                _,
            ) => {
                return fail(format_args!("no such overload: cannot compare {} and {}", self.kind(), other.kind()));
            }
            _ => self.partial_order(other) == Some(Ordering::Equal),
        })
    }

    /// Like [`Value::equals`], but a pair that cannot be compared is unequal.
    pub(crate) fn is_equal(&self, other: &Self, budget: &mut Budget) -> Outcome<bool> {
        match self.equals(other, budget) {
            Err(crate::EvalError::Failed(_)) => Ok(false),
            other => other,
        }
    }

    /// What identifies it as an item of a set or of a map list.
    fn identity(&self, order: &Order, budget: &mut Budget) -> Outcome<String> {
        let identity = match (order, self) {
            (Order::Keys(keys), Self::Map(Map::Json(fields, _))) => {
                keys.iter().map(|key| fields.get(key).cloned().unwrap_or_default()).collect()
            }
            (Order::Keys(_), _) => Json::Null,
            (_, Self::List(_) | Self::Map(_) | Self::Bytes(_)) => {
                return fail(format_args!("internal error: a set of {} cannot be compared or added to", self.kind()));
            }
            _ => self.to_json(budget)?,
        };
        let identity = identity.to_string();
        budget.step(8 + identity.len() / 8).map(|()| identity)
    }
}

impl<'a> List<'a> {
    /// Where the value first occurs among these indexes.
    pub(crate) fn position(
        &self,
        value: &Value<'a>,
        indexes: impl Iterator<Item = usize>,
        budget: &mut Budget,
    ) -> Outcome<Option<usize>> {
        for index in indexes {
            if self.get(index, budget)?.unwrap_or(Value::Null).is_equal(value, budget)? {
                return Ok(Some(index));
            }
        }
        Ok(None)
    }

    pub(crate) fn contains(&self, value: &Value<'a>, budget: &mut Budget) -> Outcome<bool> {
        Ok(self.position(value, 0..self.len(), budget)?.is_some())
    }

    /// The list on the left says whether order matters.
    fn equals(&self, other: &Self, budget: &mut Budget) -> Outcome<bool> {
        let order = self.order();
        let mut by_identity = BTreeMap::new();
        if !matches!(order, Order::Position) {
            for item in self.items(budget)? {
                by_identity.insert(item.identity(order, budget)?, item);
            }
        }
        for index in 0..other.len() {
            let theirs = other.get(index, budget)?.unwrap_or(Value::Null);
            let ours = match (order, &theirs) {
                (Order::Position, _) => self.get(index, budget)?,
                // Kubernetes looks for the parsed time or duration among the set's texts, and never finds it.
                (Order::Value, Value::Timestamp(_) | Value::Duration(_)) => None,
                _ => by_identity.get(&theirs.identity(order, budget)?).cloned(),
            };
            if !ours.map_or(Ok(false), |ours| ours.equals(&theirs, budget))? {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Concatenation, which for a set is a union and for a map list a merge.
    pub(crate) fn plus(&self, other: &Self, budget: &mut Budget) -> Outcome<Self> {
        let order = self.order();
        let mut items = self.items(budget)?;
        match order {
            Order::Position if items.is_empty() && !matches!(self, Self::Json(_, Some(_))) => return Ok(other.clone()),
            Order::Position => items.extend(other.items(budget)?),
            Order::Value => {
                let mut seen =
                    items.iter().map(|item| item.identity(order, budget)).collect::<Outcome<BTreeSet<_>>>()?;
                for item in other.items(budget)? {
                    items.extend(seen.insert(item.identity(order, budget)?).then_some(item));
                }
            }
            Order::Keys(_) => {
                let places = items.iter().enumerate().map(|(place, item)| Ok((item.identity(order, budget)?, place)));
                let places = places.collect::<Outcome<BTreeMap<_, _>>>()?;
                for item in other.items(budget)? {
                    match places.get(&item.identity(order, budget)?) {
                        Some(place) => items[*place] = item,
                        None => items.push(item),
                    }
                }
            }
        }
        Self::ordered(items, order)
    }
}

impl<'a> Map<'a> {
    fn equals(&self, other: &Self, budget: &mut Budget) -> Outcome<bool> {
        if let (Self::Json(ours, Some(shape @ Shape { form: Form::Object(_), .. })), Self::Json(theirs, _)) =
            (self, other)
        {
            for (name, json) in ours.iter() {
                // A field that only one of two objects of the same size has is passed over, unless the schema names it
                // and it is not null.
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

    /// Like `new`, but a key may not come twice.
    pub(crate) fn distinct(entries: Vec<(Value<'a>, Value<'a>)>, budget: &mut Budget) -> Outcome<Self> {
        let count = entries.len();
        let made = Self::new(entries, budget)?;
        if made.len() == count { Ok(made) } else { fail("insert failed: a key already exists") }
    }
}
