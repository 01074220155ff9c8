//! Evaluates macros.

use super::{Evaluator, Verdict};
use crate::budget::{Outcome, fail};
use crate::syntax::{Fold, Loop};
use crate::value::{Map, Value};

impl<'a> Evaluator<'a, '_> {
    pub(super) fn repeat(&mut self, each: &'a Loop) -> Outcome<Value<'a>> {
        let range = self.node(&each.range)?;
        let over_optional = matches!(each.fold, Fold::OptMap | Fold::OptFlatMap);
        let (count, entries) = match (&range, over_optional) {
            (Value::List(list), false) | (Value::Optional(list), true) => (list.len(), Vec::new()),
            (Value::Map(map), false) => (map.len(), map.entries(self.budget)?),
            _ => return fail(format_args!("no such overload: {} cannot be the range of this macro", range.kind())),
        };
        let mut verdict = Verdict { deciding: each.fold == Fold::Exists, failure: None };
        let (mut entries, mut results) = (entries.into_iter(), Vec::new());
        for index in 0..count {
            self.budget.spend(2)?;
            let (key, value) = match &range {
                Value::List(list) | Value::Optional(list) => {
                    (index.into(), list.get(index, self.budget)?.unwrap_or(Value::Null))
                }
                _ => entries.next().unwrap_or((Value::Null, Value::Null)),
            };
            let element = if matches!(range, Value::Map(_)) { &key } else { &value }.clone();
            let outer = self.locals.len();
            let bound = if each.variables.len() == 2 { [key.clone(), value] } else { [element.clone(), value] };
            self.locals.extend(each.variables.iter().map(String::as_str).zip(bound));
            let result = self.round(each);
            self.locals.truncate(outer);
            match (each.fold, result.transpose()) {
                (_, None) => {}
                (Fold::All | Fold::Exists, Some(result)) => {
                    if verdict.is_decided_by(result)? {
                        return Ok(verdict.deciding.into());
                    }
                }
                (Fold::Filter | Fold::ExistsOne, Some(result)) => {
                    results.extend(result?.truth()?.then_some((key, element)));
                }
                (_, Some(result)) => results.push((key, result?)),
            }
        }
        self.gather(each.fold, results, verdict)
    }

    /// The body's value, unless the filter leaves this element out.
    fn round(&mut self, each: &'a Loop) -> Outcome<Option<Value<'a>>> {
        match &each.filter {
            Some(filter) if !self.node(filter)?.truth()? => Ok(None),
            _ => self.node(&each.body).map(Some),
        }
    }

    fn gather(&mut self, fold: Fold, mut results: Vec<(Value<'a>, Value<'a>)>, verdict: Verdict) -> Outcome<Value<'a>> {
        match fold {
            Fold::All | Fold::Exists => verdict.undecided(),
            Fold::ExistsOne => Ok((results.len() == 1).into()),
            Fold::Filter | Fold::ToList => Value::list(results.into_iter().map(|(_, value)| value).collect()),
            Fold::ToMap => Map::new(results, self.budget).map(Value::Map),
            Fold::ToEntries => {
                let mut entries = Vec::new();
                for (_, result) in results {
                    let Value::Map(map) = result else { return fail("no such overload: expected a map") };
                    entries.extend(map.entries(self.budget)?);
                }
                Map::distinct(entries, self.budget).map(Value::Map)
            }
            Fold::OptMap => Value::optional(results.pop().map(|(_, value)| value)),
            Fold::OptFlatMap => results.pop().map_or_else(|| Value::optional(None), |(_, value)| Ok(value)),
        }
    }
}
