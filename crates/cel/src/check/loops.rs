//! The types and costs of macros.

use super::{Checked, Checker, Known, LIST_COST, MAP_COST, mismatch};
use crate::syntax::{Fold, Loop, fault};
use crate::types::Type;

impl Checker<'_> {
    pub(super) fn repeat(&mut self, at: usize, each: &Loop) -> Checked {
        let range = self.node(&each.range)?;
        let over_optional = matches!(each.fold, Fold::OptMap | Fold::OptFlatMap);
        let entry = if over_optional && !matches!(range.of, Type::Dyn) {
            range.held().map(|held| (held.clone(), held))
        } else {
            range.entry()
        };
        let Some((key, value)) = entry else {
            return fault(at, format!("expression of type '{}' cannot be the range of this macro", range.of));
        };
        let element = if range.of.is("map") { key.clone() } else { value.clone() };
        let bound = if each.variables.len() == 2 { vec![key.clone(), value] } else { vec![element.clone()] };

        let outer = self.locals.len();
        self.locals.extend(each.variables.iter().cloned().zip(bound));
        let (body, body_cost) = self.apart(|checker| {
            each.filter.iter().try_for_each(|filter| checker.condition(filter))?;
            match each.fold {
                Fold::All | Fold::Exists | Fold::ExistsOne | Fold::Filter => {
                    checker.condition(&each.body).map(|()| Known::of(Type::BOOL))
                }
                _ => checker.node(&each.body),
            }
        })?;
        self.locals.truncate(outer);

        // Kubernetes expands a macro to a loop over an accumulator, and prices that too.
        let (once, per_element, result) = match each.fold {
            Fold::All => (1, 3, body),
            Fold::Exists => (1, 4, body),
            Fold::ExistsOne => (2, 2, body),
            Fold::Filter => (LIST_COST + 1, LIST_COST + 3, element.collected(None, range.size)),
            Fold::ToList => (LIST_COST + 1, LIST_COST + 2, body.collected(None, range.size)),
            Fold::ToMap => (MAP_COST + 1, 3, body.collected(Some(key.of), range.size)),
            Fold::ToEntries if body.of.is("map") || matches!(body.of, Type::Dyn) => {
                (MAP_COST + 1, 2, Known { size: range.size, ..body })
            }
            Fold::ToEntries => return mismatch(each.body.at, "map", &body.of),
            Fold::OptMap => (3, 0, body.optional()),
            Fold::OptFlatMap if body.of.is("optional") || matches!(body.of, Type::Dyn) => (2, 0, body),
            Fold::OptFlatMap => return mismatch(each.body.at, "optional", &body.of),
        };
        let rounds = if over_optional { 1 } else { range.size };
        self.charge(body_cost.saturating_add(per_element).saturating_mul(rounds).saturating_add(once));
        Ok(result)
    }
}
