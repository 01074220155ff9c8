//! The one source of cluster time.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::ops::Bound;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use tokio::sync::watch;

use crate::Time;

/// The longest real sleep between looks at the time, which bounds the error after the host's clock steps.
const LONGEST_NAP: Duration = Duration::from_secs(60);

/// The gRPC response header in which a server gives its clock's offset in microseconds, if it has one.
pub const CLOCK_OFFSET_HEADER: &str = "coracle-clock-offset";

/// Cluster time: the system's or a fixed instant, plus however far the clock was advanced. Clones share it.
#[derive(Clone, Debug, Default)]
pub struct Clock {
    frozen_at: Option<Time>,
    shift: watch::Sender<Shift>,
    alarms: Arc<Mutex<Alarms>>,
    /// When the latest stepped advance began.
    advance_start: watch::Sender<Option<Time>>,
}

#[derive(Clone, Copy, Debug, Default)]
struct Shift {
    advanced: Duration,
    /// How many [`Jump`]s there are.
    jumps: usize,
}

/// How many sleepers have each deadline.
type Alarms = BTreeMap<Time, usize>;

/// Keeps a deadline among the alarms for as long as its sleeper waits.
struct Alarm<'a>(&'a Clock, Time);

impl Drop for Alarm<'_> {
    fn drop(&mut self) {
        if let Entry::Occupied(mut sleepers) = self.0.alarms().entry(self.1) {
            *sleepers.get_mut() -= 1;
            if *sleepers.get() == 0 {
                sleepers.remove();
            }
        }
    }
}

/// A jump of the clock that its sleepers are still answering. It holds up [`Clock::now_after_jump`] until it is dropped.
pub struct Jump<'a>(&'a Clock);

impl Drop for Jump<'_> {
    fn drop(&mut self) {
        self.0.shift.send_modify(|shift| shift.jumps -= 1);
    }
}

impl Clock {
    /// Follows the system's time. Network delays and credentials use one of these that nobody advances.
    pub fn system() -> Self {
        Self::default()
    }

    /// Moves only by [`Clock::advance`].
    pub fn frozen(at: Time) -> Self {
        Self { frozen_at: Some(at), ..Self::default() }
    }

    pub fn now(&self) -> Time {
        self.unshifted() + self.shift.borrow().advanced
    }

    #[expect(clippy::disallowed_methods, reason = "this is the injected clock")]
    fn unshifted(&self) -> Time {
        self.frozen_at.unwrap_or_else(|| Time(jiff::Timestamp::now()))
    }

    /// Jumps ahead, and wakes every sleeper whose time has come.
    pub fn advance(&self, by: Duration) {
        drop(self.jump_to(self.offset().saturating_add(by)));
    }

    /// How far the clock has been advanced in all.
    pub fn offset(&self) -> Duration {
        self.shift.borrow().advanced
    }

    /// The offset that would make it `time` now. It is the present offset if `time` has passed.
    pub fn offset_at(&self, time: Time) -> Duration {
        time.since(self.unshifted()).max(self.offset())
    }

    /// Raises the offset, for a caller that can tell when the sleepers have done what they woke for.
    pub fn jump_to(&self, offset: Duration) -> Jump<'_> {
        self.shift.send_modify(|shift| {
            *shift = Shift { advanced: shift.advanced.max(offset), jumps: shift.jumps + 1 };
        });
        Jump(self)
    }

    /// The time, once the last jump has been answered. For whoever judges others by their silence.
    pub async fn now_after_jump(&self) -> Time {
        let landed = self.shift.subscribe().wait_for(|shift| shift.jumps == 0).await.map(|shift| *shift);
        self.unshifted() + landed.unwrap_or_default().advanced
    }

    /// The first deadline later than `after` that someone sleeps until.
    pub fn next_deadline(&self, after: Time) -> Option<Time> {
        self.alarms().range((Bound::Excluded(after), Bound::Unbounded)).next().map(|(deadline, _)| *deadline)
    }

    /// Tells the subscribers that a stepped advance begins now. The caller should let them run before its first step.
    pub fn announce_advance(&self) {
        self.advance_start.send_replace(Some(self.now()));
    }

    /// Returns a receiver of the time at which the latest stepped advance began. An advance that began earlier counts
    /// as a change, because it may still be running.
    ///
    /// A periodic task that normally sets no alarms can use this to set a few at the start of each advance.
    pub fn subscribe_to_advances(&self) -> watch::Receiver<Option<Time>> {
        let mut advances = self.advance_start.subscribe();
        if advances.borrow().is_some() {
            advances.mark_changed();
        }
        advances
    }

    fn alarms(&self) -> MutexGuard<'_, Alarms> {
        self.alarms.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub async fn sleep(&self, length: Duration) {
        self.sleep_until(self.now() + length).await;
    }

    /// Sets an alarm, at which a stepped advance stops.
    pub async fn sleep_until(&self, deadline: Time) {
        *self.alarms().entry(deadline).or_default() += 1;
        let _alarm = Alarm(self, deadline);
        self.sleep_until_coalesced(deadline).await;
    }

    /// Sleeps without an alarm, so a stepped advance may overshoot. For routines whose missed turns need no making up.
    pub async fn sleep_until_coalesced(&self, deadline: Time) {
        let mut jumps = self.shift.subscribe();
        loop {
            let left = deadline.since(self.now());
            if left.is_zero() {
                return;
            }
            // A jump and a timeout both mean only that it is worth looking again.
            let _ = tokio::time::timeout(left.min(LONGEST_NAP), jumps.changed()).await;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn advancing_wakes_only_the_sleepers_that_are_due() {
        let clock = Clock::frozen(Time::default());
        let sleeper = |hours: i64| {
            let clock = clock.clone();
            tokio::spawn(async move { clock.sleep_until(Time::default().plus_seconds(hours * 3600)).await })
        };
        let (due, later) = (sleeper(1), sleeper(2));
        tokio::task::yield_now().await;
        clock.advance(Duration::from_secs(3600));
        due.await.unwrap();
        assert!(!later.is_finished());
        assert_eq!(clock.next_deadline(Time::default()), Some(Time::default().plus_seconds(7200)));
        later.abort();
        later.await.unwrap_err();
        assert_eq!(clock.next_deadline(Time::default()), None);
    }
}
