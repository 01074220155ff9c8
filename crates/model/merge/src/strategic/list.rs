//! Merges a list in a strategic merge patch, and orders the result as Kubernetes does.

use std::collections::{HashMap, HashSet};
use std::mem::{discriminant, take};

use coracle_api::Result;
use coracle_json::Value;
use coracle_schema::{PatchRules, Schema};

use super::{DIRECTIVE, SET_ORDER, malformed_patch, merge_object, strip_directives, unknown_directive};
use crate::json_patch::rejected;

/// The index at which each key first occurs in a list.
type Ranks = HashMap<Value, usize>;

pub(super) struct ListPatch<'a> {
    items: &'a Schema,
    rules: PatchRules,
}

impl<'a> ListPatch<'a> {
    pub(super) fn new(schema: &'a Schema, rules: PatchRules) -> Self {
        Self { items: if let Schema::List(list) = schema { &list.items } else { &Schema::Any(None) }, rules }
    }

    pub(super) fn merge(&self, current: &mut Vec<Value>, change: Vec<Value>) -> Result<()> {
        if self.rules.merge {
            return self.merge_and_rank(current, change).map(drop);
        }
        *current = change;
        Ok(())
    }

    /// Merges under a `$setElementOrder` directive. Returns `None` if neither the object nor the patch has the list.
    pub(super) fn merge_in_order(
        &self,
        current: Option<Vec<Value>>,
        change: Option<Vec<Value>>,
        order: &[Value],
    ) -> Result<Option<Vec<Value>>> {
        self.check_order(change.as_deref().unwrap_or_default(), order)?;
        let (merged, before) = match (current, change) {
            (None, None) => return Ok(None),
            (None, Some(mut change)) => {
                change.retain_mut(strip_directives);
                (change, Ranks::new())
            }
            (Some(current), None) => {
                let before = self.ranks(&current)?;
                (current, before)
            }
            (Some(mut current), Some(change)) => {
                let before = self.merge_and_rank(&mut current, change)?;
                (current, before)
            }
        };
        self.arrange(merged, &self.ranks(order)?, &before).map(Some)
    }

    /// Merges `change` into `current`, and returns the ranks that count as the original order for `$setElementOrder`.
    fn merge_and_rank(&self, current: &mut Vec<Value>, mut change: Vec<Value>) -> Result<Ranks> {
        if !self.rules.merge {
            return self.ranks(&std::mem::replace(current, change));
        }
        check_uniform(current, &change)?;
        let old_length = current.len();
        if self.apply_directives(current, &mut change)? {
            let before = self.ranks(current)?;
            let given = self.ranks(&change)?;
            *current = self.arrange(change, &given, &given)?;
            return Ok(before);
        }
        let before = self.ranks(current)?;
        let wanted = self.ranks(&change)?;
        let mut positions = before.clone();
        for item in change {
            let position = *positions.entry(self.key(&item)?.clone()).or_insert(current.len());
            match (current.get_mut(position), item) {
                (None, item) => current.push(item),
                (Some(Value::Object(found)), Value::Object(item)) => merge_object(self.items, found, item)?,
                _ => {}
            }
        }
        if self.rules.merge_key.is_none() {
            let mut seen = HashSet::new();
            current.retain(|item| seen.insert(item.clone()));
        }
        *current = self.arrange(take(current), &wanted, &before)?;
        // In Kubernetes, as many new items as there were deletions count as having been at the end of the original
        // list.
        positions.retain(|_, position| *position < old_length);
        Ok(positions)
    }

    /// Applies and removes the items that have `$patch`. Returns whether the remaining items replace the list.
    fn apply_directives(&self, current: &mut Vec<Value>, change: &mut Vec<Value>) -> Result<bool> {
        let mut deleted = HashSet::new();
        let mut replaces = false;
        for item in change.extract_if(.., |item| item.get(DIRECTIVE).is_some()) {
            match item[DIRECTIVE].as_str() {
                Some("delete") => drop(deleted.insert(self.key(&item)?.clone())),
                Some("replace") => replaces = true,
                _ => return Err(unknown_directive(&item[DIRECTIVE])),
            }
        }
        current.retain(|item| !self.key(item).is_ok_and(|key| deleted.contains(key)));
        Ok(replaces)
    }

    /// Sorts the items that `wanted` names into its order. Every other item goes ahead of the first of those that it
    /// preceded in `before`.
    fn arrange(&self, items: Vec<Value>, wanted: &Ranks, before: &Ranks) -> Result<Vec<Value>> {
        let mut arranged = Vec::with_capacity(items.len());
        let mut named = Vec::new();
        let mut others = Vec::new();
        for item in items {
            let key = self.key(&item)?;
            match (wanted.get(key), before.get(key)) {
                (Some(rank), old_rank) => named.push((rank, old_rank, item)),
                (None, old_rank) => others.push((old_rank, item)),
            }
        }
        named.sort_by_key(|(rank, ..)| *rank);
        others.sort_by_key(|(old_rank, _)| *old_rank);
        let mut others = others.into_iter().peekable();
        for (_, old_rank, item) in named {
            while let Some((_, other)) = others.next_if(|(other, _)| other.is_some() && *other < old_rank) {
                arranged.push(other);
            }
            arranged.push(item);
        }
        arranged.extend(others.map(|(_, other)| other));
        Ok(arranged)
    }

    fn check_order(&self, change: &[Value], order: &[Value]) -> Result<()> {
        let mut rest = order.iter();
        for item in change.iter().filter(|item| !order.is_empty() && item.get(DIRECTIVE).is_none()) {
            let key = self.key(item)?;
            if !rest.any(|each| self.key(each).is_ok_and(|each| each == key)) {
                return Err(malformed_patch(format_args!("the patch has {key} where its {SET_ORDER} list does not")));
            }
        }
        Ok(())
    }

    fn ranks(&self, items: &[Value]) -> Result<Ranks> {
        items.iter().enumerate().rev().map(|(rank, item)| Ok((self.key(item)?.clone(), rank))).collect()
    }

    fn key<'v>(&self, item: &'v Value) -> Result<&'v Value> {
        let Some(name) = self.rules.merge_key else { return Ok(item) };
        item.get(name)
            .ok_or_else(|| malformed_patch(format_args!("{item} does not contain declared merge key: {name}")))
    }
}

fn check_uniform(current: &[Value], change: &[Value]) -> Result<()> {
    let mut items = current.iter().chain(change);
    match items.next() {
        Some(Value::Array(_)) => Err(rejected("lists of lists cannot be merged")),
        Some(first) if items.any(|item| discriminant(item) != discriminant(first)) => {
            Err(malformed_patch("the items of a merged list must all have one type"))
        }
        _ => Ok(()),
    }
}
