//! The current version of each object, by key and by node.

use std::collections::{BTreeMap, HashMap};
use std::iter;
use std::ops::{Bound, RangeBounds};
use std::sync::Arc;

use coracle_api::ObjectKey;

use crate::{Filter, Record};

/// A key in a form that sorts as `namespace/name` does, so that `a-b/x` comes before `a/x`.
///
/// The byte after the slash is never part of UTF-8, so no two keys share a position whatever they hold.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Position(Box<[u8]>);

impl Position {
    pub(super) fn of(key: &ObjectKey) -> Self {
        Self::new(&key.namespace, &key.name)
    }

    fn new(namespace: &str, name: &str) -> Self {
        Self([namespace.as_bytes(), b"/\xfe", name.as_bytes()].concat().into())
    }

    fn past(namespace: &str) -> Self {
        Self([namespace.as_bytes(), b"/\xff"].concat().into())
    }
}

/// The positions that a page can draw on.
pub(super) struct Span(Bound<Position>, Bound<Position>);

impl Span {
    pub(super) fn new(namespace: Option<&str>, after: Option<&ObjectKey>) -> Self {
        let after = after.map(Position::of);
        let Some(namespace) = namespace else {
            return Self(after.map_or(Bound::Unbounded, Bound::Excluded), Bound::Unbounded);
        };
        let (first, end) = (Position::new(namespace, ""), Position::past(namespace));
        let start = match after {
            Some(after) if after >= end => Bound::Included(end.clone()),
            Some(after) if after >= first => Bound::Excluded(after),
            _ => Bound::Included(first),
        };
        Self(start, Bound::Excluded(end))
    }

    pub(super) fn contains(&self, position: &Position) -> bool {
        self.bounds().contains(position)
    }

    fn bounds(&self) -> (Bound<&Position>, Bound<&Position>) {
        (self.0.as_ref(), self.1.as_ref())
    }
}

pub(super) type Entry<'a> = (&'a Position, &'a Arc<Record>);
type Ordered = BTreeMap<Position, Arc<Record>>;

#[derive(Default)]
pub(crate) struct Records {
    by_key: Ordered,
    by_node: HashMap<String, Ordered>,
}

impl Records {
    pub(crate) fn get(&self, key: &ObjectKey) -> Option<&Arc<Record>> {
        self.by_key.get(&Position::of(key))
    }

    pub(crate) fn all(&self, namespace: Option<&str>) -> Vec<Arc<Record>> {
        if self.by_key.is_empty() {
            return Vec::new();
        }
        self.by_key.range(Span::new(namespace, None).bounds()).map(|(_, record)| record.clone()).collect()
    }

    /// Both versions, where present, are of the same object.
    pub(crate) fn replace(&mut self, before: Option<&Record>, after: Option<&Arc<Record>>) {
        if let Some(before) = before {
            if after.is_none() {
                self.by_key.remove(&Position::of(&before.key));
            }
            if let Some(node) = before.node()
                && after.and_then(|after| after.node()) != Some(node)
                && let Some(on_node) = self.by_node.get_mut(node)
            {
                on_node.remove(&Position::of(&before.key));
                if on_node.is_empty() {
                    self.by_node.remove(node);
                }
            }
        }
        if let Some(after) = after {
            let position = Position::of(&after.key);
            if let Some(node) = after.node() {
                self.by_node.entry(node.to_owned()).or_default().insert(position.clone(), after.clone());
            }
            self.by_key.insert(position, after.clone());
        }
    }

    /// In order, at least every record in `span` that matches `filter`.
    pub(super) fn candidates<'a>(
        &'a self,
        filter: &'a Filter,
        span: &'a Span,
    ) -> Box<dyn Iterator<Item = Entry<'a>> + 'a> {
        match (filter.pinned_name(), filter.pinned_node()) {
            (Some(name), _) => Box::new(self.named(name, span)),
            (None, Some(node)) => Box::new(self.by_node.get(node).into_iter().flat_map(|on| on.range(span.bounds()))),
            (None, None) => Box::new(self.by_key.range(span.bounds())),
        }
    }

    /// Hops from namespace to namespace, which spares every write a second index.
    fn named<'a>(&'a self, name: &'a str, span: &'a Span) -> impl Iterator<Item = Entry<'a>> {
        let first_of_each = iter::successors(self.by_key.range(span.bounds()).next(), |(_, record)| {
            self.by_key.range(Position::past(&record.key.namespace)..).next().filter(|(next, _)| span.contains(next))
        });
        first_of_each
            .filter_map(|(_, first)| self.by_key.get_key_value(&Position::new(&first.key.namespace, name)))
            .filter(|(position, _)| span.contains(position))
    }
}
