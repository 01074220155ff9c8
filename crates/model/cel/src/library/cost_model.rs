//! The cost of a call in Kubernetes' units: the estimate from the maximum sizes of its arguments, and the actual cost.
//!
//! The two do not always use the same formula. Both formulas are Kubernetes' own, and neither bounds the real work.

use crate::Budget;
use crate::budget::EvalResult;
use crate::type_info::{Size, TypeInfo};
use crate::types::Type;
use crate::value::Value;

/// The base cost of building a list. `MAP_COST` is that of a map, and `STRUCT_COST` that of a struct.
pub(crate) const LIST_COST: u64 = 10;
pub(crate) const MAP_COST: u64 = 30;
pub(crate) const STRUCT_COST: u64 = 40;

/// The library types whose comparison costs one unit.
const CONSTANT_COST_EQUALITY_TYPES: [&str; 9] =
    ["IP", "CIDR", "Quantity", "Semver", "Authorizer", "PathCheck", "GroupCheck", "ResourceCheck", "Decision"];

/// The formula by which a function's cost follows from its arguments.
#[derive(Clone, Copy)]
pub(crate) enum CostModel {
    Unit,
    Fixed(u64),
    /// The cost of `dyn(x)`, whose result has the sizes of `x`.
    Dyn,
    Equal,
    Compare,
    Concatenate,
    Append,
    InList,
    Contains,
    /// The cost of `startsWith` and `endsWith`.
    Affix,
    Matches,
    Format,
    Quote,
    ToBytes,
    FromBytes,
    /// The function compares each item of one list with each item of another, this many times.
    Pairs(u64),
    /// The function reads its text this many times.
    Parse(u64),
    /// The function reads its text, and its result is no longer than that text.
    Transform,
    /// The function visits every item of a list, and reads the items that are text.
    Traverse,
    Split,
    Replace,
    Join,
    Find,
    /// The cost of `containsIP`, and of `containsCIDR`, which also masks. Either may have to parse its argument.
    Network {
        masks: bool,
        parses: bool,
    },
    Validate,
    Selector,
    /// This model and the next five belong to the list extension, whose functions each build a list.
    Slice,
    Range,
    Reverse,
    Flatten,
    Distinct,
    /// The function compares the items of its last argument with one another.
    Sort,
}

/// Multiplies in floating point as Kubernetes does, because that decides how some multiples of ten round.
fn times(size: u64, factor: f64) -> u64 {
    (size as f64 * factor).ceil() as u64
}

fn scan(size: u64) -> u64 {
    times(size, 0.1)
}

fn search(text: u64, pattern: u64) -> u64 {
    scan(text.saturating_add(1)).saturating_mul(times(pattern, 0.25))
}

impl CostModel {
    /// Returns the cost for the models that depend only on the sizes of the first two arguments.
    fn of_sizes(self, first: u64, second: u64) -> u64 {
        match self {
            Self::Fixed(units) => units,
            Self::Equal | Self::Compare => scan(first.min(second)),
            Self::Concatenate => scan(first.saturating_add(second)),
            Self::InList => second,
            Self::Contains => scan(first).saturating_mul(scan(second)),
            Self::Matches | Self::Find => search(first, second),
            Self::Affix | Self::Format | Self::Quote | Self::ToBytes | Self::FromBytes | Self::Transform => scan(first),
            Self::Pairs(passes) => times(first.saturating_mul(second), passes as f64).saturating_add(1),
            Self::Parse(passes) => times(first, 0.1 * passes as f64),
            Self::Split | Self::Replace => times(first, 0.2),
            Self::Selector => scan(second).saturating_add(LIST_COST).saturating_add(times(times(second, 0.5), 50.0)),
            _ => 1,
        }
    }

    /// Returns the maximum cost of the call, and the size of its result if the model implies one. `item_size` is the
    /// schema's bound on the items of the first argument, and `literals` has those of the first three arguments that
    /// are integer literals.
    pub(crate) fn estimate(
        self,
        arguments: &[TypeInfo],
        item_size: Option<Size>,
        literals: [Option<i64>; 3],
    ) -> (u64, Option<Size>) {
        let size =
            |index: usize| arguments.get(index).map_or(Size::up_to(0), |item| item.size.unwrap_or(Size::UNKNOWN));
        let first = size(0);
        let second = size(1);
        let default_cost = self.of_sizes(first.max, second.max);
        let item_size = item_size.map_or(0, |size| size.max);
        let item_type = match arguments.first().map(|first| &first.ty) {
            Some(Type::Generic(_, parts)) => parts.first(),
            _ => None,
        };
        let literal = |index: usize| literals[index].map(|literal| literal.max(0).cast_unsigned());
        let list = |length: u64, factor: f64| (list_call_cost(times(length, factor)), Some(Size::up_to(length)));
        match self {
            Self::Slice => list(literal(2).unwrap_or(first.max).wrapping_sub(literal(1).unwrap_or(0)), 1.0),
            Self::Range => list(literal(0).unwrap_or(u64::MAX), 1.0),
            Self::Reverse => list(first.max, 1.0),
            Self::Flatten if arguments.len() == 1 => list(first.max, 1.0),
            Self::Flatten => list(first.max, literal(1).unwrap_or(u64::MAX) as f64),
            Self::Distinct => list(first.max.saturating_mul(first.max), 2.0),
            Self::Sort => {
                let length = size(arguments.len().saturating_sub(1)).max;
                let key = arguments.last().and_then(|keys| keys.ty.entry()).map_or("dyn", |(_, key)| key.name());
                list(length.saturating_mul(length), comparison_factor(key))
            }
            Self::Dyn => (default_cost, arguments.first().and_then(|only| only.size)),
            Self::Equal => (estimate_equality(arguments).unwrap_or(default_cost), None),
            Self::Concatenate | Self::Append => (default_cost, Some(first.plus(second))),
            Self::Affix => (scan(second.max), None),
            // These three sizes wrap around in Kubernetes too.
            Self::Quote => {
                (default_cost, Some(Size { min: first.min + 2, max: first.max.wrapping_mul(2).wrapping_add(2) }))
            }
            Self::ToBytes => (default_cost, Some(Size { max: first.max.wrapping_mul(4), ..first })),
            Self::Split => (default_cost, Some(Size::up_to(literals[2].map_or(first.max, i64::cast_unsigned)))),
            Self::FromBytes => (default_cost, Some(Size { min: first.min / 4, ..first })),
            Self::Transform => (default_cost, Some(first)),
            Self::Find => (default_cost, Some(Size::up_to(first.max))),
            Self::Replace => (default_cost, Some(replaced_size(first, second, size(2)))),
            Self::Traverse => match item_type {
                Some(item) if item.is("string") || item.is("bytes") => {
                    (first.max.saturating_mul(1 + scan(item_size)), None)
                }
                Some(_) => (first.max, None),
                None => (scan(first.max), None),
            },
            Self::Join => {
                let items = item_type.map_or(0, |_| first.max.saturating_mul(item_size));
                let joined = items.saturating_add(second.max.saturating_mul(first.max.saturating_sub(1)));
                (scan(joined), Some(Size::up_to(joined)))
            }
            Self::Network { masks, parses } => (network_cost(16, masks, second.max, parses), None),
            Self::Validate => (times(scan(second.max), 32.0), None),
            _ => (default_cost, None),
        }
    }

    /// Returns the actual cost of a call. `is_resolved` says that the checker found exactly one overload. Otherwise
    /// cel-go charges one unit for its own functions, while Kubernetes' libraries go by the function's name and charge
    /// in full.
    pub(crate) fn actual(
        self,
        values: &[Value],
        result: &Value,
        is_resolved: bool,
        budget: &mut Budget,
    ) -> EvalResult<u64> {
        let first = values.first().unwrap_or(&Value::Null);
        let second = values.get(1).unwrap_or(&Value::Null);
        Ok(match self {
            Self::Unit | Self::Dyn | Self::Append => 1,
            Self::Compare | Self::Concatenate | Self::InList | Self::ToBytes | Self::FromBytes if !is_resolved => 1,
            Self::Sort if !is_resolved => 1,
            Self::Slice | Self::Range | Self::Reverse => list_call_cost(result.cost_size(budget)?),
            Self::Flatten => list_call_cost((first.len() as f64 * second.double().unwrap_or(1.0)) as u64),
            Self::Distinct | Self::Sort => {
                let Some(Value::List(keys)) = values.last() else { return Ok(1) };
                let factor = comparison_factor(keys.first(budget)?.map_or("dyn", |key| key.kind()));
                list_call_cost(((keys.len() as f64).powi(2) * factor) as u64)
            }
            Self::Equal if CONSTANT_COST_EQUALITY_TYPES.contains(&first.kind()) => 1,
            Self::Traverse => traversal_cost(first, budget)?,
            Self::Join => times(result.cost_size(budget)?, 0.2),
            Self::Network { masks, parses } => {
                network_cost(first.cost_size(budget)?, masks, second.cost_size(budget)?, parses && is_resolved)
            }
            Self::Validate => search(second.cost_size(budget)?, super::kubernetes::pattern_size(first)),
            _ => self.of_sizes(first.cost_size(budget)?, second.cost_size(budget)?),
        })
    }
}

/// Returns the cost of a call that builds a list, given the cost of its items.
fn list_call_cost(items: u64) -> u64 {
    items.saturating_add(LIST_COST + 1)
}

/// Returns the cost of comparing two items of this type, for the list extension.
fn comparison_factor(item_type: &str) -> f64 {
    if matches!(item_type, "string" | "bytes") { 2.1 } else { 2.0 }
}

fn estimate_equality(arguments: &[TypeInfo]) -> Option<u64> {
    let [left, right] = arguments else { return None };
    match left.ty.name() {
        name if name != right.ty.name() => None,
        "Format" => Some(scan(64)),
        "URL" => Some(scan(right.size.map_or(1, |size| size.max))),
        name => CONSTANT_COST_EQUALITY_TYPES.contains(&name).then_some(1),
    }
}

fn replaced_size(text: Size, old: Size, new: Size) -> Size {
    Size::up_to(match old.min {
        0 => text.max.saturating_add(1).saturating_mul(new.max).saturating_add(text.max),
        shortest if new.max <= shortest => text.max,
        shortest => ((text.max as f64 / shortest as f64).ceil() as u64).saturating_mul(new.max),
    })
}

fn network_cost(bytes: u64, masks: bool, text: u64, parses: bool) -> u64 {
    let masking = if masks { scan(bytes) + 1 } else { 0 };
    (scan(2 * bytes) + masking).saturating_add(if parses { scan(text) } else { 0 })
}

fn traversal_cost(value: &Value, budget: &mut Budget) -> EvalResult<u64> {
    let parts = match value {
        Value::String(_) | Value::Bytes(_) => return Ok((value.len() as f64 * 0.1) as u64),
        Value::List(list) => list.items(budget)?,
        Value::Map(map) => map.entries(budget)?.into_iter().flat_map(<[Value; 2]>::from).collect(),
        _ => return Ok(1),
    };
    parts.iter().map(|part| traversal_cost(part, budget)).sum()
}
