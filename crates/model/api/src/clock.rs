//! The injected clock. Every component reads the time from it, so that tests can freeze or advance cluster time.

mod sleepers;

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use tokio::sync::{Notify, watch};

use self::sleepers::{Alarm, SleeperKey, Sleepers};
use crate::Time;

/// A sleeper reads the clock again at least this often. That bounds how late it wakes if the system clock is stepped.
const MAX_REAL_SLEEP: Duration = Duration::from_secs(60);

/// The gRPC response header in which a server gives its clock's offset in microseconds, if it has one.
pub const CLOCK_OFFSET_HEADER: &str = "coracle-clock-offset";

/// The source of cluster time: the system time or a frozen instant, plus the offset by which it has been advanced.
/// Clones share the same offset and sleepers.
#[derive(Clone, Debug, Default)]
pub struct Clock(Arc<Shared>);

#[derive(Debug, Default)]
struct Shared {
    frozen_at: Option<Time>,
    shift: watch::Sender<OffsetState>,
    sleepers: Mutex<Sleepers>,
    /// When the latest stepped advance began.
    advance_start: watch::Sender<Option<Time>>,
    /// The latest suspension of periodic work.
    suspension: watch::Sender<Option<Suspension>>,
}

#[derive(Clone, Copy, Debug, Default)]
struct OffsetState {
    advanced: Duration,
    /// The number of [`Jump`] guards that are alive.
    jumps: usize,
}

/// Keeps a sleeper registered with the clock until it wakes or is cancelled.
struct SleeperGuard<'a>(&'a Clock, SleeperKey);

impl Drop for SleeperGuard<'_> {
    fn drop(&mut self) {
        self.0.sleepers().remove(self.1);
    }
}

/// A guard for a clock advance that the woken tasks are still reacting to. [`Clock::now_after_jump`] waits until it is
/// dropped.
pub struct Jump<'a> {
    clock: &'a Clock,
    /// The time just after the jump. Every sleeper whose deadline is not later has been woken.
    pub reached: Time,
}

impl Drop for Jump<'_> {
    fn drop(&mut self) {
        self.clock.0.shift.send_modify(|shift| shift.jumps -= 1);
    }
}

/// A part of an advance in which work that each node repeats, such as its heartbeat, is not done again at each pause.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Suspension {
    /// When it began.
    pub start: Time,
    /// When it ended, or `None` while it lasts.
    pub end: Option<Time>,
}

/// Ends a [`Suspension`] when it is dropped.
pub struct SuspensionGuard<'a>(&'a Clock);

impl Drop for SuspensionGuard<'_> {
    fn drop(&mut self) {
        let end = Some(self.0.now());
        self.0.0.suspension.send_modify(|latest| *latest = latest.map(|suspension| Suspension { end, ..suspension }));
        self.0.sleepers().wake_all();
    }
}

impl Clock {
    /// Returns a clock that follows the system time. Network timeouts and credentials use one that is never advanced.
    pub fn system() -> Self {
        Self::default()
    }

    /// Returns a clock that stays at `at` until [`Clock::advance`] moves it.
    pub fn frozen(at: Time) -> Self {
        Self(Arc::new(Shared { frozen_at: Some(at), ..Shared::default() }))
    }

    /// Returns the current cluster time.
    pub fn now(&self) -> Time {
        self.base_time() + self.0.shift.borrow().advanced
    }

    #[expect(clippy::disallowed_methods, reason = "this is the injected clock")]
    fn base_time(&self) -> Time {
        self.0.frozen_at.unwrap_or_else(|| Time(jiff::Timestamp::now()))
    }

    /// Moves the clock forward and wakes every sleeper whose deadline has passed.
    pub fn advance(&self, by: Duration) {
        drop(self.jump_to(self.offset().saturating_add(by)));
    }

    /// Returns the total amount by which the clock has been advanced.
    pub fn offset(&self) -> Duration {
        self.0.shift.borrow().advanced
    }

    /// Returns the offset at which the clock would read `time`, or the current offset if `time` has already passed.
    pub fn offset_at(&self, time: Time) -> Duration {
        time.since(self.base_time()).max(self.offset())
    }

    /// Raises the offset to `offset`. The caller drops the returned guard once the woken tasks have finished their
    /// work.
    pub fn jump_to(&self, offset: Duration) -> Jump<'_> {
        self.0.shift.send_modify(|shift| {
            *shift = OffsetState { advanced: shift.advanced.max(offset), jumps: shift.jumps + 1 };
        });
        let reached = self.now();
        // A sleeper that is not due has to shorten its real timer too. During a suspension that is left to the end, or
        // each pause would wake every node's sleepers.
        if self.suspension().is_some_and(|suspension| suspension.end.is_none()) {
            self.sleepers().wake_due(reached);
        } else {
            self.sleepers().wake_all();
        }
        Jump { clock: self, reached }
    }

    /// Waits until no [`Jump`] is in progress, and returns the time. Code that detects missed heartbeats uses this.
    /// Otherwise it could see the new time before the senders have had a chance to renew.
    pub async fn now_after_jump(&self) -> Time {
        let state = self.0.shift.subscribe().wait_for(|shift| shift.jumps == 0).await.map(|shift| *shift);
        self.base_time() + state.unwrap_or_default().advanced
    }

    /// Returns the earliest deadline after `after` that a caller of [`Clock::sleep_until`] is waiting for.
    pub fn next_deadline(&self, after: Time) -> Option<Time> {
        self.sleepers().next_alarm(Alarm::Timer, after)
    }

    /// Returns the earliest deadline after `after` that a caller of [`Clock::sleep_until_retry`] is waiting for.
    pub fn next_retry(&self, after: Time) -> Option<Time> {
        self.sleepers().next_alarm(Alarm::Retry, after)
    }

    /// Tells the subscribers that a stepped advance begins now. The caller should let them run before its first step.
    pub fn announce_advance(&self) {
        self.0.advance_start.send_replace(Some(self.now()));
    }

    /// Returns a receiver of the time at which the latest stepped advance began. An advance that began earlier counts
    /// as a change, because it may still be running.
    ///
    /// A periodic task that normally registers no deadlines can use this to register a few when an advance starts.
    pub fn subscribe_to_advances(&self) -> watch::Receiver<Option<Time>> {
        let mut advances = self.0.advance_start.subscribe();
        if advances.borrow().is_some() {
            advances.mark_changed();
        }
        advances
    }

    /// Suspends periodic work until the guard is dropped. There must be only one suspension at a time.
    pub fn suspend_periodic_work(&self) -> SuspensionGuard<'_> {
        self.0.suspension.send_replace(Some(Suspension { start: self.now(), end: None }));
        SuspensionGuard(self)
    }

    /// Returns the latest suspension, which may have ended.
    pub fn suspension(&self) -> Option<Suspension> {
        *self.0.suspension.borrow()
    }

    /// Waits for the end of the current suspension, if there is one and `time` lies within it. A periodic task passes
    /// the time of its last turn to take one turn in each suspension, or the present time to take none.
    pub async fn wait_while_suspended(&self, time: Time) {
        let applies = |suspension: Suspension| suspension.end.is_none() && suspension.start <= time;
        // The wait cannot fail, because `self` holds the sender.
        drop(self.0.suspension.subscribe().wait_for(|latest| !latest.is_some_and(applies)).await);
    }

    fn sleepers(&self) -> MutexGuard<'_, Sleepers> {
        self.0.sleepers.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Sleeps for `length` of cluster time. See [`Clock::sleep_until`].
    pub async fn sleep(&self, length: Duration) {
        self.sleep_until(self.now() + length).await;
    }

    /// Sleeps until `deadline` and registers it, so that an advance in steps pauses there.
    pub async fn sleep_until(&self, deadline: Time) {
        self.sleep_with(Some(Alarm::Timer), deadline).await;
    }

    /// Sleeps until it is time to try again something that has failed or is stuck. An advance in steps pauses there, or
    /// somewhat later if nothing else has happened for long.
    pub async fn sleep_until_retry(&self, deadline: Time) {
        self.sleep_with(Some(Alarm::Retry), deadline).await;
    }

    /// Sleeps until `deadline` without registering it, so an advance in steps may skip past it. Periodic work such as
    /// heartbeats uses this: skipping an hour then runs the work once, and not once for each missed period.
    pub async fn sleep_until_coalesced(&self, deadline: Time) {
        self.sleep_with(None, deadline).await;
    }

    async fn sleep_with(&self, alarm: Option<Alarm>, deadline: Time) {
        let wake = Arc::new(Notify::new());
        let _guard = SleeperGuard(self, self.sleepers().insert(alarm, deadline, wake.clone()));
        loop {
            let left = deadline.since(self.now());
            if left.is_zero() {
                return;
            }
            // Both an advance and the timeout only mean that the clock must be read again.
            let _ = tokio::time::timeout(left.min(MAX_REAL_SLEEP), wake.notified()).await;
        }
    }
}

#[cfg(test)]
mod tests {
    use std::pin::pin;
    use std::sync::atomic::{AtomicUsize, Ordering};
    use std::task::{Context, Wake, Waker};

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

    #[derive(Default)]
    struct WakeCount(AtomicUsize);

    impl Wake for WakeCount {
        fn wake(self: Arc<Self>) {
            self.0.fetch_add(1, Ordering::SeqCst);
        }
    }

    #[tokio::test]
    async fn a_suspension_holds_periodic_work_and_wakes_a_sleeper_only_when_it_is_due() {
        let at = |seconds| Time::default().plus_seconds(seconds);
        let clock = Clock::frozen(at(1));
        let suspension = clock.suspend_periodic_work();
        let wakes = Arc::<WakeCount>::default();
        let waker = Waker::from(wakes.clone());
        let context = &mut Context::from_waker(&waker);
        let mut sleep = pin!(clock.sleep_until_retry(at(4)));
        let counts = [(); 3].map(|()| {
            assert!(sleep.as_mut().poll(context).is_pending());
            assert_eq!([clock.next_deadline(at(0)), clock.next_retry(at(0))], [None, Some(at(4))]);
            clock.advance(Duration::from_secs(1));
            wakes.0.load(Ordering::SeqCst)
        });
        assert_eq!(counts, [0, 0, 1]);

        assert!(pin!(clock.wait_while_suspended(at(0))).poll(context).is_ready());
        let mut held = pin!(clock.wait_while_suspended(at(1)));
        assert!(held.as_mut().poll(context).is_pending());
        drop(suspension);
        assert!(held.poll(context).is_ready());
        assert_eq!(clock.suspension(), Some(Suspension { start: at(1), end: Some(at(4)) }));
    }
}
