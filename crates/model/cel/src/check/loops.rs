//! The types and estimated costs of macros.
//!
//! Kubernetes expands a macro to a loop over an accumulator, and prices each part of that expansion.

use super::{Checked, Checker, Entries, Known, Path, Size, mismatch};
use crate::library::{LIST_COST, MAP_COST};
use crate::syntax::{Fold, Loop, fault};
use crate::types::Type;

impl Checker<'_> {
    pub(super) fn repeat(&mut self, at: usize, each: &mut Loop) -> Checked {
        if each.fold.is_over_optional() {
            return self.map_optional(at, each);
        }
        let mut range = self.node(&mut each.range)?;
        let Some(variables) = variables(&range, each.variables.len()) else { return not_a_range(at, &range.of) };
        let first = variables[0].clone();
        let (mut body, body_cost) = self.body(each, variables)?;
        let list = |mut item: Known| {
            let entries = Entries::of_list(Size::up_to(item.measure(self.schema).max));
            Known { entries: Some(entries), ..Known::of(Type::generic("list", vec![item.of])) }
        };
        let (once, per_element, mut result) = match each.fold {
            Fold::All => (1, 3, body),
            Fold::Exists => (1, 4, body),
            Fold::ExistsOne => (2, 2, body),
            Fold::Filter => (LIST_COST + 1, LIST_COST + 3, list(first)),
            Fold::ToList => (LIST_COST + 1, LIST_COST + 2, list(body)),
            Fold::ToMap => (MAP_COST + 1, 3, Known::of(Type::generic("map", vec![first.of, body.of]))),
            Fold::ToEntries | Fold::OptMap | Fold::OptFlatMap => {
                let empty = Type::generic("map", vec![Type::Unbound, Type::Unbound]);
                if body.of.is("dyn") {
                    body.of = Type::Unbound;
                }
                let Some(of) = empty.join(&body.of) else { return mismatch(each.body.at, "map", &body.of) };
                (MAP_COST + 1, 2, Known::of(of))
            }
        };
        let count = range.measure(self.schema);
        if !result.of.is("bool") {
            result.size = Some(count);
        }
        self.charge(body_cost.saturating_add(per_element).saturating_mul(count.max).saturating_add(once));
        Ok(result)
    }

    /// The expansion names its target twice: once for `hasValue()` and once for `value()`.
    fn map_optional(&mut self, at: usize, each: &mut Loop) -> Checked {
        let (target, target_cost) = self.apart(|checker| checker.node(&mut each.range))?;
        let held = match target.of {
            Type::Dyn | Type::Unbound => Type::Unbound,
            of => of.held().cloned().map_or_else(|| not_a_range(at, &of), Ok)?,
        };
        let (body, body_cost) = self.body(each, vec![Known::of(held)])?;
        let wraps = each.fold == Fold::OptMap;
        let Some(of) = (if wraps { Some(body.of.clone().optional()) } else { body.of.join(&Type::Unbound.optional()) })
        else {
            return mismatch(each.body.at, "optional", &body.of);
        };
        self.charge(target_cost.saturating_mul(2).saturating_add(body_cost));
        self.charge(LIST_COST + 2 + u64::from(wraps));
        Ok(Known::of(of))
    }

    /// The body, and the cost of it and the filter for one element.
    fn body(&mut self, each: &mut Loop, variables: Vec<Known>) -> Checked<(Known, u64)> {
        let outer = self.locals.len();
        self.locals.extend(each.variables.iter().cloned().zip(variables));
        let checked = self.apart(|checker| {
            each.filter.iter_mut().try_for_each(|filter| checker.condition(filter))?;
            match each.fold {
                Fold::All | Fold::Exists | Fold::ExistsOne | Fold::Filter => {
                    checker.condition(&mut each.body).map(|()| Known::of(Type::BOOL))
                }
                _ => checker.node(&mut each.body),
            }
        });
        self.locals.truncate(outer);
        checked
    }
}

/// With two variables, the index or key and then the value. With one, a list's item or a map's key.
fn variables(range: &Known, count: usize) -> Option<Vec<Known>> {
    let (key_type, value_type) = range.of.entry()?;
    let is_list = range.entries.map_or(range.of.is("list"), |entries| entries.is_list);
    let variable = |of, step, bound_size| Known { path: range.path.append(step), bound_size, ..Known::of(of) };
    let key_size = range.entries.map(|entries| entries.key);
    let value_size = range.entries.map(|entries| entries.value);
    Some(match count {
        2 => vec![variable(key_type, Path::KEY, key_size), variable(value_type, Path::ELEMENT, value_size)],
        _ if is_list => vec![variable(value_type, Path::ELEMENT, value_size)],
        _ => vec![variable(key_type, Path::KEY, key_size)],
    })
}

fn not_a_range<T>(at: usize, of: &Type) -> Checked<T> {
    fault(at, format!("expression of type '{of}' cannot be the range of this macro"))
}
