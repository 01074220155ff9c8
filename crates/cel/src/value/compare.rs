//! Equality and order.

use std::cmp::Ordering;
use std::collections::BTreeMap;

use super::{List, Map, Value};
use crate::Budget;
use crate::budget::{Outcome, fail};
use crate::shape::Order;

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
            (Self::Timestamp(a), Self::Timestamp(b)) => a.cmp(b),
            (Self::Duration(a), Self::Duration(b)) => a.cmp(b),
            (Self::Quantity(a), Self::Quantity(b)) => a.cmp(b),
            (Self::Semver(a), Self::Semver(b)) => a.cmp_precedence(b),
            _ => match self.whole().zip(other.whole()) {
                Some((a, b)) => a.cmp(&b),
                None => self.double()?.partial_cmp(&other.double()?)?,
            },
        })
    }

    pub(crate) fn order(&self, other: &Self, budget: &mut Budget) -> Outcome<Ordering> {
        budget.scan(self.size().min(other.size()))?;
        let unordered = || fail(format_args!("no such overload: cannot order {} and {}", self.kind(), other.kind()));
        self.partial_order(other).map_or_else(unordered, Ok)
    }

    pub(crate) fn equals(&self, other: &Self, budget: &mut Budget) -> Outcome<bool> {
        budget.scan(self.size().min(other.size()))?;
        Ok(match (self, other) {
            (Self::Null, Self::Null) => true,
            (Self::Type(a), Self::Type(b)) => a == b,
            (Self::Ip(a), Self::Ip(b)) => a == b,
            (Self::Cidr(a), Self::Cidr(b)) => a == b,
            (Self::Url(a), Self::Url(b)) => a.text == b.text,
            (Self::Record(a, ours), Self::Record(b, theirs)) => {
                a == b && ours.values().map(|text| &**text).eq(theirs.values().map(|text| &**text))
            }
            (Self::List(a), Self::List(b)) | (Self::Optional(a), Self::Optional(b)) => {
                a.len() == b.len() && crate::deeper(|| a.equals(b, budget))?
            }
            (Self::Map(a), Self::Map(b)) => a.len() == b.len() && crate::deeper(|| a.equals(b, budget))?,
            _ => self.partial_order(other) == Some(Ordering::Equal),
        })
    }

    /// Where it first occurs among the items.
    pub(crate) fn position(&self, items: &[Self], budget: &mut Budget) -> Outcome<Option<usize>> {
        for (index, item) in items.iter().enumerate() {
            if self.equals(item, budget)? {
                return Ok(Some(index));
            }
        }
        Ok(None)
    }

    /// What identifies it as an item of a set or of a map list.
    fn identity(&self, order: &Order, budget: &mut Budget) -> Outcome<String> {
        let mut identity = self.to_json(budget)?;
        if let Order::Keys(keys) = order {
            identity = keys.iter().map(|key| identity[key].clone()).collect();
        }
        Ok(identity.to_string())
    }
}

impl<'a> List<'a> {
    /// The list on the left says whether order matters.
    fn equals(&self, other: &Self, budget: &mut Budget) -> Outcome<bool> {
        let (mut ours, mut theirs) = (self.items(budget)?, other.items(budget)?);
        if !matches!(self.order(), Order::Position) {
            for items in [&mut ours, &mut theirs] {
                let identified = items.drain(..).map(|item| Ok((item.identity(self.order(), budget)?, item)));
                let mut identified = identified.collect::<Outcome<Vec<_>>>()?;
                identified.sort_by(|(a, _), (b, _)| a.cmp(b));
                items.extend(identified.into_iter().map(|(_, item)| item));
            }
        }
        all_equal(ours.iter().zip(&theirs), budget)
    }

    /// Concatenation, which for a set is a union and for a map list a merge.
    pub(crate) fn plus(&self, other: &Self, budget: &mut Budget) -> Outcome<Value<'a>> {
        let mut items = self.items(budget)?;
        items.extend(other.items(budget)?);
        if matches!(self.order(), Order::Position) {
            return Value::list(items);
        }
        let (mut merged, mut places) = (Vec::new(), BTreeMap::new());
        for item in items {
            let place = *places.entry(item.identity(self.order(), budget)?).or_insert(merged.len());
            match merged.get_mut(place) {
                Some(earlier) => *earlier = item,
                None => merged.push(item),
            }
        }
        Value::list(merged)
    }
}

impl<'a> Map<'a> {
    fn equals(&self, other: &Self, budget: &mut Budget) -> Outcome<bool> {
        // Both kinds of map give their entries in the order of their keys.
        let (ours, theirs) = (self.entries(budget)?, other.entries(budget)?);
        all_equal(ours.iter().zip(&theirs).flat_map(|(a, b)| [(&a.0, &b.0), (&a.1, &b.1)]), budget)
    }

    /// Like `new`, but a key may not come twice.
    pub(crate) fn distinct(entries: Vec<(Value<'a>, Value<'a>)>, budget: &mut Budget) -> Outcome<Self> {
        let count = entries.len();
        let made = Self::new(entries, budget)?;
        if made.len() == count { Ok(made) } else { fail("insert failed: a key already exists") }
    }
}

fn all_equal<'v, 'a: 'v>(
    pairs: impl Iterator<Item = (&'v Value<'a>, &'v Value<'a>)>,
    budget: &mut Budget,
) -> Outcome<bool> {
    for (ours, theirs) in pairs {
        if !ours.equals(theirs, budget)? {
            return Ok(false);
        }
    }
    Ok(true)
}
