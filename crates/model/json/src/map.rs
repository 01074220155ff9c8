//! A copy-on-write map with string keys, ordered by key.

use std::collections::{BTreeMap, btree_map};
use std::hash::{Hash, Hasher};
use std::sync::Arc;
use std::{fmt, mem, slice};

use ecow::EcoVec;
use either::Either::{self, Left, Right};

use crate::{PathCheck, Text};

/// A map with more entries than this switches from a sorted vector to a tree, so that inserting never takes quadratic
/// time.
pub(crate) const MAX_VECTOR_LEN: usize = 48;
/// A full vector grows by at least this many entries, because one insertion is usually followed by several more.
const MIN_GROWTH: usize = 6;

/// A map ordered by key. Clones share their entries until one of them is changed.
#[derive(Clone)]
pub struct OrderedMap<V> {
    entries: Entries<V>,
    /// A Bloom filter: the union of [`filter_bits`] over all keys, including removed ones. Most lookups are for absent
    /// fields, and the filter answers most of those without a search.
    key_filter: u64,
    is_as_stored: bool,
    #[cfg(debug_assertions)]
    path_check: Option<&'static PathCheck>,
}

#[derive(Clone)]
enum Entries<V> {
    /// The entries, sorted by key.
    Vector(EcoVec<(Text, V)>),
    Tree(Arc<BTreeMap<Text, V>>),
}

/// Hashes the first two bytes of a key to one bit. A dotted path has the same bit as its first segment.
#[inline]
fn prefix_bit(key: &str) -> u64 {
    let (first, second) = match *key.as_bytes() {
        [] => (0, 0),
        [first] | [first, b'.', ..] => (first, 0),
        [first, second, ..] => (first, second),
    };
    1 << (first.wrapping_mul(5).wrapping_add(second) % 32)
}

/// Hashes a key to its [`prefix_bit`], and to a second bit that tells `restartPolicy` from `resources`.
#[inline]
fn filter_bits(key: &str) -> u64 {
    let last = key.as_bytes().last().map_or(0, |byte| usize::from(*byte));
    prefix_bit(key) | 1 << (32 + (3 * key.len() + last) % 32)
}

impl<V> OrderedMap<V> {
    /// Returns an empty map, without allocating.
    pub const fn new() -> Self {
        Self::from_parts(Entries::Vector(EcoVec::new()), 0)
    }

    /// Returns an empty map with room for this many entries, up to the number at which it becomes a tree.
    pub fn with_capacity(capacity: usize) -> Self {
        Self::from_parts(Entries::Vector(EcoVec::with_capacity(capacity.min(MAX_VECTOR_LEN))), 0)
    }

    const fn from_parts(entries: Entries<V>, key_filter: u64) -> Self {
        Self {
            entries,
            key_filter,
            is_as_stored: false,
            #[cfg(debug_assertions)]
            path_check: None,
        }
    }

    /// Attaches or removes the check for dotted paths that start at this map. It does not count as a change, and it
    /// does nothing in a release build.
    pub fn set_path_check(&mut self, _check: Option<&'static PathCheck>) {
        #[cfg(debug_assertions)]
        {
            self.path_check = _check;
        }
    }

    /// Runs the attached check, if any. A path that is itself a key of the map is data and not a misspelling, so it is
    /// not checked.
    #[inline]
    pub(crate) fn check_path(&self, _path: &str) {
        #[cfg(debug_assertions)]
        if let Some(check) = self.path_check.filter(|_| !self.contains_key(_path)) {
            check.run(_path);
        }
    }

    /// Returns the number of entries.
    pub fn len(&self) -> usize {
        match &self.entries {
            Entries::Vector(vector) => vector.len(),
            Entries::Tree(tree) => tree.len(),
        }
    }

    /// Returns whether the map has no entries.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Returns whether the map was read from storage and nothing inside it has been borrowed mutably since.
    pub fn is_as_stored(&self) -> bool {
        self.is_as_stored
    }

    pub(crate) fn with_stored_flag(self, is_as_stored: bool) -> Self {
        Self { is_as_stored, ..self }
    }

    /// Returns whether the two maps share their entries, which implies that they are equal. Equal maps need not share.
    pub fn is_shared_with(&self, other: &Self) -> bool {
        match (&self.entries, &other.entries) {
            (Entries::Vector(one), Entries::Vector(other)) => std::ptr::eq(one.as_slice(), other.as_slice()),
            (Entries::Tree(one), Entries::Tree(other)) => Arc::ptr_eq(one, other),
            _ => false,
        }
    }

    #[inline]
    pub(crate) fn may_have(&self, path: &str) -> bool {
        self.key_filter & prefix_bit(path) != 0
    }

    #[inline]
    fn position(&self, vector: &[(Text, V)], key: &str) -> Option<usize> {
        if filter_bits(key) & !self.key_filter != 0 {
            return None;
        }
        vector.iter().position(|(each, _)| each.len() == key.len() && each == key)
    }

    /// Returns the value at `key`.
    pub fn get(&self, key: &str) -> Option<&V> {
        match &self.entries {
            Entries::Vector(vector) => self.position(vector, key).map(|index| &vector[index].1),
            Entries::Tree(tree) => cold_path(|| tree.get(key)),
        }
    }

    /// Returns whether the map has `key`.
    pub fn contains_key(&self, key: &str) -> bool {
        self.get(key).is_some()
    }

    /// Iterates over the entries in key order.
    pub fn iter(&self) -> Iter<'_, V> {
        match &self.entries {
            Entries::Vector(vector) => Iter(Left(vector.iter())),
            Entries::Tree(tree) => Iter(Right(tree.iter())),
        }
    }

    /// Iterates over the keys in order.
    pub fn keys(&self) -> impl DoubleEndedIterator<Item = &Text> + Clone {
        self.iter().map(|(key, _)| key)
    }

    /// Iterates over the values in key order.
    pub fn values(&self) -> impl DoubleEndedIterator<Item = &V> + Clone {
        self.iter().map(|(_, value)| value)
    }
}

impl<V: Clone> OrderedMap<V> {
    /// Builds a map from entries that are sorted and have distinct keys.
    pub(crate) fn from_ordered(entries: impl ExactSizeIterator<Item = (Text, V)>) -> Self {
        let mut key_filter = 0;
        let length = entries.len();
        let entries = entries.inspect(|(key, _)| key_filter |= filter_bits(key));
        let entries = match length {
            ..=MAX_VECTOR_LEN => Entries::Vector(entries.collect()),
            _ => cold_path(|| Entries::Tree(Arc::new(entries.collect()))),
        };
        Self::from_parts(entries, key_filter)
    }

    /// Returns a map with the same keys and with `change` applied to each value.
    pub fn map_values<W: Clone>(self, mut change: impl FnMut(V) -> W) -> OrderedMap<W> {
        OrderedMap::from_ordered(self.into_iter().map(|(key, value)| (key, change(value))))
    }

    /// Gives mutable access to the entries. Every mutation goes through here, so that it clears `is_as_stored`.
    fn entries_mut(&mut self) -> &mut Entries<V> {
        self.is_as_stored = false;
        &mut self.entries
    }

    /// Returns the value at `key` for changing. If the key is absent, the map is neither copied nor marked as changed.
    pub fn get_mut(&mut self, key: &str) -> Option<&mut V> {
        let index = match &self.entries {
            Entries::Vector(vector) => self.position(vector, key)?,
            Entries::Tree(tree) => cold_path(|| tree.contains_key(key)).then_some(0)?,
        };
        match self.entries_mut() {
            Entries::Vector(vector) => Some(&mut vector.make_mut()[index].1),
            Entries::Tree(tree) => cold_path(|| Arc::make_mut(tree).get_mut(key)),
        }
    }

    /// Returns the value at `key` for changing, after inserting the default value if the key was absent.
    pub fn slot(&mut self, key: impl AsRef<str> + Into<Text>) -> &mut V
    where
        V: Default,
    {
        let index = match self.position_for_insert(key.as_ref()) {
            Some(Ok(index)) => index,
            Some(Err(index)) => {
                self.insert_at(index, key.into(), V::default());
                index
            }
            None => return self.tree_slot(key.into()),
        };
        match self.entries_mut() {
            Entries::Vector(vector) => &mut vector.make_mut()[index].1,
            Entries::Tree(_) => unreachable!("only a vector has positions"),
        }
    }

    /// Returns where `key` is in the vector, or else where it belongs. Returns `None` if it belongs in a tree.
    fn position_for_insert(&self, key: &str) -> Option<Result<usize, usize>> {
        let Entries::Vector(vector) = &self.entries else { return None };
        if let Some(index) = self.position(vector, key) {
            return Some(Ok(index));
        }
        // Keys often arrive in order, so the search starts at the end.
        let previous = vector.iter().rposition(|(each, _)| precedes(each, key));
        (vector.len() < MAX_VECTOR_LEN).then_some(Err(previous.map_or(0, |index| index + 1)))
    }

    /// Adds a new key at the place that [`Self::position_for_insert`] has returned.
    fn insert_at(&mut self, index: usize, key: Text, value: V) {
        self.key_filter |= filter_bits(&key);
        if let Entries::Vector(vector) = self.entries_mut() {
            if vector.len() == vector.capacity() {
                vector.reserve(MIN_GROWTH);
            }
            if index == vector.len() { vector.push((key, value)) } else { vector.insert(index, (key, value)) }
        }
    }

    /// Like [`Self::slot`], but first turns a vector into a tree.
    #[cold]
    fn tree_slot(&mut self, key: Text) -> &mut V
    where
        V: Default,
    {
        self.key_filter |= filter_bits(&key);
        if let Entries::Vector(vector) = &mut self.entries {
            self.entries = Entries::Tree(Arc::new(mem::take(vector).into_iter().collect()));
        }
        match self.entries_mut() {
            Entries::Tree(tree) => Arc::make_mut(tree).entry(key).or_default(),
            Entries::Vector(_) => unreachable!("the vector has just been replaced"),
        }
    }

    /// Sets the value at `key`.
    pub fn insert(&mut self, key: impl AsRef<str> + Into<Text>, value: V)
    where
        V: Default,
    {
        match self.position_for_insert(key.as_ref()) {
            Some(Err(index)) => self.insert_at(index, key.into(), value),
            _ => *self.slot(key) = value,
        }
    }

    /// Inserts the result of `value` if the key is absent.
    pub fn fill(&mut self, key: &str, value: impl FnOnce() -> V)
    where
        V: Default,
    {
        if !self.contains_key(key) {
            self.insert(key, value());
        }
    }

    /// Removes the value at `key`. If the key is absent, the map is neither copied nor marked as changed.
    pub fn remove(&mut self, key: &str) -> Option<V> {
        let index = match &self.entries {
            Entries::Vector(vector) => self.position(vector, key)?,
            Entries::Tree(tree) => cold_path(|| tree.contains_key(key)).then_some(0)?,
        };
        match self.entries_mut() {
            Entries::Vector(vector) => Some(vector.remove(index).1),
            Entries::Tree(tree) => cold_path(|| Arc::make_mut(tree).remove(key)),
        }
    }

    /// Keeps only the entries for which `keep` returns true.
    pub fn retain(&mut self, mut keep: impl FnMut(&Text, &mut V) -> bool) {
        match self.entries_mut() {
            Entries::Vector(vector) => vector.retain(|(key, value)| keep(key, value)),
            Entries::Tree(tree) => cold_path(|| Arc::make_mut(tree).retain(keep)),
        }
    }

    /// Iterates mutably over the entries in key order.
    pub fn iter_mut(&mut self) -> IterMut<'_, V> {
        match self.entries_mut() {
            Entries::Vector(vector) => IterMut(Left(vector.make_mut().iter_mut())),
            Entries::Tree(tree) => IterMut(Right(cold_path(|| Arc::make_mut(tree).iter_mut()))),
        }
    }

    /// Iterates mutably over the values in key order.
    pub fn values_mut(&mut self) -> impl Iterator<Item = &mut V> {
        self.iter_mut().map(|(_, value)| value)
    }
}

/// Returns whether `one` sorts before `other`. Field names usually differ in their first byte, so comparing that first
/// saves a call to `memcmp`.
#[inline]
pub(crate) fn precedes(one: &str, other: &str) -> bool {
    match (one.as_bytes().first(), other.as_bytes().first()) {
        (first, second) if first != second => first < second,
        _ => one < other,
    }
}

impl<V> Default for OrderedMap<V> {
    fn default() -> Self {
        Self::new()
    }
}

impl<V: PartialEq> PartialEq for OrderedMap<V> {
    fn eq(&self, other: &Self) -> bool {
        self.is_shared_with(other) || (self.len() == other.len() && self.iter().eq(other))
    }
}

impl<V: Eq> Eq for OrderedMap<V> {}

impl<V: Hash> Hash for OrderedMap<V> {
    fn hash<H: Hasher>(&self, state: &mut H) {
        state.write_usize(self.len());
        self.iter().for_each(|entry| entry.hash(state));
    }
}

impl<V: fmt::Debug> fmt::Debug for OrderedMap<V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_map().entries(self).finish()
    }
}

/// The last of a repeated key wins.
impl<K: AsRef<str> + Into<Text>, V: Clone + Default> Extend<(K, V)> for OrderedMap<V> {
    fn extend<I: IntoIterator<Item = (K, V)>>(&mut self, entries: I) {
        let entries = entries.into_iter();
        if let Entries::Vector(vector) = &mut self.entries {
            vector.reserve(entries.size_hint().0.min(MAX_VECTOR_LEN));
        }
        entries.for_each(|(key, value)| self.insert(key, value));
    }
}

impl<K: AsRef<str> + Into<Text>, V: Clone + Default> FromIterator<(K, V)> for OrderedMap<V> {
    fn from_iter<I: IntoIterator<Item = (K, V)>>(entries: I) -> Self {
        let mut map = Self::new();
        map.extend(entries);
        map
    }
}

/// An iterator over the entries of a map.
pub struct Iter<'a, V>(Either<slice::Iter<'a, (Text, V)>, btree_map::Iter<'a, Text, V>>);

impl<V> Clone for Iter<'_, V> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<'a, V> Iterator for Iter<'a, V> {
    type Item = (&'a Text, &'a V);

    #[inline]
    fn next(&mut self) -> Option<Self::Item> {
        self.0
            .as_mut()
            .either(|vector| vector.next().map(|(key, value)| (key, value)), |tree| cold_path(|| tree.next()))
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        self.0.as_ref().either(Iterator::size_hint, Iterator::size_hint)
    }
}

impl<V> DoubleEndedIterator for Iter<'_, V> {
    fn next_back(&mut self) -> Option<Self::Item> {
        self.0
            .as_mut()
            .either(|vector| vector.next_back().map(|(key, value)| (key, value)), DoubleEndedIterator::next_back)
    }
}

/// A mutable iterator over the entries of a map.
pub struct IterMut<'a, V>(Either<slice::IterMut<'a, (Text, V)>, btree_map::IterMut<'a, Text, V>>);

impl<'a, V> Iterator for IterMut<'a, V> {
    type Item = (&'a Text, &'a mut V);

    #[inline]
    fn next(&mut self) -> Option<Self::Item> {
        self.0
            .as_mut()
            .either(|vector| vector.next().map(|(key, value)| (&*key, value)), |tree| cold_path(|| tree.next()))
    }
}

/// Runs `work` out of line, so that the code for trees is not inlined into every lookup and loop.
#[cold]
#[inline(never)]
fn cold_path<T>(work: impl FnOnce() -> T) -> T {
    work()
}

/// The default iterator is empty.
impl<V> Default for Iter<'_, V> {
    fn default() -> Self {
        Self(Left(slice::Iter::default()))
    }
}

impl<V> Default for IterMut<'_, V> {
    fn default() -> Self {
        Self(Left(slice::IterMut::default()))
    }
}

impl<'a, V> IntoIterator for &'a OrderedMap<V> {
    type Item = (&'a Text, &'a V);
    type IntoIter = Iter<'a, V>;

    fn into_iter(self) -> Self::IntoIter {
        self.iter()
    }
}

impl<'a, V: Clone> IntoIterator for &'a mut OrderedMap<V> {
    type Item = (&'a Text, &'a mut V);
    type IntoIter = IterMut<'a, V>;

    fn into_iter(self) -> Self::IntoIter {
        self.iter_mut()
    }
}

impl<V: Clone> IntoIterator for OrderedMap<V> {
    type Item = (Text, V);
    type IntoIter = ecow::vec::IntoIter<(Text, V)>;

    fn into_iter(self) -> Self::IntoIter {
        match self.entries {
            Entries::Vector(vector) => vector.into_iter(),
            Entries::Tree(tree) => EcoVec::from_iter(Arc::unwrap_or_clone(tree)).into_iter(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_acts_as_an_ordered_map_at_any_size_and_a_clone_never_changes() {
        let mut random = fastrand::Rng::with_seed(5);
        for keys in [4, MAX_VECTOR_LEN, 4 * MAX_VECTOR_LEN] {
            let mut map = OrderedMap::<usize>::new();
            let mut model = BTreeMap::<Text, usize>::new();
            for step in 0..2000 {
                let key = match random.usize(..keys) {
                    0 => Text::default(),
                    number => {
                        format!("{}{}", ["", "a.", "a key that is too long to be inline "][number % 3], number).into()
                    }
                };
                let clone = map.clone();
                let before = model.clone();
                match random.u8(..20) {
                    0 => {
                        map.retain(|_, value| *value % 50 > 0);
                        model.retain(|_, value| *value % 50 > 0);
                    }
                    1..4 => assert_eq!(map.remove(&key), model.remove(&key)),
                    4..8 => assert_eq!(map.get_mut(&key).map(mem::take), model.get_mut(&key).map(mem::take)),
                    _ => {
                        map.insert(key.clone(), step);
                        model.insert(key.clone(), step);
                    }
                }
                assert_eq!(map.get(&key), model.get(&key));
                assert!(map.iter().eq(&model) && clone.iter().rev().eq(before.iter().rev()));
                assert_eq!(map == clone, model == before);
            }
            assert!(map.into_iter().eq(model));
        }
    }
}
