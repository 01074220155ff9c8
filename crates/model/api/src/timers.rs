//! Keys that become due at a time of their own.

use std::borrow::Borrow;
use std::collections::{BTreeMap, BTreeSet};

use crate::Time;

/// Holds at most one time for each key, and finds the earliest without visiting the others.
pub struct Timers<K> {
    by_time: BTreeSet<(Time, K)>,
    by_key: BTreeMap<K, Time>,
}

impl<K> Default for Timers<K> {
    fn default() -> Self {
        Self { by_time: BTreeSet::new(), by_key: BTreeMap::new() }
    }
}

impl<K: Ord + Clone> Timers<K> {
    /// Sets the key's timer, in place of any that it has.
    pub fn set(&mut self, key: K, time: Time) {
        self.clear(&key);
        self.by_key.insert(key.clone(), time);
        self.by_time.insert((time, key));
    }

    /// Sets the key's timer, unless it has an earlier one.
    pub fn set_earlier(&mut self, key: K, time: Time) {
        if self.by_key.get(&key).is_none_or(|planned| time < *planned) {
            self.set(key, time);
        }
    }

    /// Removes the key's timer, if it has one.
    pub fn clear<Q: Ord + ?Sized>(&mut self, key: &Q)
    where
        K: Borrow<Q>,
    {
        if let Some((key, time)) = self.by_key.remove_entry(key) {
            self.by_time.remove(&(time, key));
        }
    }

    /// Returns the time of the earliest timer.
    pub fn next(&self) -> Option<Time> {
        self.by_time.first().map(|(time, _)| *time)
    }

    /// Returns the keys that are due, earliest first, and keeps their timers.
    pub fn due(&self, now: Time) -> impl Iterator<Item = &K> {
        self.by_time.iter().take_while(move |(time, _)| *time <= now).map(|(_, key)| key)
    }

    /// Removes and returns the earliest timer.
    pub fn pop(&mut self) -> Option<(Time, K)> {
        self.by_time.pop_first().inspect(|(_, key)| _ = self.by_key.remove(key))
    }

    /// Like [`Self::pop`], if that timer is due.
    pub fn pop_due(&mut self, now: Time) -> Option<(Time, K)> {
        self.next().filter(|time| *time <= now).and_then(|_| self.pop())
    }

    /// Returns the timers of `first` and of every greater key, in the order of the keys.
    pub fn starting_at(&self, first: &K) -> impl Iterator<Item = (&K, &Time)> {
        self.by_key.range(first..)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_key_has_one_time_and_keys_become_due_in_order() {
        let at = |seconds| Time::default().plus_seconds(seconds);
        let mut timers = Timers::default();
        for (key, seconds) in [("postponed", 1), ("postponed", 9), ("kept", 3), ("moved", 8), ("cleared", 1)] {
            timers.set(key, at(seconds));
        }
        timers.set_earlier("kept", at(7));
        timers.set_earlier("moved", at(2));
        timers.clear("cleared");
        assert_eq!(Vec::from_iter(timers.due(at(8)).copied()), ["moved", "kept"]);
        assert_eq!([2, 2].map(|now| timers.pop_due(at(now))), [Some((at(2), "moved")), None]);
        assert_eq!(Vec::from_iter(timers.starting_at(&"l")), [(&"postponed", &at(9))]);
        assert_eq!(timers.next(), Some(at(3)));
    }
}
