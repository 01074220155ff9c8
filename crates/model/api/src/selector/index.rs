//! Finds the selectors that match a set of labels, without trying each one.

use std::collections::{BTreeSet, HashMap};
use std::hash::{BuildHasher, RandomState};

use super::{LabelSelector, Operator};
use crate::{Labels, ObjectKey};

/// The hash of a scope and a label. A collision only costs time, because each selector that is found is also matched.
type Bucket = u64;

struct Entry<V> {
    scope: String,
    selector: LabelSelector,
    buckets: Vec<Bucket>,
    value: V,
}

/// Objects that have a label selector, such as Services. Each selects only within its scope, which is usually its
/// namespace.
///
/// A selector is filed under the one of its required labels that the fewest others are filed under. So a lookup stays
/// short when the selectors share most of their labels, as those of Helm charts do.
pub struct SelectorIndex<V> {
    entries: HashMap<ObjectKey, Entry<V>>,
    buckets: HashMap<Bucket, BTreeSet<ObjectKey>>,
    hasher: RandomState,
}

impl<V> Default for SelectorIndex<V> {
    fn default() -> Self {
        Self { entries: HashMap::new(), buckets: HashMap::new(), hasher: RandomState::new() }
    }
}

impl<V> SelectorIndex<V> {
    /// Adds an object, in place of any that has its key.
    pub fn insert(&mut self, key: ObjectKey, scope: &str, selector: LabelSelector, value: V) {
        self.remove(&key);
        let bucket = |key: &String, value: &String| self.bucket(scope, Some((key, value)));
        let lists = selector.match_expressions.iter().filter(|each| each.operator == Operator::In);
        let choices = (selector.match_labels.iter().map(|(key, value)| vec![bucket(key, value)]))
            .chain(lists.map(|each| each.values.iter().map(|value| bucket(&each.key, value)).collect()));
        let size = |buckets: &Vec<Bucket>| -> usize {
            buckets.iter().filter_map(|bucket| self.buckets.get(bucket)).map(BTreeSet::len).sum()
        };
        let buckets = choices.min_by_key(size).unwrap_or_else(|| vec![self.bucket(scope, None)]);
        for bucket in &buckets {
            self.buckets.entry(*bucket).or_default().insert(key.clone());
        }
        self.entries.insert(key, Entry { scope: scope.to_owned(), selector, buckets, value });
    }

    /// Removes an object, if it is there.
    pub fn remove(&mut self, key: &ObjectKey) {
        for bucket in self.entries.remove(key).into_iter().flat_map(|entry| entry.buckets) {
            if self.buckets.get_mut(&bucket).is_some_and(|keys| keys.remove(key) && keys.is_empty()) {
                self.buckets.remove(&bucket);
            }
        }
    }

    /// Returns the objects of this scope whose selectors match the labels, in the order of their keys.
    pub fn matching(&self, scope: &str, labels: &Labels) -> Vec<&V> {
        let entries = self.candidates(scope, labels).into_iter().filter_map(|key| self.entries.get(key));
        entries.filter(|entry| entry.scope == scope && entry.selector.matches(labels)).map(|it| &it.value).collect()
    }

    fn candidates(&self, scope: &str, labels: &Labels) -> BTreeSet<&ObjectKey> {
        if self.entries.is_empty() {
            return BTreeSet::new();
        }
        let labels = labels.iter().map(|(key, value)| Some((key.as_str(), value.as_str())));
        labels.chain([None]).filter_map(|label| self.buckets.get(&self.bucket(scope, label))).flatten().collect()
    }

    /// The bucket without a label has the selectors that require none.
    fn bucket(&self, scope: &str, label: Option<(&str, &str)>) -> Bucket {
        self.hasher.hash_one((scope, label))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn labels(pairs: &[(&str, &str)]) -> Labels {
        pairs.iter().map(|(key, value)| ((*key).to_owned(), (*value).to_owned())).collect()
    }

    #[test]
    fn a_lookup_finds_what_a_scan_does() {
        let texts = ["", "a=1", "a=1,b=2", "a in (1,2)", "a notin (1)", "b", "!b", "a=2,b in (1,2)"];
        let selectors: [LabelSelector; 8] = texts.map(|text| text.parse().unwrap());
        let key = |at: usize| ObjectKey::new("x", at.to_string());
        let mut index = SelectorIndex::default();
        for (at, selector) in selectors.iter().enumerate() {
            index.insert(key(at), "other", selectors[1].clone(), at);
            index.insert(key(at), "x", selector.clone(), at);
        }
        for pairs in [&[][..], &[("a", "1")], &[("a", "2")], &[("a", "1"), ("b", "2")], &[("a", "2"), ("b", "1")]] {
            let labels = labels(pairs);
            let scanned: Vec<_> = (0..texts.len()).filter(|at| selectors[*at].matches(&labels)).collect();
            assert_eq!(index.matching("x", &labels), Vec::from_iter(&scanned), "{labels:?}");
            assert!(index.matching("other", &labels).is_empty());
        }
        (0..texts.len()).for_each(|at| index.remove(&key(at)));
        assert!(index.buckets.is_empty());
    }

    #[test]
    fn shared_labels_do_not_lengthen_a_lookup() {
        let of = |name: &str| labels(&[("component", "server"), ("instance", name), ("name", "chart")]);
        let mut index = SelectorIndex::default();
        for name in (0..100).map(|number| number.to_string()) {
            index.insert(ObjectKey::new("x", &name), "x", of(&name).into(), ());
        }
        assert_eq!(index.candidates("x", &of("50")).len(), 2);
    }
}
