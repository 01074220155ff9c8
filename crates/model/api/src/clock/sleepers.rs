//! The tasks that sleep on a clock, in the order of their deadlines.

use std::collections::BTreeMap;
use std::ops::Bound;
use std::sync::Arc;

use tokio::sync::Notify;

use crate::Time;

/// Why an advance should pause at a sleeper's deadline.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Alarm {
    Timer,
    Retry,
}

/// A sleeper's alarm and deadline, and a number that makes the key unique.
pub(super) type SleeperKey = (Option<Alarm>, Time, u64);

#[derive(Debug, Default)]
pub(super) struct Sleepers {
    by_key: BTreeMap<SleeperKey, Arc<Notify>>,
    last_number: u64,
}

impl Sleepers {
    pub(super) fn insert(&mut self, alarm: Option<Alarm>, deadline: Time, wake: Arc<Notify>) -> SleeperKey {
        self.last_number += 1;
        let key = (alarm, deadline, self.last_number);
        self.by_key.insert(key, wake);
        key
    }

    pub(super) fn remove(&mut self, key: SleeperKey) {
        self.by_key.remove(&key);
    }

    /// Returns the earliest deadline with this alarm that is later than `after`.
    pub(super) fn next_alarm(&self, alarm: Alarm, after: Time) -> Option<Time> {
        let mut later = self.by_key.range((Bound::Excluded((Some(alarm), after, u64::MAX)), Bound::Unbounded));
        later.next().filter(|(key, _)| key.0 == Some(alarm)).map(|(key, _)| key.1)
    }

    /// Wakes the sleepers whose deadlines are not later than `now`.
    pub(super) fn wake_due(&self, now: Time) {
        for alarm in [None, Some(Alarm::Timer), Some(Alarm::Retry)] {
            let due = (alarm, Time(jiff::Timestamp::MIN), 0)..=(alarm, now, u64::MAX);
            self.by_key.range(due).for_each(|(_, wake)| wake.notify_one());
        }
    }

    pub(super) fn wake_all(&self) {
        self.by_key.values().for_each(|wake| wake.notify_one());
    }
}
