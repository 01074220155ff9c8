//! A clock for the controller under test, which follows the cluster's.

use std::collections::{BTreeMap, HashMap};
use std::fmt;
use std::panic::Location;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use anyhow::Context;
use coracle_api::Time;
use coracle_proto::v1::{FollowClockRequest, FollowClockResponse};
use futures::StreamExt;
use tokio::runtime::Handle;
use tokio::sync::watch;
use tokio::task::JoinSet;

use crate::connection::Connection;
use crate::error::Result;

/// The cluster's time, with timers that [`advance`](crate::Controls::advance) fires. Clones share one connection.
///
/// It runs with the system's clock, and jumps when the cluster's does. An advance pauses at each of its timers, until
/// the same call in the source sets another, or no client has made a request for 250 ms. So a loop runs once for each
/// period that is skipped, if slower work holds [`working`](Self::working). Once the cluster has stopped, the clock
/// only runs on.
///
/// # Examples
///
/// ```
/// use std::time::Duration;
///
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> coracle::Result<()> {
/// let cluster = coracle::Cluster::builder().api_only().start().await?;
/// let clock = cluster.clock().await?;
/// let requeue = tokio::spawn(clock.sleep(Duration::from_secs(3600)));
/// cluster.advance(Duration::from_secs(3600)).await?;
/// requeue.await.unwrap();
/// # Ok(())
/// # }
/// ```
#[derive(Clone)]
pub struct Clock {
    state: watch::Sender<State>,
    /// Dropping the set ends the task that receives the cluster's time.
    _task: Arc<JoinSet<()>>,
}

/// A deadline, and a number that tells equal deadlines apart.
type TimerKey = (Time, u64);
/// The call that set a timer.
type CallSite = &'static Location<'static>;

#[derive(Default)]
struct State {
    latest: FollowClockResponse,
    timers: BTreeMap<TimerKey, CallSite>,
    timers_set: u64,
    /// How many timers have fired and not been followed by a new one from the same call. Their tasks may still be
    /// working, even if they have set other timers, such as a timeout for that work.
    unanswered: HashMap<CallSite, usize>,
    /// How many results of [`Clock::working`] exist.
    guards: usize,
}

impl State {
    fn now(&self) -> Time {
        let received = Time::default() + Duration::from_micros(self.latest.time_micros.unsigned_abs());
        received.max(coracle_api::Clock::system().now() + Duration::from_micros(self.latest.offset_micros))
    }

    fn receive(&mut self, latest: FollowClockResponse) {
        if latest.offset_micros > self.latest.offset_micros {
            self.unanswered.clear();
        }
        self.latest = latest;
        self.fire_due_timers();
    }

    fn fire_due_timers(&mut self) {
        let pending = self.timers.split_off(&(self.now(), u64::MAX));
        for site in std::mem::replace(&mut self.timers, pending).into_values() {
            *self.unanswered.entry(site).or_default() += 1;
        }
    }

    fn answer(&mut self, site: CallSite) {
        if let Some(count @ 2..) = self.unanswered.remove(site) {
            self.unanswered.insert(site, count - 1);
        }
    }

    fn report(&self) -> FollowClockRequest {
        let micros = |(deadline, _): &TimerKey| (*deadline + Duration::from_nanos(999)).0.as_microsecond();
        FollowClockRequest {
            seen: self.latest.sequence,
            next_micros: self.timers.keys().next().map(micros),
            busy: !self.unanswered.is_empty(),
            working: self.guards > 0,
        }
    }
}

/// Keeps a deadline known to the cluster until it is due, or until its sleep is dropped.
struct Timer {
    clock: Clock,
    key: TimerKey,
}

impl Timer {
    async fn wait(self) {
        let mut changes = self.clock.state.subscribe();
        loop {
            let left = {
                let state = changes.borrow_and_update();
                state.timers.contains_key(&self.key).then(|| self.key.0.since(state.now()))
            };
            match left {
                None => return,
                Some(Duration::ZERO) => self.clock.state.send_modify(State::fire_due_timers),
                // Both a change and the timeout only mean that the state must be read again.
                Some(left) => drop(tokio::time::timeout(left, changes.changed()).await),
            }
        }
    }
}

impl Drop for Timer {
    fn drop(&mut self) {
        self.clock.state.send_if_modified(|state| state.timers.remove(&self.key).is_some());
    }
}

/// Makes an advance wait until it is dropped. See [`Clock::working`].
#[derive(Debug)]
#[must_use = "an advance waits only until this is dropped"]
pub struct WorkGuard(Clock);

impl Drop for WorkGuard {
    fn drop(&mut self) {
        self.0.state.send_modify(|state| state.guards -= 1);
    }
}

impl Clock {
    pub(crate) async fn follow(connection: &Connection) -> Result<Self> {
        let (state, changes) = watch::channel(State::default());
        let reports = futures::stream::unfold(changes, |mut changes| async move {
            changes.changed().await.ok()?;
            let report = changes.borrow_and_update().report();
            Some((report, changes))
        });
        let mut times = connection.follow_clock(reports.boxed()).await?;
        let first = times.message().await?.context("the cluster is stopping")?;
        state.send_modify(|state| state.receive(first));
        let mut task = JoinSet::new();
        let shared = state.clone();
        task.spawn(async move {
            while let Ok(Some(latest)) = times.message().await {
                shared.send_modify(|state| state.receive(latest));
            }
        });
        Ok(Self { state, _task: Arc::new(task) })
    }

    /// Returns the cluster's time, without a call to the cluster.
    pub fn now(&self) -> SystemTime {
        SystemTime::UNIX_EPOCH + self.state.borrow().now().since(Time::default())
    }

    /// Waits for `duration` of the cluster's time. As with Tokio's `sleep`, the time counts from this call.
    #[track_caller]
    pub fn sleep(&self, duration: Duration) -> impl Future<Output = ()> + Send + use<> {
        self.set_timer(|now| now + duration).wait()
    }

    /// Waits until the cluster's time is `deadline`.
    #[track_caller]
    pub fn sleep_until(&self, deadline: SystemTime) -> impl Future<Output = ()> + Send + use<> {
        self.set_timer(|_| Time::default() + deadline.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default()).wait()
    }

    /// Makes an advance wait for the caller, who may then go longer than 250 ms without a request.
    ///
    /// Hold the guard during a reconcile, and drop it before you sleep on this clock. An advance waits for at most ten
    /// seconds, and for half as long after each time that it gives up.
    pub fn working(&self) -> WorkGuard {
        self.state.send_modify(|state| state.guards += 1);
        WorkGuard(self.clone())
    }

    #[track_caller]
    fn set_timer(&self, deadline: impl FnOnce(Time) -> Time) -> Timer {
        let site = Location::caller();
        // The first timer that a woken task sets ends the wait for it, but the task may go on to set an earlier one. So
        // the clock reports work until the task has yielded, which is when the runtime gets to a newly spawned task.
        let is_answer = self.state.borrow().unanswered.contains_key(site);
        let working = is_answer.then(|| self.working());
        let mut key = TimerKey::default();
        self.state.send_modify(|state| {
            let now = state.now();
            state.timers_set += 1;
            key = (deadline(now), state.timers_set);
            if key.0 > now {
                state.timers.insert(key, site);
                state.answer(site);
            }
        });
        if let (Some(working), Ok(runtime)) = (working, Handle::try_current()) {
            runtime.spawn(async move { drop(working) });
        }
        Timer { clock: self.clone(), key }
    }
}

impl fmt::Debug for Clock {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_struct("Clock").field("now", &self.now()).finish_non_exhaustive()
    }
}
