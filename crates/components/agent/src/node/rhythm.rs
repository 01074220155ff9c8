//! The times of a routine's turns.

use std::time::Duration;

use coracle_api::Time;

/// A late turn does not delay the later ones, or each pause of the server would bunch more agents together.
pub(super) struct Rhythm {
    period: Duration,
    due: Time,
}

impl Rhythm {
    pub(super) fn new(period: Duration, head_start: f64, now: Time) -> Self {
        Self { period, due: now + period.mul_f64(1.0 - head_start) }
    }

    /// The first turn after `now`. Having missed a whole period, the routine begins afresh.
    pub(super) fn next(&mut self, now: Time) -> Time {
        if self.due <= now {
            self.due = if now.since(self.due) < self.period { self.due } else { now } + self.period;
        }
        self.due
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_late_turn_keeps_the_beat_and_a_missed_one_is_not_made_up() {
        let at = |seconds| Time::default().plus_seconds(seconds);
        let mut rhythm = Rhythm::new(Duration::from_secs(10), 0.5, at(0));
        assert_eq!([0, 1, 5, 18, 100].map(|now| rhythm.next(at(now))), [5, 5, 15, 25, 110].map(at));
    }
}
