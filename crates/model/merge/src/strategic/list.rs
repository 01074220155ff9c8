//! How a strategic merge patch merges a list, and the order that it leaves.

use std::collections::{HashMap, HashSet};
use std::mem::{discriminant, take};

use coracle_api::Result;
use coracle_json::Value;
use coracle_schema::{PatchRules, Schema};

use super::{DIRECTIVE, SET_ORDER, keep_literal, merge_object, unknown_directive, unusable};
use crate::json_patch::rejected;

/// Where each key first stands in a list.
type Ranks = HashMap<Value, usize>;

pub(super) struct ListPatch<'a> {
    items: &'a Schema,
    rules: PatchRules,
}

impl<'a> ListPatch<'a> {
    pub(super) fn new(schema: &'a Schema, rules: PatchRules) -> Self {
        Self { items: if let Schema::List(list) = schema { &list.items } else { &Schema::Any(None) }, rules }
    }

    pub(super) fn merge(&self, held: &mut Vec<Value>, change: Vec<Value>) -> Result<()> {
        if self.rules.merge {
            return self.merge_and_rank(held, change).map(drop);
        }
        *held = change;
        Ok(())
    }

    /// A merge under `$setElementOrder`. There is no result if there is neither a list nor a change.
    pub(super) fn merge_in_order(
        &self,
        held: Option<Vec<Value>>,
        change: Option<Vec<Value>>,
        order: &[Value],
    ) -> Result<Option<Vec<Value>>> {
        self.check_order(change.as_deref().unwrap_or_default(), order)?;
        let (merged, before) = match (held, change) {
            (None, None) => return Ok(None),
            (None, Some(mut change)) => {
                change.retain_mut(keep_literal);
                (change, Ranks::new())
            }
            (Some(held), None) => {
                let before = self.ranks(&held)?;
                (held, before)
            }
            (Some(mut held), Some(change)) => {
                let before = self.merge_and_rank(&mut held, change)?;
                (held, before)
            }
        };
        self.arrange(merged, &self.ranks(order)?, &before).map(Some)
    }

    /// Returns the order that the list counts as having had.
    fn merge_and_rank(&self, held: &mut Vec<Value>, mut change: Vec<Value>) -> Result<Ranks> {
        if !self.rules.merge {
            return self.ranks(&std::mem::replace(held, change));
        }
        check_uniform(held, &change)?;
        let old_length = held.len();
        if self.obey_directives(held, &mut change)? {
            let before = self.ranks(held)?;
            let given = self.ranks(&change)?;
            *held = self.arrange(change, &given, &given)?;
            return Ok(before);
        }
        let (before, wanted) = (self.ranks(held)?, self.ranks(&change)?);
        let mut places = before.clone();
        for item in change {
            let place = *places.entry(self.key(&item)?.clone()).or_insert(held.len());
            match (held.get_mut(place), item) {
                (None, item) => held.push(item),
                (Some(Value::Object(found)), Value::Object(item)) => merge_object(self.items, found, item)?,
                _ => {}
            }
        }
        if self.rules.merge_key.is_none() {
            let mut seen = HashSet::new();
            held.retain(|item| seen.insert(item.clone()));
        }
        *held = self.arrange(take(held), &wanted, &before)?;
        // In Kubernetes, as many new items as were deleted count as having stood at the end.
        places.retain(|_, place| *place < old_length);
        Ok(places)
    }

    /// Carries out and removes the items that have `$patch`. Says whether the rest replace the list.
    fn obey_directives(&self, held: &mut Vec<Value>, change: &mut Vec<Value>) -> Result<bool> {
        let (mut deleted, mut replaces) = (HashSet::new(), false);
        for item in change.extract_if(.., |item| item.get(DIRECTIVE).is_some()) {
            match item[DIRECTIVE].as_str() {
                Some("delete") => drop(deleted.insert(self.key(&item)?.clone())),
                Some("replace") => replaces = true,
                _ => return Err(unknown_directive(&item[DIRECTIVE])),
            }
        }
        held.retain(|item| !self.key(item).is_ok_and(|key| deleted.contains(key)));
        Ok(replaces)
    }

    /// Puts the items that `wanted` names in its order. Each of the others goes ahead of the first of those that
    /// it used to precede.
    fn arrange(&self, items: Vec<Value>, wanted: &Ranks, before: &Ranks) -> Result<Vec<Value>> {
        let mut arranged = Vec::with_capacity(items.len());
        let (mut named, mut others) = (Vec::new(), Vec::new());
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
                return Err(unusable(format_args!("the patch has {key} where its {SET_ORDER} list does not")));
            }
        }
        Ok(())
    }

    fn ranks(&self, items: &[Value]) -> Result<Ranks> {
        items.iter().enumerate().rev().map(|(rank, item)| Ok((self.key(item)?.clone(), rank))).collect()
    }

    fn key<'v>(&self, item: &'v Value) -> Result<&'v Value> {
        let Some(name) = self.rules.merge_key else { return Ok(item) };
        item.get(name).ok_or_else(|| unusable(format_args!("{item} does not contain declared merge key: {name}")))
    }
}

fn check_uniform(held: &[Value], change: &[Value]) -> Result<()> {
    let mut items = held.iter().chain(change);
    match items.next() {
        Some(Value::Array(_)) => Err(rejected("lists of lists cannot be merged")),
        Some(first) if items.any(|item| discriminant(item) != discriminant(first)) => {
            Err(unusable("the items of a merged list must all have one type"))
        }
        _ => Ok(()),
    }
}
