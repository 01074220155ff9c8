//! An ordered map by name, whose clones share their entries until one of them is changed.

use std::collections::{BTreeMap, btree_map};
use std::hash::{Hash, Hasher};
use std::sync::Arc;
use std::{fmt, mem, slice};

use ecow::EcoVec;
use either::Either::{self, Left, Right};

use crate::{Text, Value};

/// Past this many entries a map becomes a tree, so that no order of insertions takes quadratic time.
const FEW: usize = 48;
/// A map that is added to mostly gets several entries more.
const LEAST_GROWTH: usize = 6;

#[derive(Clone)]
pub struct Map<V = Value> {
    entries: Entries<V>,
    /// The [`hint`] of every key, and of some that have gone. Most lookups miss, and this tells most misses.
    hints: u32,
    is_as_stored: bool,
}

#[derive(Clone)]
enum Entries<V> {
    /// Ordered by key.
    Few(EcoVec<(Text, V)>),
    Many(Arc<BTreeMap<Text, V>>),
}

/// One bit, by the first two bytes. A dotted path has the bit of its first name.
#[inline]
fn hint(key: &str) -> u32 {
    let (first, second) = match *key.as_bytes() {
        [] => (0, 0),
        [first] | [first, b'.', ..] => (first, 0),
        [first, second, ..] => (first, second),
    };
    1 << (first.wrapping_mul(5).wrapping_add(second) % 32)
}

impl<V> Map<V> {
    pub const fn new() -> Self {
        Self { entries: Entries::Few(EcoVec::new()), hints: 0, is_as_stored: false }
    }

    pub fn len(&self) -> usize {
        match &self.entries {
            Entries::Few(few) => few.len(),
            Entries::Many(many) => many.len(),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Whether this came from [`Value::from_stored`], and nothing in it has been open to change since.
    pub fn is_as_stored(&self) -> bool {
        self.is_as_stored
    }

    pub(crate) fn stored(self, is_as_stored: bool) -> Self {
        Self { is_as_stored, ..self }
    }

    /// Whether the two are clones that neither has changed. Equal maps need not be.
    pub fn is_shared_with(&self, other: &Self) -> bool {
        match (&self.entries, &other.entries) {
            (Entries::Few(one), Entries::Few(other)) => std::ptr::eq(one.as_slice(), other.as_slice()),
            (Entries::Many(one), Entries::Many(other)) => Arc::ptr_eq(one, other),
            _ => false,
        }
    }

    #[inline]
    pub(crate) fn may_have(&self, path: &str) -> bool {
        self.hints & hint(path) != 0
    }

    #[inline]
    fn place(&self, few: &[(Text, V)], key: &str) -> Option<usize> {
        self.may_have(key).then(|| few.iter().position(|(each, _)| each.len() == key.len() && each == key))?
    }

    pub fn get(&self, key: &str) -> Option<&V> {
        match &self.entries {
            Entries::Few(few) => self.place(few, key).map(|index| &few[index].1),
            Entries::Many(many) => rarely(|| many.get(key)),
        }
    }

    pub fn contains_key(&self, key: &str) -> bool {
        self.get(key).is_some()
    }

    pub fn iter(&self) -> Iter<'_, V> {
        match &self.entries {
            Entries::Few(few) => Iter(Left(few.iter())),
            Entries::Many(many) => Iter(Right(many.iter())),
        }
    }

    pub fn keys(&self) -> impl DoubleEndedIterator<Item = &Text> + Clone {
        self.iter().map(|(key, _)| key)
    }

    pub fn values(&self) -> impl DoubleEndedIterator<Item = &V> + Clone {
        self.iter().map(|(_, value)| value)
    }
}

impl<V: Clone> Map<V> {
    /// From entries with distinct keys, in order.
    pub(crate) fn from_ordered(entries: impl ExactSizeIterator<Item = (Text, V)>) -> Self {
        let mut hints = 0;
        let (length, entries) = (entries.len(), entries.inspect(|(key, _)| hints |= hint(key)));
        let entries = match length {
            ..=FEW => Entries::Few(entries.collect()),
            _ => rarely(|| Entries::Many(Arc::new(entries.collect()))),
        };
        Self { entries, hints, is_as_stored: false }
    }

    /// The same keys, with what `change` makes of each value.
    pub fn map_values<W: Clone>(self, mut change: impl FnMut(V) -> W) -> Map<W> {
        Map::from_ordered(self.into_iter().map(|(key, value)| (key, change(value))))
    }

    fn open(&mut self) -> &mut Entries<V> {
        self.is_as_stored = false;
        &mut self.entries
    }

    /// A miss is no change.
    pub fn get_mut(&mut self, key: &str) -> Option<&mut V> {
        let index = match &self.entries {
            Entries::Few(few) => self.place(few, key)?,
            Entries::Many(many) => rarely(|| many.contains_key(key)).then_some(0)?,
        };
        match self.open() {
            Entries::Few(few) => Some(&mut few.make_mut()[index].1),
            Entries::Many(many) => rarely(|| Arc::make_mut(many).get_mut(key)),
        }
    }

    /// The value at `key`, which is the default if there was none.
    pub fn slot(&mut self, key: impl AsRef<str> + Into<Text>) -> &mut V
    where
        V: Default,
    {
        if let Entries::Few(few) = &mut self.entries
            && few.len() == FEW
        {
            self.entries = rarely(|| Entries::Many(Arc::new(mem::take(few).into_iter().collect())));
        }
        let found = if let Entries::Few(few) = &self.entries { self.place(few, key.as_ref()) } else { None };
        self.hints |= hint(key.as_ref());
        match self.open() {
            Entries::Few(few) => {
                let index = found.unwrap_or_else(|| {
                    let index = match few.last() {
                        Some((last, _)) if precedes(last, key.as_ref()) => few.len(),
                        _ => few.partition_point(|(each, _)| precedes(each, key.as_ref())),
                    };
                    if few.len() == few.capacity() {
                        few.reserve(LEAST_GROWTH);
                    }
                    few.insert(index, (key.into(), V::default()));
                    index
                });
                &mut few.make_mut()[index].1
            }
            Entries::Many(many) => rarely(|| Arc::make_mut(many).entry(key.into()).or_default()),
        }
    }

    pub fn insert(&mut self, key: impl AsRef<str> + Into<Text>, value: V)
    where
        V: Default,
    {
        *self.slot(key) = value;
    }

    /// Inserts unless the key is there.
    pub fn fill(&mut self, key: &str, value: impl FnOnce() -> V)
    where
        V: Default,
    {
        if !self.contains_key(key) {
            self.insert(key, value());
        }
    }

    /// A miss is no change.
    pub fn remove(&mut self, key: &str) -> Option<V> {
        let index = match &self.entries {
            Entries::Few(few) => self.place(few, key)?,
            Entries::Many(many) => rarely(|| many.contains_key(key)).then_some(0)?,
        };
        match self.open() {
            Entries::Few(few) => Some(few.remove(index).1),
            Entries::Many(many) => rarely(|| Arc::make_mut(many).remove(key)),
        }
    }

    pub fn retain(&mut self, mut keep: impl FnMut(&Text, &mut V) -> bool) {
        match self.open() {
            Entries::Few(few) => few.retain(|(key, value)| keep(key, value)),
            Entries::Many(many) => rarely(|| Arc::make_mut(many).retain(keep)),
        }
    }

    pub fn iter_mut(&mut self) -> IterMut<'_, V> {
        match self.open() {
            Entries::Few(few) => IterMut(Left(few.make_mut().iter_mut())),
            Entries::Many(many) => IterMut(Right(rarely(|| Arc::make_mut(many).iter_mut()))),
        }
    }

    pub fn values_mut(&mut self) -> impl Iterator<Item = &mut V> {
        self.iter_mut().map(|(_, value)| value)
    }
}

/// The order of keys. Names mostly differ in their first byte, which spares a call to `memcmp`.
#[inline]
pub fn precedes(one: &str, other: &str) -> bool {
    match (one.as_bytes().first(), other.as_bytes().first()) {
        (first, second) if first != second => first < second,
        _ => one < other,
    }
}

impl<V> Default for Map<V> {
    fn default() -> Self {
        Self::new()
    }
}

impl<V: PartialEq> PartialEq for Map<V> {
    fn eq(&self, other: &Self) -> bool {
        self.is_shared_with(other) || (self.len() == other.len() && self.iter().eq(other))
    }
}

impl<V: Eq> Eq for Map<V> {}

impl<V: Hash> Hash for Map<V> {
    fn hash<H: Hasher>(&self, state: &mut H) {
        state.write_usize(self.len());
        self.iter().for_each(|entry| entry.hash(state));
    }
}

impl<V: fmt::Debug> fmt::Debug for Map<V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_map().entries(self).finish()
    }
}

/// The last of a repeated key wins.
impl<K: AsRef<str> + Into<Text>, V: Clone + Default> Extend<(K, V)> for Map<V> {
    fn extend<I: IntoIterator<Item = (K, V)>>(&mut self, entries: I) {
        let entries = entries.into_iter();
        if let Entries::Few(few) = &mut self.entries {
            few.reserve(entries.size_hint().0.min(FEW));
        }
        entries.for_each(|(key, value)| self.insert(key, value));
    }
}

impl<K: AsRef<str> + Into<Text>, V: Clone + Default> FromIterator<(K, V)> for Map<V> {
    fn from_iter<I: IntoIterator<Item = (K, V)>>(entries: I) -> Self {
        let mut map = Self::new();
        map.extend(entries);
        map
    }
}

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
        self.0.as_mut().either(|few| few.next().map(|(key, value)| (key, value)), |many| rarely(|| many.next()))
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        self.0.as_ref().either(Iterator::size_hint, Iterator::size_hint)
    }
}

impl<V> DoubleEndedIterator for Iter<'_, V> {
    fn next_back(&mut self) -> Option<Self::Item> {
        self.0.as_mut().either(|few| few.next_back().map(|(key, value)| (key, value)), DoubleEndedIterator::next_back)
    }
}

pub struct IterMut<'a, V>(Either<slice::IterMut<'a, (Text, V)>, btree_map::IterMut<'a, Text, V>>);

impl<'a, V> Iterator for IterMut<'a, V> {
    type Item = (&'a Text, &'a mut V);

    #[inline]
    fn next(&mut self) -> Option<Self::Item> {
        self.0.as_mut().either(|few| few.next().map(|(key, value)| (&*key, value)), |many| rarely(|| many.next()))
    }
}

/// Keeps the code for trees out of every lookup and loop.
#[cold]
#[inline(never)]
fn rarely<T>(work: impl FnOnce() -> T) -> T {
    work()
}

/// Of no entries.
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

impl<'a, V> IntoIterator for &'a Map<V> {
    type Item = (&'a Text, &'a V);
    type IntoIter = Iter<'a, V>;

    fn into_iter(self) -> Self::IntoIter {
        self.iter()
    }
}

impl<'a, V: Clone> IntoIterator for &'a mut Map<V> {
    type Item = (&'a Text, &'a mut V);
    type IntoIter = IterMut<'a, V>;

    fn into_iter(self) -> Self::IntoIter {
        self.iter_mut()
    }
}

impl<V: Clone> IntoIterator for Map<V> {
    type Item = (Text, V);
    type IntoIter = ecow::vec::IntoIter<(Text, V)>;

    fn into_iter(self) -> Self::IntoIter {
        match self.entries {
            Entries::Few(few) => few.into_iter(),
            Entries::Many(many) => EcoVec::from_iter(Arc::unwrap_or_clone(many)).into_iter(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_acts_as_an_ordered_map_at_any_size_and_a_clone_never_changes() {
        let mut random = fastrand::Rng::with_seed(5);
        for keys in [4, FEW, 4 * FEW] {
            let (mut map, mut model) = (Map::<usize>::new(), BTreeMap::<Text, usize>::new());
            for step in 0..2000 {
                let key = match random.usize(..keys) {
                    0 => Text::default(),
                    number => {
                        format!("{}{}", ["", "a.", "a key that is too long to be inline "][number % 3], number).into()
                    }
                };
                let (clone, before) = (map.clone(), model.clone());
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
