//! What a call costs, in Kubernetes' units, as a function of the sizes of its arguments.

use crate::Budget;
use crate::budget::Outcome;
use crate::check::Known;
use crate::types::Type;
use crate::value::Value;

#[derive(Clone, Copy)]
pub(crate) enum Price {
    Unit,
    Fixed(u64),
    /// One unit, for a result that is the first argument, a part of it, or a wrapping of it.
    Keep,
    /// One unit, for a result of any size.
    Unbounded,
    /// Reads the text of this argument, and gives no more than that.
    Scan(usize),
    /// Reads as far as the shorter of two.
    Compare,
    Concatenate,
    Append,
    /// Looks for one text in another.
    Contains,
    /// Runs a regular expression.
    Match,
    /// Visits every item of this argument.
    Each(usize),
    /// Visits every item of a list, and reads those that are text.
    Traverse,
    /// Compares each item of the first argument with each of the second.
    Pairs,
    Split,
    Replace,
    Join,
}

impl Price {
    fn units(self, size: impl Fn(usize) -> Option<u64>) -> u64 {
        let (first, second) = (size(0).unwrap_or(0), size(1).unwrap_or(0));
        let scan = |bytes: u64| bytes.div_ceil(10);
        match self {
            Self::Unit | Self::Keep | Self::Unbounded | Self::Append => 1,
            Self::Fixed(units) => units,
            Self::Scan(index) => scan(size(index).unwrap_or(0)),
            Self::Compare => scan(first.min(second)),
            Self::Concatenate => scan(first.saturating_add(second)),
            Self::Contains => scan(first).saturating_mul(scan(second)),
            Self::Match => scan(first.saturating_add(1)).saturating_mul(second.div_ceil(4)),
            Self::Each(index) => size(index).unwrap_or(0),
            Self::Traverse => first,
            Self::Pairs => first.saturating_mul(second).saturating_add(1),
            Self::Split | Self::Replace => scan(first.saturating_mul(2)),
            Self::Join => scan(first),
        }
    }

    pub(crate) fn pay(self, values: &[Value], budget: &mut Budget) -> Outcome<()> {
        budget.spend(self.units(|index| values.get(index).map(|value| value.size() as u64)))?;
        if matches!(self, Self::Unit | Self::Unbounded | Self::Contains | Self::Match) {
            // These can read all of a text for next to nothing.
            budget
                .scan(values.iter().filter(|value| !matches!(value.kind(), "list" | "map")).map(Value::size).sum())?;
        }
        Ok(())
    }

    /// The most that the call costs, and what is known of its result.
    pub(crate) fn estimate(self, arguments: &[Known], of: Type) -> (u64, Known) {
        let size = |index: usize| arguments.get(index).map(|argument| argument.size);
        let (units, second) = (self.units(size), size(1).unwrap_or(0));
        let Some(first) = arguments.first() else { return (units, Known::of(of)) };
        let item = first.entry().map(|(_, item)| item).filter(|item| item.of.is("string") || item.of.is("bytes"));
        let item_size = item.map_or(0, |item| item.size);
        let (units, size) = match self {
            Self::Keep => return (units, Known { of, ..first.clone() }),
            Self::Append => (units, first.size.saturating_add(second)),
            Self::Unbounded if matches!(first.of, Type::Dyn) => (units, first.size),
            Self::Unbounded => (units, u64::MAX),
            Self::Concatenate => (units, first.size.saturating_add(second)),
            Self::Scan(_) | Self::Match | Self::Each(_) | Self::Pairs => (units, first.size),
            Self::Split => (units, if arguments.len() == 2 { first.size } else { 1 }),
            Self::Replace => {
                let grown = (first.size / second.max(1)).saturating_mul(size(2).unwrap_or(0));
                (units, grown.max(first.size))
            }
            Self::Traverse => (units.saturating_mul(1 + item_size.div_ceil(10)), 1),
            Self::Join => {
                let size = first.size.saturating_mul(item_size.saturating_add(second)).saturating_sub(second);
                (size.div_ceil(10), size)
            }
            Self::Unit | Self::Fixed(_) | Self::Compare | Self::Contains => (units, 1),
        };
        let scalar = ["bool", "int", "uint", "double"].iter().any(|name| of.is(name));
        (units, Known::sized(of, if scalar { 1 } else { size }))
    }
}
