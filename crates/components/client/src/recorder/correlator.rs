//! Remembers which events were written recently, so that a repeat raises a count and does not create another Event.
//!
//! Only a hash of each event is kept, because a process may have 5,000 recorders.

use std::collections::HashMap;
use std::hash::{BuildHasher, Hash, RandomState};
use std::time::Duration;

use coracle_api::Time;

/// Events are remembered in two generations. When the recent one is this large or this old, it replaces the older one.
const MAX_GENERATION_SIZE: usize = 2048;
const MAX_GENERATION_AGE: Duration = Duration::from_hours(1);

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct StoredEvent {
    /// The end of the stored event's name.
    pub(super) name_suffix: u64,
    pub(super) count: i32,
}

#[derive(Default)]
pub(super) struct Correlator {
    hasher: RandomState,
    recent: HashMap<u64, StoredEvent>,
    older: HashMap<u64, StoredEvent>,
    recent_since: Time,
    last_name_suffix: u64,
}

impl Correlator {
    pub(super) fn get(&self, event: &impl Hash) -> Option<StoredEvent> {
        let hash = self.hasher.hash_one(event);
        self.recent.get(&hash).or_else(|| self.older.get(&hash)).copied()
    }

    pub(super) fn remember(&mut self, event: &impl Hash, stored: StoredEvent, now: Time) {
        if self.recent.len() >= MAX_GENERATION_SIZE || now.since(self.recent_since) > MAX_GENERATION_AGE {
            self.older = std::mem::take(&mut self.recent);
            self.recent_since = now;
        }
        self.recent.insert(self.hasher.hash_one(event), stored);
    }

    /// Returns the suffix for a new Event's name. Suffixes rise strictly, because kubectl shows the events of one
    /// second in the order of their names.
    pub(super) fn next_name_suffix(&mut self, time: Time) -> u64 {
        self.last_name_suffix =
            u64::try_from(time.0.as_nanosecond()).unwrap_or_default().max(self.last_name_suffix + 1);
        self.last_name_suffix
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_event_is_forgotten_once_it_is_two_generations_old() {
        let mut correlator = Correlator::default();
        let stored = StoredEvent { name_suffix: 1, count: 2 };
        let remembered = [1, 2, 3].map(|step| {
            correlator.remember(&step, stored, Time::default().plus_seconds(step * 4000));
            correlator.get(&1_i64)
        });
        assert_eq!(remembered, [Some(stored), Some(stored), None]);
    }
}
