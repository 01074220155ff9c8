//! The current version of each object in a collection, indexed by key and by node.

use std::collections::{BTreeMap, HashMap};
use std::iter;
use std::ops::{Bound, RangeBounds};
use std::sync::Arc;

use coracle_api::ObjectKey;

use crate::filter::Filter;
use crate::record::Record;

/// An object's key in a form that sorts as the string `namespace/name` does, so that `a-b/x` comes before `a/x`.
/// Kubernetes lists objects in that order.
///
/// The slash is followed by a byte that never occurs in UTF-8. Without it, two keys that contain slashes could collide.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct SortKey(Box<[u8]>);

impl SortKey {
    pub(super) fn of(key: &ObjectKey) -> Self {
        Self::new(&key.namespace, &key.name)
    }

    fn new(namespace: &str, name: &str) -> Self {
        Self([namespace.as_bytes(), b"/\xfe", name.as_bytes()].concat().into())
    }

    /// Returns a key that sorts just after every object in the namespace.
    fn namespace_end(namespace: &str) -> Self {
        Self([namespace.as_bytes(), b"/\xff"].concat().into())
    }
}

/// The range of keys that a page of a list may contain.
pub(super) struct KeyRange {
    start: Bound<SortKey>,
    end: Bound<SortKey>,
}

impl KeyRange {
    /// Returns the keys that are in `namespace` and follow `after`. `None` lifts either condition.
    pub(super) fn new(namespace: Option<&str>, after: Option<&ObjectKey>) -> Self {
        let after = after.map(SortKey::of);
        let Some(namespace) = namespace else {
            return Self { start: after.map_or(Bound::Unbounded, Bound::Excluded), end: Bound::Unbounded };
        };
        let first = SortKey::new(namespace, "");
        let end = SortKey::namespace_end(namespace);
        let start = match after {
            // The range is empty. Its start must not be past its end, or `BTreeMap::range` would panic.
            Some(after) if after >= end => Bound::Included(end.clone()),
            Some(after) if after >= first => Bound::Excluded(after),
            _ => Bound::Included(first),
        };
        Self { start, end: Bound::Excluded(end) }
    }

    pub(super) fn contains(&self, key: &SortKey) -> bool {
        self.bounds().contains(key)
    }

    fn bounds(&self) -> (Bound<&SortKey>, Bound<&SortKey>) {
        (self.start.as_ref(), self.end.as_ref())
    }
}

pub(super) type Entry<'a> = (&'a SortKey, &'a Arc<Record>);
type RecordMap = BTreeMap<SortKey, Arc<Record>>;

/// The current records of one collection.
#[derive(Default)]
pub(crate) struct Records {
    by_key: RecordMap,
    by_node: HashMap<String, RecordMap>,
}

impl Records {
    pub(crate) fn get(&self, key: &ObjectKey) -> Option<&Arc<Record>> {
        self.by_key.get(&SortKey::of(key))
    }

    /// Returns the records in `namespace`, or in all namespaces, in key order.
    pub(crate) fn all(&self, namespace: Option<&str>) -> Vec<Arc<Record>> {
        if self.by_key.is_empty() {
            return Vec::new();
        }
        self.by_key.range(KeyRange::new(namespace, None).bounds()).map(|(_, record)| record.clone()).collect()
    }

    /// Replaces one version of an object with the next. `before` is `None` for a creation, and `after` for a deletion.
    pub(crate) fn replace(&mut self, before: Option<&Record>, after: Option<&Arc<Record>>) {
        if let Some(before) = before {
            if after.is_none() {
                self.by_key.remove(&SortKey::of(&before.key));
            }
            if let Some(node) = before.node_name()
                && after.and_then(|after| after.node_name()) != Some(node)
                && let Some(on_node) = self.by_node.get_mut(node)
            {
                on_node.remove(&SortKey::of(&before.key));
                if on_node.is_empty() {
                    self.by_node.remove(node);
                }
            }
        }
        if let Some(after) = after {
            let key = SortKey::of(&after.key);
            if let Some(node) = after.node_name() {
                self.by_node.entry(node.to_owned()).or_default().insert(key.clone(), after.clone());
            }
            self.by_key.insert(key, after.clone());
        }
    }

    /// Returns every record in `range` that matches `filter`, in key order, using an index if the filter allows it.
    /// Records that do not match may be among them, so the caller must still apply the filter.
    pub(super) fn candidates<'a>(
        &'a self,
        filter: &'a Filter,
        range: &'a KeyRange,
    ) -> Box<dyn Iterator<Item = Entry<'a>> + 'a> {
        match (filter.required_name(), filter.required_node_name()) {
            (Some(name), _) => Box::new(self.with_name(name, range)),
            (None, Some(node)) => {
                Box::new(self.by_node.get(node).into_iter().flat_map(|on_node| on_node.range(range.bounds())))
            }
            (None, None) => Box::new(self.by_key.range(range.bounds())),
        }
    }

    /// Looks the name up once in each namespace. An index by name would be faster here, but would slow every write.
    fn with_name<'a>(&'a self, name: &'a str, range: &'a KeyRange) -> impl Iterator<Item = Entry<'a>> {
        let first_of_each_namespace = iter::successors(self.by_key.range(range.bounds()).next(), |(_, record)| {
            let mut later_namespaces = self.by_key.range(SortKey::namespace_end(&record.key.namespace)..);
            later_namespaces.next().filter(|(key, _)| range.contains(key))
        });
        first_of_each_namespace
            .filter_map(|(_, first)| self.by_key.get_key_value(&SortKey::new(&first.key.namespace, name)))
            .filter(|(key, _)| range.contains(key))
    }
}
