//! Evaluates macros, at the cost of the loops over an accumulator that Kubernetes expands them to.

use super::{Evaluator, Local, Verdict};
use crate::budget::{Outcome, fail};
use crate::library::LIST_COST;
use crate::syntax::{Fold, Loop};
use crate::value::{Map, Value};

impl<'a> Evaluator<'a, '_> {
    pub(super) fn repeat(&mut self, each: &'a Loop) -> Outcome<Value<'a>> {
        let range = self.node(&each.range)?;
        let mut entries = match &range {
            Value::List(_) => Vec::new().into_iter(),
            Value::Map(map) => map.entries(self.budget)?.into_iter(),
            _ => return not_a_range(&range),
        };
        let condition_cost = match each.fold {
            Fold::All => 2,
            Fold::Exists => 3,
            _ => 0,
        };
        self.budget.spend(if each.fold == Fold::ExistsOne { 2 } else { 1 })?;
        let mut verdict = Verdict { deciding: each.fold == Fold::Exists, failure: None };
        let mut results = Vec::new();
        for index in 0..range.len() {
            let (key, value) = match &range {
                Value::List(list) => (index.into(), list.get(index, self.budget)?.unwrap_or(Value::Null)),
                _ => entries.next().unwrap_or((Value::Null, Value::Null)),
            };
            let element = if matches!(range, Value::Map(_)) { &key } else { &value }.clone();
            let bound = if each.variables.len() == 2 { [key.clone(), value] } else { [element.clone(), value] };
            let Some(result) = self.round(each, bound, 0).transpose() else { continue };
            match each.fold {
                Fold::All | Fold::Exists => {
                    self.budget.spend(condition_cost + 1)?;
                    if verdict.is_decided_by(result)? {
                        // The loop ends when its condition is tested for the next element.
                        self.budget.spend(if index + 1 < range.len() { condition_cost } else { 0 })?;
                        return Ok(verdict.deciding.into());
                    }
                }
                Fold::Filter | Fold::ExistsOne => {
                    if result?.truth()? {
                        self.budget.spend(if each.fold == Fold::Filter { LIST_COST + 3 } else { 2 })?;
                        results.push((key, element));
                    }
                }
                fold => {
                    let list_cost = if fold == Fold::ToList && !each.body.is_constant { LIST_COST } else { 0 };
                    self.budget.spend(list_cost + if fold == Fold::ToMap { 3 } else { 2 })?;
                    results.push((key, result?));
                }
            }
        }
        self.gather(each.fold, results, verdict)
    }

    pub(super) fn map_optional(&mut self, each: &'a Loop) -> Outcome<Value<'a>> {
        let before = self.budget.cost;
        let target = self.node(&each.range);
        self.budget.spend(1)?;
        let held = match target? {
            Value::Optional(held) => held.first(self.budget)?,
            other => return not_a_range(&other),
        };
        let Some(held) = held else { return self.budget.spend(1).and_then(|()| Value::optional(None)) };
        // The expansion evaluates the target again, to call `value()` on it.
        let result = self.round(each, [held, Value::Null], self.budget.cost - before);
        let wraps = each.fold == Fold::OptMap;
        self.budget.spend(wraps.into())?;
        let result = result?;
        if wraps { Value::optional(result) } else { Ok(result.unwrap_or(Value::Null)) }
    }

    /// The body's value for one element, unless the filter leaves the element out.
    fn round(&mut self, each: &'a Loop, bound: [Value<'a>; 2], deferred_cost: u64) -> Outcome<Option<Value<'a>>> {
        let outer = self.locals.len();
        self.locals.extend(each.variables.iter().zip(bound).map(|(name, value)| Local { name, value, deferred_cost }));
        let passes = each.filter.as_ref().map_or(Ok(true), |filter| self.node(filter)?.truth());
        let result = passes.and_then(|passes| passes.then(|| self.node(&each.body)).transpose());
        self.locals.truncate(outer);
        result
    }

    fn gather(&mut self, fold: Fold, results: Vec<(Value<'a>, Value<'a>)>, verdict: Verdict) -> Outcome<Value<'a>> {
        match fold {
            Fold::All | Fold::Exists => verdict.undecided(),
            Fold::ExistsOne => Ok((results.len() == 1).into()),
            Fold::ToMap => Map::new(results, self.budget).map(Value::Map),
            Fold::ToEntries => {
                let mut entries = Vec::new();
                for (_, result) in results {
                    let Value::Map(map) = result else { return fail("no such overload: expected a map") };
                    self.budget.allocate(map.len() * 2 * size_of::<Value>())?;
                    entries.extend(map.entries(self.budget)?);
                }
                Map::distinct(entries, self.budget).map(Value::Map)
            }
            _ => Value::list(results.into_iter().map(|(_, value)| value).collect()),
        }
    }
}

fn not_a_range<T>(range: &Value) -> Outcome<T> {
    fail(format_args!("no such overload: {} cannot be the range of this macro", range.kind()))
}
