//! An ordered map that takes little memory while it has few entries.
//!
//! A `BTreeMap` allocates room for eleven entries as soon as it has one, which is 640 bytes for a single label. Every
//! stored and every cached object has several such maps.

use std::borrow::Borrow;
use std::cmp::Ordering;
use std::collections::{BTreeMap, btree_map};
use std::hash::{Hash, Hasher};
use std::marker::PhantomData;
use std::ops::Index;
use std::{fmt, mem, slice, vec};

use either::Either;
use serde::de::{MapAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// Inserting into a vector moves the entries that follow, so filling a long one would take quadratic time.
const MAX_VECTOR_ENTRIES: usize = 32;

/// A map that is ordered by key. Its methods behave as those of `BTreeMap` with the same names.
#[derive(Clone)]
pub struct SmallMap<K, V>(Entries<K, V>);

#[derive(Clone)]
enum Entries<K, V> {
    /// The entries are sorted by key.
    Vector(Vec<(K, V)>),
    #[expect(clippy::box_collection, reason = "without the box, every map would be a third larger")]
    Tree(Box<BTreeMap<K, V>>),
}

impl<K, V> SmallMap<K, V> {
    /// Returns an empty map, which allocates nothing.
    pub const fn new() -> Self {
        Self(Entries::Vector(Vec::new()))
    }

    pub fn len(&self) -> usize {
        match &self.0 {
            Entries::Vector(vector) => vector.len(),
            Entries::Tree(tree) => tree.len(),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    pub fn clear(&mut self) {
        *self = Self::new();
    }

    pub fn iter(&self) -> Iter<'_, K, V> {
        Iter(match &self.0 {
            Entries::Vector(vector) => Either::Left(vector.iter()),
            Entries::Tree(tree) => Either::Right(tree.iter()),
        })
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = (&K, &mut V)> {
        match &mut self.0 {
            Entries::Vector(vector) => Either::Left(vector.iter_mut().map(|(key, value)| (&*key, value))),
            Entries::Tree(tree) => Either::Right(tree.iter_mut()),
        }
    }

    pub fn keys(&self) -> impl ExactSizeIterator<Item = &K> + Clone {
        self.iter().map(|(key, _)| key)
    }

    pub fn values(&self) -> impl ExactSizeIterator<Item = &V> + Clone {
        self.iter().map(|(_, value)| value)
    }

    pub fn into_keys(self) -> impl Iterator<Item = K> {
        self.into_iter().map(|(key, _)| key)
    }
}

/// Returns the position of a key, or else the position at which it belongs.
fn search<K: Borrow<Q>, V, Q: Ord + ?Sized>(vector: &[(K, V)], key: &Q) -> Result<usize, usize> {
    vector.binary_search_by(|(each, _)| each.borrow().cmp(key))
}

impl<K: Ord, V> SmallMap<K, V> {
    pub fn get<Q: Ord + ?Sized>(&self, key: &Q) -> Option<&V>
    where
        K: Borrow<Q>,
    {
        match &self.0 {
            // Most keys differ in length, so testing each for equality is quicker than a binary search.
            Entries::Vector(vector) => vector.iter().find(|(each, _)| each.borrow() == key).map(|(_, value)| value),
            Entries::Tree(tree) => tree.get(key),
        }
    }

    pub fn get_mut<Q: Ord + ?Sized>(&mut self, key: &Q) -> Option<&mut V>
    where
        K: Borrow<Q>,
    {
        match &mut self.0 {
            Entries::Vector(vector) => search(vector, key).ok().map(|at| &mut vector[at].1),
            Entries::Tree(tree) => tree.get_mut(key),
        }
    }

    pub fn contains_key<Q: Ord + ?Sized>(&self, key: &Q) -> bool
    where
        K: Borrow<Q>,
    {
        self.get(key).is_some()
    }

    pub fn remove<Q: Ord + ?Sized>(&mut self, key: &Q) -> Option<V>
    where
        K: Borrow<Q>,
    {
        match &mut self.0 {
            Entries::Vector(vector) => search(vector, key).ok().map(|at| vector.remove(at).1),
            Entries::Tree(tree) => tree.remove(key),
        }
    }

    pub fn retain(&mut self, mut keep: impl FnMut(&K, &mut V) -> bool) {
        match &mut self.0 {
            Entries::Vector(vector) => vector.retain_mut(|(key, value)| keep(key, value)),
            Entries::Tree(tree) => tree.retain(keep),
        }
    }

    pub fn insert(&mut self, key: K, value: V) -> Option<V> {
        if let Some(existing) = self.get_mut(&key) {
            return Some(mem::replace(existing, value));
        }
        self.entry(key).or_insert(value);
        None
    }

    pub fn entry(&mut self, key: K) -> Entry<'_, K, V> {
        if let Entries::Vector(vector) = &mut self.0
            && vector.len() == MAX_VECTOR_ENTRIES
        {
            self.0 = Entries::Tree(Box::new(mem::take(vector).into_iter().collect()));
        }
        Entry { map: self, key }
    }
}

/// The place of one key in a [`SmallMap`].
pub struct Entry<'a, K, V> {
    map: &'a mut SmallMap<K, V>,
    key: K,
}

impl<'a, K: Ord, V> Entry<'a, K, V> {
    pub fn and_modify(self, modify: impl FnOnce(&mut V)) -> Self {
        if let Some(value) = self.map.get_mut(&self.key) {
            modify(value);
        }
        self
    }

    pub fn or_insert_with(self, value: impl FnOnce() -> V) -> &'a mut V {
        match &mut self.map.0 {
            Entries::Vector(vector) => {
                let at = search(vector, &self.key).unwrap_or_else(|at| {
                    vector.reserve_exact(1);
                    vector.insert(at, (self.key, value()));
                    at
                });
                &mut vector[at].1
            }
            Entries::Tree(tree) => tree.entry(self.key).or_insert_with(value),
        }
    }

    pub fn or_insert(self, value: V) -> &'a mut V {
        self.or_insert_with(|| value)
    }

    pub fn or_default(self) -> &'a mut V
    where
        V: Default,
    {
        self.or_insert_with(V::default)
    }
}

/// The entries of a [`SmallMap`], in key order.
pub struct Iter<'a, K, V>(Either<slice::Iter<'a, (K, V)>, btree_map::Iter<'a, K, V>>);

impl<K, V> Clone for Iter<'_, K, V> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<'a, K, V> Iterator for Iter<'a, K, V> {
    type Item = (&'a K, &'a V);

    fn next(&mut self) -> Option<Self::Item> {
        match &mut self.0 {
            Either::Left(vector) => vector.next().map(|(key, value)| (key, value)),
            Either::Right(tree) => tree.next(),
        }
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        either::for_both!(&self.0, entries => entries.size_hint())
    }
}

impl<K, V> ExactSizeIterator for Iter<'_, K, V> {}

impl<'a, K, V> IntoIterator for &'a SmallMap<K, V> {
    type Item = (&'a K, &'a V);
    type IntoIter = Iter<'a, K, V>;

    fn into_iter(self) -> Self::IntoIter {
        self.iter()
    }
}

impl<K, V> IntoIterator for SmallMap<K, V> {
    type Item = (K, V);
    type IntoIter = Either<vec::IntoIter<(K, V)>, btree_map::IntoIter<K, V>>;

    fn into_iter(self) -> Self::IntoIter {
        match self.0 {
            Entries::Vector(vector) => Either::Left(vector.into_iter()),
            Entries::Tree(tree) => Either::Right(tree.into_iter()),
        }
    }
}

impl<K: Ord, V> Extend<(K, V)> for SmallMap<K, V> {
    fn extend<I: IntoIterator<Item = (K, V)>>(&mut self, entries: I) {
        entries.into_iter().for_each(|(key, value)| drop(self.insert(key, value)));
    }
}

impl<K: Ord, V> FromIterator<(K, V)> for SmallMap<K, V> {
    fn from_iter<I: IntoIterator<Item = (K, V)>>(entries: I) -> Self {
        let entries = entries.into_iter();
        let mut map = Self(Entries::Vector(Vec::with_capacity(entries.size_hint().0.min(MAX_VECTOR_ENTRIES))));
        map.extend(entries);
        map
    }
}

impl<K: Ord, V, const N: usize> From<[(K, V); N]> for SmallMap<K, V> {
    fn from(entries: [(K, V); N]) -> Self {
        entries.into_iter().collect()
    }
}

impl<K, V> Default for SmallMap<K, V> {
    fn default() -> Self {
        Self::new()
    }
}

impl<K: Ord + Borrow<Q>, V, Q: Ord + ?Sized> Index<&Q> for SmallMap<K, V> {
    type Output = V;

    fn index(&self, key: &Q) -> &V {
        self.get(key).expect("the map has no such key")
    }
}

// These cannot be derived, because a tree that has lost entries must equal a vector of the remaining ones.

impl<K: PartialEq, V: PartialEq> PartialEq for SmallMap<K, V> {
    fn eq(&self, other: &Self) -> bool {
        self.len() == other.len() && self.iter().eq(other)
    }
}

impl<K: Eq, V: Eq> Eq for SmallMap<K, V> {}

impl<K: Ord, V: Ord> PartialOrd for SmallMap<K, V> {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl<K: Ord, V: Ord> Ord for SmallMap<K, V> {
    fn cmp(&self, other: &Self) -> Ordering {
        self.iter().cmp(other)
    }
}

impl<K: Hash, V: Hash> Hash for SmallMap<K, V> {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.len().hash(state);
        self.iter().for_each(|entry| entry.hash(state));
    }
}

impl<K: fmt::Debug, V: fmt::Debug> fmt::Debug for SmallMap<K, V> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_map().entries(self).finish()
    }
}

impl<K: Serialize, V: Serialize> Serialize for SmallMap<K, V> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self)
    }
}

impl<'de, K: Deserialize<'de> + Ord, V: Deserialize<'de>> Deserialize<'de> for SmallMap<K, V> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(MapVisitor(PhantomData))
    }
}

struct MapVisitor<K, V>(PhantomData<(K, V)>);

impl<'de, K: Deserialize<'de> + Ord, V: Deserialize<'de>> Visitor<'de> for MapVisitor<K, V> {
    type Value = SmallMap<K, V>;

    fn expecting(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str("a map")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<Self::Value, A::Error> {
        std::iter::from_fn(|| entries.next_entry().transpose()).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_behaves_as_a_btree_map_at_every_size() {
        for keys in [3, MAX_VECTOR_ENTRIES as u32 + 1, 200] {
            let mut random = fastrand::Rng::with_seed(keys.into());
            let mut small = SmallMap::new();
            let mut tree = BTreeMap::new();
            for value in 0..2000 {
                let key = random.u32(..keys);
                match random.u8(..100) {
                    ..40 => assert_eq!(small.insert(key, value), tree.insert(key, value)),
                    40..70 => assert_eq!(
                        small.entry(key).and_modify(|old| *old += 1).or_insert(value),
                        tree.entry(key).and_modify(|old| *old += 1).or_insert(value)
                    ),
                    70..99 => assert_eq!(small.remove(&key), tree.remove(&key)),
                    _ => {
                        small.retain(|each, _| *each < key);
                        tree.retain(|each, _| *each < key);
                    }
                }
                assert!(small.iter().eq(&tree) && small.clone().into_iter().eq(tree.clone()));
                assert_eq!(small.get(&key), tree.get(&key));
                assert_eq!(small, tree.clone().into_iter().rev().collect());
            }
            let json = serde_json::to_string(&small).unwrap();
            assert_eq!(json, serde_json::to_string(&tree).unwrap());
            assert_eq!(serde_json::from_str::<SmallMap<u32, u32>>(&json).unwrap(), small);
        }
    }

    #[test]
    fn a_vector_has_no_spare_room_and_a_long_one_becomes_a_tree() {
        let parsed: SmallMap<String, u8> = serde_json::from_str(r#"{"b": 1, "a": 2, "b": 3}"#).unwrap();
        assert_eq!(parsed["b"], 3);
        assert!(matches!(parsed.0, Entries::Vector(vector) if vector.capacity() == 2));
        assert!(matches!((0..=MAX_VECTOR_ENTRIES).zip(0..).collect::<SmallMap<_, _>>().0, Entries::Tree(_)));
    }
}
