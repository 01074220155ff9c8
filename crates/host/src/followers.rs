//! Keeps the clocks of clients in step with the cluster's, and tells an advance where their timers are.
//!
//! The server cannot see what a follower does after a timer has fired. So the follower says whether it may be busy, and
//! is believed for as long as some client makes requests. One that knows that it is working is believed without them.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use coracle_api::{Clock, Time};
use coracle_proto::v1::{FollowClockRequest, FollowClockResponse};
use coracle_server_controls::Controls;
use futures::StreamExt;
use futures::stream::BoxStream;
use tokio::sync::watch;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use tonic::{Result, Streaming};

/// A follower that takes longer to answer is not waited for again until it has caught up.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(5);
/// A busy follower is taken to have finished when neither it nor any client has done anything for this long.
const QUIET_PERIOD: Duration = Duration::from_millis(250);
/// How long an advance waits at first for a busy follower while clients keep making requests. The timeout halves each
/// time that it expires, so that an advance with many pauses still ends.
pub(crate) const INITIAL_BUSY_TIMEOUT: Duration = Duration::from_secs(10);

type States = BTreeMap<u64, FollowerState>;

/// The clients that have called `FollowClock`.
pub(crate) struct Followers {
    clock: Clock,
    controls: Arc<Controls>,
    /// Each change makes every follower's stream send the time.
    sequence: watch::Sender<u64>,
    states: watch::Sender<States>,
    next_id: AtomicU64,
}

struct FollowerState {
    report: FollowClockRequest,
    /// When the follower's timers last changed.
    changed_at: Instant,
    /// The last message that the follower did not answer in time.
    missed: u64,
}

impl FollowerState {
    fn is_responsive(&self) -> bool {
        self.report.seen >= self.missed
    }

    fn owes_answer(&self, sequence: u64) -> bool {
        self.is_responsive() && self.report.seen < sequence
    }
}

/// One follower's call. Dropping it removes the follower.
struct Follower {
    id: u64,
    clock: Clock,
    sequence: watch::Receiver<u64>,
    states: watch::Sender<States>,
    reports: Streaming<FollowClockRequest>,
}

impl Followers {
    pub(crate) fn new(clock: Clock, controls: Arc<Controls>) -> Self {
        Self { clock, controls, sequence: watch::Sender::new(1), states: Default::default(), next_id: 0.into() }
    }

    /// Adds a follower for as long as the returned stream lasts. It ends with `reports`, or with the cluster.
    pub(crate) fn add(
        &self,
        reports: Streaming<FollowClockRequest>,
        stopping: CancellationToken,
    ) -> BoxStream<'static, Result<FollowClockResponse>> {
        let id = self.next_id.fetch_add(1, Relaxed);
        let state = FollowerState { report: FollowClockRequest::default(), changed_at: Instant::now(), missed: 0 };
        self.states.send_modify(|states| states.extend([(id, state)]));
        let mut sequence = self.sequence.subscribe();
        sequence.mark_changed();
        let follower = Follower { id, clock: self.clock.clone(), sequence, states: self.states.clone(), reports };
        let times =
            futures::stream::unfold(follower, async |mut follower| Some((Ok(follower.next().await?), follower)));
        times.take_until(stopping.cancelled_owned()).boxed()
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.states.borrow().is_empty()
    }

    /// Returns the earliest timer of any follower that is later than `after`.
    pub(crate) fn next_deadline(&self, after: Time) -> Option<Time> {
        let states = self.states.borrow();
        let timers = states.values().filter(|state| state.is_responsive()).filter_map(|state| state.report.next_micros);
        let times = timers.map(|micros| Time::default() + Duration::from_micros(micros.try_into().unwrap_or_default()));
        times.filter(|time| *time > after).min()
    }

    /// Sends the time to every follower, and waits until they have acted on it. Returns whether there are any.
    pub(crate) async fn synchronize(&self, busy_timeout: &mut Duration) -> bool {
        self.sequence.send_modify(|sequence| *sequence += 1);
        if self.is_empty() {
            return false;
        }
        let sequence = *self.sequence.borrow();
        if timeout(ANSWER_TIMEOUT, self.wait_for_answers(sequence)).await.is_err() {
            tracing::warn!("a follower of the clock has not answered in {ANSWER_TIMEOUT:?}, so its timers are skipped");
            self.states.send_modify(|states| {
                states
                    .values_mut()
                    .filter(|state| state.owes_answer(sequence))
                    .for_each(|state| state.missed = sequence);
            });
        }
        if timeout(*busy_timeout, self.wait_while_busy()).await.is_err() {
            *busy_timeout = (*busy_timeout / 2).max(QUIET_PERIOD);
        }
        true
    }

    async fn wait_for_answers(&self, sequence: u64) {
        // The wait cannot fail, because `self` holds the sender.
        drop(
            self.states.subscribe().wait_for(|states| !states.values().any(|state| state.owes_answer(sequence))).await,
        );
    }

    async fn wait_while_busy(&self) {
        let mut states = self.states.subscribe();
        loop {
            let is_working = |state: &FollowerState| state.is_responsive() && state.report.working;
            // The wait cannot fail, because `self` holds the sender.
            drop(states.wait_for(|states| !states.values().any(is_working)).await);
            let is_busy = |state: &&FollowerState| state.is_responsive() && (state.report.busy || state.report.working);
            let changed_at = states.borrow_and_update().values().filter(is_busy).map(|state| state.changed_at).max();
            let quiet_for = changed_at.map(|at| at.elapsed().min(self.controls.clients_quiet_for()));
            let Some(left) = quiet_for.and_then(|quiet_for| QUIET_PERIOD.checked_sub(quiet_for)) else { return };
            // Both a report and the timeout only mean that the states must be read again.
            drop(timeout(left, states.changed()).await);
        }
    }
}

impl Follower {
    /// Takes in the follower's reports until there is a time to send. Returns `None` if the follower has left.
    async fn next(&mut self) -> Option<FollowClockResponse> {
        loop {
            tokio::select! {
                report = self.reports.message() => self.record(report.ok()??),
                changed = self.sequence.changed() => break changed.ok()?,
            }
        }
        let sequence = *self.sequence.borrow_and_update();
        let offset_micros = self.clock.offset().as_micros().try_into().unwrap_or(u64::MAX);
        Some(FollowClockResponse { sequence, time_micros: self.clock.now().0.as_microsecond(), offset_micros })
    }

    fn record(&self, report: FollowClockRequest) {
        self.states.send_modify(|states| {
            let Some(state) = states.get_mut(&self.id) else { return };
            if state.report != (FollowClockRequest { seen: state.report.seen, ..report }) {
                state.changed_at = Instant::now();
            }
            state.report = report;
        });
    }
}

impl Drop for Follower {
    fn drop(&mut self) {
        self.states.send_modify(|states| states.retain(|id, _| *id != self.id));
    }
}
