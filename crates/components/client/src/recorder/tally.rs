//! Which events were written lately, and how often. Each takes a few words, since a process may have 5,000 recorders.

use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};
use std::time::Duration;

use coracle_api::Time;

use super::Event;

/// An event is remembered until there have been this many others, or for this long, and at most for twice that.
const GENERATION: (usize, Duration) = (2048, Duration::from_hours(1));

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Stored {
    /// The end of the stored event's name.
    pub(super) stamp: u64,
    pub(super) count: i32,
}

#[derive(Default)]
pub(super) struct Tally {
    hasher: RandomState,
    recent: HashMap<u64, Stored>,
    older: HashMap<u64, Stored>,
    recent_since: Time,
    last_stamp: u64,
}

impl Tally {
    pub(super) fn get(&self, event: &Event) -> Option<Stored> {
        let hash = self.hasher.hash_one(event);
        self.recent.get(&hash).or_else(|| self.older.get(&hash)).copied()
    }

    pub(super) fn note(&mut self, event: &Event, stored: Stored, now: Time) {
        if self.recent.len() >= GENERATION.0 || now.since(self.recent_since) > GENERATION.1 {
            (self.older, self.recent_since) = (std::mem::take(&mut self.recent), now);
        }
        self.recent.insert(self.hasher.hash_one(event), stored);
    }

    /// Stamps rise strictly, because kubectl shows the events of one second in the order of their names.
    pub(super) fn stamp(&mut self, time: Time) -> u64 {
        self.last_stamp = u64::try_from(time.0.as_nanosecond()).unwrap_or_default().max(self.last_stamp + 1);
        self.last_stamp
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_event_is_forgotten_once_it_is_two_generations_old() {
        let event = |message: i64| Event {
            subject: Default::default(),
            r#type: "Normal",
            reason: String::new(),
            message: message.to_string(),
        };
        let (mut tally, stored) = (Tally::default(), Stored { stamp: 1, count: 2 });
        let remembered = [1, 2, 3].map(|step| {
            tally.note(&event(step), stored, Time::default().plus_seconds(step * 4000));
            tally.get(&event(1))
        });
        assert_eq!(remembered, [Some(stored), Some(stored), None]);
    }
}
