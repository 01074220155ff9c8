//! The times at which keys are to be queued again.

use std::collections::{BTreeSet, HashMap};

use coracle_api::{ObjectKey, Time};

/// Holds at most one time for each key.
#[derive(Default)]
pub(super) struct Timers {
    by_time: BTreeSet<(Time, ObjectKey)>,
    by_key: HashMap<ObjectKey, Time>,
}

impl Timers {
    /// Sets the key's timer, unless it has an earlier one.
    pub(super) fn set(&mut self, key: ObjectKey, time: Time) {
        let time = self.clear(&key).map_or(time, |earlier| earlier.min(time));
        self.by_key.insert(key.clone(), time);
        self.by_time.insert((time, key));
    }

    pub(super) fn clear(&mut self, key: &ObjectKey) -> Option<Time> {
        let (key, time) = self.by_key.remove_entry(key)?;
        self.by_time.remove(&(time, key));
        Some(time)
    }

    /// Returns the time of the earliest timer.
    pub(super) fn next(&self) -> Option<Time> {
        self.by_time.first().map(|(time, _)| *time)
    }

    /// Removes the earliest timer and returns its key, if it is due.
    pub(super) fn pop_due(&mut self, now: Time) -> Option<ObjectKey> {
        self.next().filter(|time| *time <= now)?;
        let (_, key) = self.by_time.pop_first()?;
        self.by_key.remove(&key);
        Some(key)
    }
}
