//! Advances the cluster's clock from one alarm to the next, and waits for the components to become idle.
//!
//! The timekeeper knows nothing of what the components do. Each sets an alarm on the clock for any time that an advance
//! must not skip.

use std::sync::Arc;
use std::time::{Duration, Instant};

use coracle_api::{Clock, SuspensionGuard, Time};
use coracle_apiserver::Server;
use coracle_server_controls::Controls;
use tokio::sync::Mutex;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use tonic::{Result, Status};

use crate::activity::ActivityTracker;
use crate::errors::internal;
use crate::followers::{Followers, INITIAL_BUSY_TIMEOUT};
use crate::recent_writes;

const MAX_ADVANCE: Duration = Duration::from_secs(100 * 366 * 86_400);
/// How long to wait for the runtime to become idle while a client keeps the server busy. The timeout halves each time
/// that it expires, so that an advance with many stops still ends.
const INITIAL_IDLE_TIMEOUT: Duration = Duration::from_secs(1);
const MIN_IDLE_TIMEOUT: Duration = Duration::from_millis(10);
/// When a client keeps the server busy, the components get at most this much more time to finish their calls.
const DRAIN_TIMEOUT: Duration = Duration::from_millis(100);
/// Components that stay busy for this long, with no client writing, are assumed to be in a loop.
const MAX_BUSY_TIME: Duration = Duration::from_secs(60);
/// While only retries happen and none changes anything, the pauses for them are at least the length of that stretch,
/// divided by this, apart. A day with a stuck object then has about 70 pauses, and a year has about 130.
const RETRY_SPACING_DIVISOR: u32 = 10;

pub(crate) struct Timekeeper {
    pub(crate) clock: Clock,
    pub(crate) followers: Followers,
    server: Arc<Server>,
    controls: Arc<Controls>,
    activity: ActivityTracker,
    /// Allows only one advance at a time.
    advancing: Mutex<()>,
    /// This is cancelled before the components stop. Their alarms go with them, so an advance would otherwise take what
    /// is left for an idle cluster and report success.
    pub(crate) stopping: CancellationToken,
}

impl Timekeeper {
    pub(crate) fn new(clock: Clock, server: Arc<Server>, controls: Arc<Controls>, activity: ActivityTracker) -> Self {
        let followers = Followers::new(clock.clone(), controls.clone());
        Self {
            clock,
            followers,
            server,
            controls,
            activity,
            advancing: Mutex::default(),
            stopping: CancellationToken::new(),
        }
    }

    /// Moves the clock forward by `by`. It stops at each alarm on the way, and waits there until the components and
    /// the clock's followers are idle.
    pub(crate) async fn advance(&self, by: Duration) -> Result<()> {
        if by > MAX_ADVANCE {
            return Err(Status::invalid_argument("the clock moves by at most 100 years at a time"));
        }
        let _guard = self.advancing.lock().await;
        let mut idle_timeout = INITIAL_IDLE_TIMEOUT;
        self.clock.announce_advance();
        self.wait_for_idle_within(&mut idle_timeout).await?;
        let mut busy_timeout = INITIAL_BUSY_TIMEOUT;
        self.synchronize_followers(&mut idle_timeout, &mut busy_timeout).await?;
        let mut reached = self.clock.now();
        let mut end = reached + by;
        let latest_end = end + by / 10;
        // A follower may compare a Lease with the clock at any pause, and may remove the cause of a failure without a
        // request. So while there is one, no heartbeat is suspended and no retry is put off.
        let mut suspension = (reached < end && self.followers.is_empty()).then(|| self.clock.suspend_periodic_work());
        let mut unchanged_since = reached;
        // The clock also runs during a pause, and may pass the end. A last step must still wait for the heartbeats.
        while reached < end || suspension.is_some() {
            let follower_timer = self.followers.next_deadline(reached);
            let timer = [self.clock.next_deadline(reached), follower_timer].into_iter().flatten().fold(end, Time::min);
            let earliest_retry = reached + reached.since(unchanged_since) / RETRY_SPACING_DIVISOR;
            let stop = self.clock.next_retry(reached).map_or(timer, |retry| retry.max(earliest_retry).min(timer));
            let changes = self.controls.change_count();
            let ending = suspension.take_if(|_| stop == end || !self.followers.is_empty());
            reached = self.step(stop, ending, &mut idle_timeout).await?;
            self.synchronize_followers(&mut idle_timeout, &mut busy_timeout).await?;
            if stop == timer || suspension.is_none() || self.controls.change_count() != changes {
                unchanged_since = reached;
            }
            // A follower sets its next timer during the pause, so each turn of a loop comes a little later than its
            // period says. Without the same delay to the end, an hour would hold only five turns of ten minutes.
            if follower_timer == Some(stop) && stop < end {
                end = latest_end.min(end + self.clock.now().since(stop));
            }
        }
        Ok(())
    }

    /// Lets the followers act on the time, and then the components on what the followers wrote.
    async fn synchronize_followers(&self, idle_timeout: &mut Duration, busy_timeout: &mut Duration) -> Result<()> {
        if self.followers.synchronize(busy_timeout).await {
            self.wait_for_idle_within(idle_timeout).await
        } else {
            Ok(())
        }
    }

    /// Moves the clock to `time` in one step, so that every timer before it fires at once.
    pub(crate) async fn jump_to(&self, time: Time) -> Result<()> {
        let _guard = self.advancing.lock().await;
        self.wait_for_idle().await?;
        self.step(time, None, &mut { INITIAL_IDLE_TIMEOUT }).await?;
        self.synchronize_followers(&mut { INITIAL_IDLE_TIMEOUT }, &mut { INITIAL_BUSY_TIMEOUT }).await
    }

    /// Jumps to `stop` and lets the components react. Returns the time just after the jump. A suspension that is
    /// `ending` ends with the jump, so that the heartbeats which it held come before the next check of the nodes.
    async fn step(&self, stop: Time, ending: Option<SuspensionGuard<'_>>, idle_timeout: &mut Duration) -> Result<Time> {
        self.require_running()?;
        let jump = self.server.jump_to(stop).await.map_err(internal)?;
        let reached = jump.reached;
        drop(ending);
        self.wait_for_idle_within(idle_timeout).await?;
        // Tasks that judge others by their silence, such as the node monitor, run only once the jump is dropped.
        drop(jump);
        self.wait_for_idle_within(idle_timeout).await.map(|()| reached)
    }

    fn require_running(&self) -> Result<()> {
        if self.stopping.is_cancelled() { Err(Status::unavailable("the cluster is stopping")) } else { Ok(()) }
    }

    /// Waits until the components are idle, or for a limited time if a client keeps the server busy.
    pub(crate) async fn wait_for_idle(&self) -> Result<()> {
        self.wait_for_idle_within(&mut { INITIAL_IDLE_TIMEOUT }).await
    }

    async fn wait_for_idle_within(&self, idle_timeout: &mut Duration) -> Result<()> {
        let started = Instant::now();
        loop {
            let since = Instant::now();
            let calls = self.activity.calls();
            if timeout(*idle_timeout, self.activity.wait_until_idle()).await.is_ok() {
                return self.require_running();
            }
            if !self.activity.has_called_since(calls) || recent_writes::has_client(&self.controls, since) {
                *idle_timeout = (*idle_timeout / 2).max(MIN_IDLE_TIMEOUT);
                self.drain_component_calls().await;
                return self.require_running();
            }
            if started.elapsed() > MAX_BUSY_TIME {
                return Err(self.not_settled_error(started));
            }
        }
    }

    /// Lets other tasks run until the components make no call during a turn. The idle timeout counts real time, so on
    /// a loaded machine it can expire before a component that the last jump woke has run at all.
    async fn drain_component_calls(&self) {
        let started = Instant::now();
        loop {
            let calls = self.activity.calls();
            tokio::task::yield_now().await;
            if !self.activity.has_called_since(calls) || started.elapsed() > DRAIN_TIMEOUT {
                return;
            }
        }
    }

    /// Waits until the components are idle and nothing but heartbeats has been written for `window`.
    pub(crate) async fn settle(&self, window: Duration, limit: Duration) -> Result<()> {
        let started = Instant::now();
        let real_clock = Clock::system();
        let settled = async {
            loop {
                self.activity.wait_until_idle().await;
                let left = recent_writes::last(&self.controls).and_then(|last| window.checked_sub(last.elapsed()));
                let Some(left) = left else { return };
                real_clock.sleep(left).await;
            }
        };
        timeout(limit, settled)
            .await
            .map_err(|_| self.not_settled_error(started.checked_sub(window).unwrap_or(started)))?;
        self.require_running()
    }

    fn not_settled_error(&self, since: Instant) -> Status {
        let cause = recent_writes::describe(&self.controls, since);
        let cause = cause.unwrap_or_else(|| "nothing was written, but the server was never idle".to_owned());
        Status::deadline_exceeded(format!("the cluster did not settle in time: {cause}"))
    }
}
