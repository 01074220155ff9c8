//! The injected clock. Every component reads the time from it, so that tests can freeze or advance cluster time.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::ops::Bound;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use tokio::sync::watch;

use crate::Time;

/// A sleeper reads the clock again at least this often. That bounds how late it wakes if the system clock is stepped.
const MAX_REAL_SLEEP: Duration = Duration::from_secs(60);

/// The gRPC response header in which a server gives its clock's offset in microseconds, if it has one.
pub const CLOCK_OFFSET_HEADER: &str = "coracle-clock-offset";

/// The source of cluster time: the system time or a frozen instant, plus the offset by which it has been advanced.
/// Clones share the same offset and sleepers.
#[derive(Clone, Debug, Default)]
pub struct Clock {
    frozen_at: Option<Time>,
    shift: watch::Sender<OffsetState>,
    deadlines: Arc<Mutex<Deadlines>>,
    /// When the latest stepped advance began.
    advance_start: watch::Sender<Option<Time>>,
}

#[derive(Clone, Copy, Debug, Default)]
struct OffsetState {
    advanced: Duration,
    /// The number of [`Jump`] guards that are alive.
    jumps: usize,
}

/// The number of sleepers that wait for each deadline.
type Deadlines = BTreeMap<Time, usize>;

/// Keeps a deadline registered with the clock until its sleeper wakes or is cancelled.
struct DeadlineGuard<'a>(&'a Clock, Time);

impl Drop for DeadlineGuard<'_> {
    fn drop(&mut self) {
        if let Entry::Occupied(mut sleepers) = self.0.deadlines().entry(self.1) {
            *sleepers.get_mut() -= 1;
            if *sleepers.get() == 0 {
                sleepers.remove();
            }
        }
    }
}

/// A guard for a clock advance that the woken tasks are still reacting to. [`Clock::now_after_jump`] waits until it is
/// dropped.
pub struct Jump<'a>(&'a Clock);

impl Drop for Jump<'_> {
    fn drop(&mut self) {
        self.0.shift.send_modify(|shift| shift.jumps -= 1);
    }
}

impl Clock {
    /// Returns a clock that follows the system time. Network timeouts and credentials use one that is never advanced.
    pub fn system() -> Self {
        Self::default()
    }

    /// Returns a clock that stays at `at` until [`Clock::advance`] moves it.
    pub fn frozen(at: Time) -> Self {
        Self { frozen_at: Some(at), ..Self::default() }
    }

    /// Returns the current cluster time.
    pub fn now(&self) -> Time {
        self.base_time() + self.shift.borrow().advanced
    }

    #[expect(clippy::disallowed_methods, reason = "this is the injected clock")]
    fn base_time(&self) -> Time {
        self.frozen_at.unwrap_or_else(|| Time(jiff::Timestamp::now()))
    }

    /// Moves the clock forward and wakes every sleeper whose deadline has passed.
    pub fn advance(&self, by: Duration) {
        drop(self.jump_to(self.offset().saturating_add(by)));
    }

    /// Returns the total amount by which the clock has been advanced.
    pub fn offset(&self) -> Duration {
        self.shift.borrow().advanced
    }

    /// Returns the offset at which the clock would read `time`, or the current offset if `time` has already passed.
    pub fn offset_at(&self, time: Time) -> Duration {
        time.since(self.base_time()).max(self.offset())
    }

    /// Raises the offset to `offset`. The caller drops the returned guard once the woken tasks have finished their
    /// work.
    pub fn jump_to(&self, offset: Duration) -> Jump<'_> {
        self.shift.send_modify(|shift| {
            *shift = OffsetState { advanced: shift.advanced.max(offset), jumps: shift.jumps + 1 };
        });
        Jump(self)
    }

    /// Waits until no [`Jump`] is in progress, and returns the time. Code that detects missed heartbeats uses this.
    /// Otherwise it could see the new time before the senders have had a chance to renew.
    pub async fn now_after_jump(&self) -> Time {
        let state = self.shift.subscribe().wait_for(|shift| shift.jumps == 0).await.map(|shift| *shift);
        self.base_time() + state.unwrap_or_default().advanced
    }

    /// Returns the earliest deadline after `after` that a caller of [`Clock::sleep_until`] is waiting for.
    pub fn next_deadline(&self, after: Time) -> Option<Time> {
        self.deadlines().range((Bound::Excluded(after), Bound::Unbounded)).next().map(|(deadline, _)| *deadline)
    }

    /// Tells the subscribers that a stepped advance begins now. The caller should let them run before its first step.
    pub fn announce_advance(&self) {
        self.advance_start.send_replace(Some(self.now()));
    }

    /// Returns a receiver of the time at which the latest stepped advance began. An advance that began earlier counts
    /// as a change, because it may still be running.
    ///
    /// A periodic task that normally registers no deadlines can use this to register a few when an advance starts.
    pub fn subscribe_to_advances(&self) -> watch::Receiver<Option<Time>> {
        let mut advances = self.advance_start.subscribe();
        if advances.borrow().is_some() {
            advances.mark_changed();
        }
        advances
    }

    fn deadlines(&self) -> MutexGuard<'_, Deadlines> {
        self.deadlines.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Sleeps for `length` of cluster time. See [`Clock::sleep_until`].
    pub async fn sleep(&self, length: Duration) {
        self.sleep_until(self.now() + length).await;
    }

    /// Sleeps until `deadline` and registers it, so that an advance in steps pauses there.
    pub async fn sleep_until(&self, deadline: Time) {
        *self.deadlines().entry(deadline).or_default() += 1;
        let _guard = DeadlineGuard(self, deadline);
        self.sleep_until_coalesced(deadline).await;
    }

    /// Sleeps until `deadline` without registering it, so an advance in steps may skip past it. Periodic work such as
    /// heartbeats uses this: skipping an hour then runs the work once, and not once for each missed period.
    pub async fn sleep_until_coalesced(&self, deadline: Time) {
        let mut jumps = self.shift.subscribe();
        loop {
            let left = deadline.since(self.now());
            if left.is_zero() {
                return;
            }
            // Both an advance and the timeout only mean that the clock must be read again.
            let _ = tokio::time::timeout(left.min(MAX_REAL_SLEEP), jumps.changed()).await;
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
        let due = sleeper(1);
        let later = sleeper(2);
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
