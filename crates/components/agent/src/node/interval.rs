//! The schedule of a periodic task, on the cluster's clock.

use std::time::Duration;

use coracle_api::Time;

/// Like Tokio's `Interval`, but it only computes times. A late tick does not delay the later ones. Otherwise each pause
/// of the API server would bunch more agents together.
pub(super) struct Interval {
    period: Duration,
    due: Time,
}

impl Interval {
    /// Creates a schedule whose first tick comes early by the fraction `phase_offset` of the period.
    pub(super) fn new(period: Duration, phase_offset: f64, now: Time) -> Self {
        Self { period, due: now + period.mul_f64(1.0 - phase_offset) }
    }

    /// Returns the first tick after `now`. If a whole period was missed, the schedule starts again from `now`.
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
    fn a_late_tick_keeps_the_schedule_and_a_missed_one_is_skipped() {
        let at = |seconds| Time::default().plus_seconds(seconds);
        let mut interval = Interval::new(Duration::from_secs(10), 0.5, at(0));
        assert_eq!([0, 1, 5, 18, 100].map(|now| interval.next(at(now))), [5, 5, 15, 25, 110].map(at));
    }
}
