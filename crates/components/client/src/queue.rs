//! The work queue of object keys, and the loop that reconciles them.

mod metrics;

use std::collections::{HashMap, HashSet, VecDeque};

use std::sync::Arc;
use std::time::{Duration, Instant};

use coracle_api::{Clock, ObjectKey, Reason, Result, Time, Timers};
use coracle_metrics::Metrics;
use futures::StreamExt;
use futures::future::BoxFuture;
use futures::stream::FuturesUnordered;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tracing::Instrument;

use self::metrics::QueueMetrics;
use crate::backoff::exponential_delay;
use crate::pacer::Pacer;

const MIN_RETRY_DELAY: Duration = Duration::from_millis(5);
const MAX_RETRY_DELAY: Duration = Duration::from_secs(30);

/// Says when to reconcile a key again after a reconcile that succeeded.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Requeue {
    /// Only when the key is added again.
    OnChange,
    /// At this time, or earlier if the key is added again.
    At(Time),
    /// Like `At`, for a key that is stuck and is only checked again. A long advance of the clock may put that off.
    Retry(Time),
}

impl From<Option<Time>> for Requeue {
    fn from(time: Option<Time>) -> Self {
        time.map_or(Self::OnChange, Self::At)
    }
}

/// The keys that a controller has to reconcile. A key is queued at most once, and is never reconciled twice at the same
/// time. Clones share the queue.
#[derive(Clone)]
pub struct WorkQueue {
    name: &'static str,
    clock: Clock,
    state: Arc<Mutex<State>>,
    added: Arc<Notify>,
    pacer: Pacer,
}

/// Reconciles one key.
type Reconciler<'a> = dyn Fn(ObjectKey) -> BoxFuture<'a, Result<Requeue>> + Send + Sync + 'a;

#[derive(Default)]
struct State {
    /// The keys that a worker may take, oldest first.
    ready: VecDeque<ObjectKey>,
    /// The keys that are ready, or will be when their current reconcile ends.
    dirty: HashSet<ObjectKey>,
    /// The keys that are being reconciled, or are resting after that.
    processing: HashSet<ObjectKey>,
    /// How many objects each current reconcile has visited, if it has said so.
    visited: HashMap<ObjectKey, usize>,
    timers: Timers<ObjectKey>,
    retries: Timers<ObjectKey>,
    /// How many times in a row each key's reconcile has failed.
    failures: HashMap<ObjectKey, u32>,
    metrics: Option<QueueMetrics>,
}

impl Drop for State {
    fn drop(&mut self) {
        self.metrics.iter().for_each(|metrics| _ = metrics.depth.dec_by(self.dirty.len() as i64));
    }
}

impl State {
    fn add(&mut self, key: ObjectKey) {
        if !self.dirty.insert(key.clone()) {
            return;
        }
        self.metrics.iter().for_each(QueueMetrics::record_add);
        if !self.processing.contains(&key) {
            self.ready.push_back(key);
        }
    }

    /// Queues the keys whose timers or retries are due, and returns the times of the next timer and the next retry.
    fn fire_timers(&mut self, now: Time) -> (Option<Time>, Option<Time>) {
        while let Some((_, key)) = self.timers.pop_due(now).or_else(|| self.retries.pop_due(now)) {
            self.add(key);
        }
        (self.timers.next(), self.retries.next())
    }

    fn take(&mut self) -> Option<ObjectKey> {
        let key = self.ready.pop_front()?;
        self.dirty.remove(&key);
        self.metrics.iter().for_each(|metrics| _ = metrics.depth.dec());
        self.timers.clear(&key);
        self.retries.clear(&key);
        self.processing.insert(key.clone());
        Some(key)
    }

    /// Ends a key's reconcile. `outcome` is `None` if it failed.
    fn finish(&mut self, key: ObjectKey, outcome: Option<Requeue>, now: Time) {
        let requeue = match outcome {
            Some(requeue) => {
                self.failures.remove(&key);
                requeue
            }
            None => {
                let failures = self.failures.entry(key.clone()).or_default();
                *failures = failures.saturating_add(1);
                Requeue::Retry(now + exponential_delay(MIN_RETRY_DELAY, *failures - 1).min(MAX_RETRY_DELAY))
            }
        };
        self.processing.remove(&key);
        if self.dirty.contains(&key) {
            self.ready.push_back(key);
        } else if let Requeue::At(time) = requeue {
            self.timers.set_earlier(key, time);
        } else if let Requeue::Retry(time) = requeue {
            self.retries.set_earlier(key, time);
        }
    }
}

impl WorkQueue {
    /// Creates an empty queue whose timers run on `clock`. `name` is the controller's name in logs and metrics.
    pub fn new(name: &'static str, clock: &Clock) -> Self {
        Self { name, clock: clock.clone(), state: Arc::default(), added: Arc::default(), pacer: Pacer::default() }
    }

    /// Records the queue's metrics in `metrics`. Call it while the queue is empty, or the depth will be wrong.
    pub fn with_metrics(self, metrics: &Metrics) -> Self {
        self.state.lock().metrics = Some(QueueMetrics::new(metrics, self.name));
        self
    }

    /// Times the rests of [`Self::pace`] on `pacer`.
    pub fn with_pacer(self, pacer: &Pacer) -> Self {
        Self { pacer: pacer.clone(), ..self }
    }

    /// Says that the key's current reconcile visits this many objects. The key then [rests](Pacer) before its next
    /// one. Do not use it where each change waits for the last reconcile, as in a rollout: every step would rest.
    pub fn pace(&self, key: &ObjectKey, objects: usize) {
        self.state.lock().visited.insert(key.clone(), objects);
    }

    /// Queues a key, unless it is already queued.
    pub fn add(&self, key: ObjectKey) {
        self.state.lock().add(key);
        self.added.notify_one();
    }

    /// Queues a key at `time`. If the key is reconciled before then, the timer is cancelled.
    pub fn add_at(&self, key: ObjectKey, time: Time) {
        self.state.lock().timers.set_earlier(key, time);
        self.added.notify_one();
    }

    /// Calls `reconcile` for up to `workers` keys at a time, until the future is dropped. A key whose reconcile fails
    /// is retried with an exponential back-off. Each call has a debug-level `reconcile` span.
    pub fn run<'a, F: Future<Output = Result<Requeue>> + Send + 'a>(
        &'a self,
        workers: usize,
        reconcile: impl Fn(ObjectKey) -> F + Send + Sync + 'a,
    ) -> BoxFuture<'a, ()> {
        self.run_boxed(workers, Box::new(move |key| Box::pin(reconcile(key))))
    }

    /// The loop is not generic, so it is compiled once and not for each controller.
    fn run_boxed<'a>(&'a self, workers: usize, reconcile: Box<Reconciler<'a>>) -> BoxFuture<'a, ()> {
        Box::pin(async move {
            let mut reconciles = FuturesUnordered::new();
            let mut rests = FuturesUnordered::new();
            loop {
                let (next_timer, next_retry) = self.state.lock().fire_timers(self.clock.now());
                while reconciles.len() < workers {
                    let Some(key) = self.state.lock().take() else { break };
                    let span = tracing::debug_span!("reconcile", controller = self.name, key = key.to_string());
                    let started = Instant::now();
                    let work = span.in_scope(|| reconcile(key.clone()));
                    reconciles.push(async move { self.finish(key, work.await, started) }.instrument(span));
                }
                tokio::select! {
                Some(rest) = reconciles.next() => rests.extend(rest),
                Some(()) = rests.next() => {}
                () = self.added.notified() => {}
                () = self.clock.sleep_until(next_timer.unwrap_or_default()), if next_timer.is_some() => {}
                () = self.clock.sleep_until_retry(next_retry.unwrap_or_default()), if next_retry.is_some() => {}
                }
                // With cached reads and an in-process server, nothing else might make this task yield.
                tokio::task::coop::consume_budget().await;
            }
        })
    }

    /// Logs the outcome of a reconcile, and schedules the key's next one. If the key must rest first, the returned
    /// future does that.
    fn finish(&self, key: ObjectKey, outcome: Result<Requeue>, started: Instant) -> Option<BoxFuture<'_, ()>> {
        // Fields are logged as strings, which any subscriber quotes. An error may hold a webhook's text.
        match &outcome {
            // These errors only mean that a cache was behind.
            Err(error) if error.is_conflict() || error.is_not_found() || error.is_already_exists() => {
                tracing::debug!(error = error.to_string(), "will retry");
            }
            // The server refuses writes while it restores a snapshot, which is no fault of the controller.
            Err(error) if matches!(&error.reason, Reason::Other(reason) if reason == "Restoring") => {}
            Err(error) => {
                tracing::warn!(controller = self.name, key = key.to_string(), error = error.to_string(), "will retry")
            }
            Ok(Requeue::OnChange) => tracing::debug!("reconciled"),
            Ok(Requeue::At(time) | Requeue::Retry(time)) => tracing::debug!(requeue_at = %time, "reconciled"),
        }
        let mut state = self.state.lock();
        state.metrics.iter().for_each(|metrics| metrics.record_reconcile(started.elapsed(), outcome.is_ok()));
        let outcome = outcome.ok();
        let Some(rest) = state.visited.remove(&key).and_then(|objects| self.pacer.rest(objects)) else {
            state.finish(key, outcome, self.clock.now());
            return None;
        };
        Some(Box::pin(async move {
            rest.await;
            self.state.lock().finish(key, outcome, self.clock.now());
        }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn queue() -> WorkQueue {
        WorkQueue::new("test", &Clock::frozen(Time::default()))
    }

    fn key(name: &str) -> ObjectKey {
        ObjectKey::cluster(name)
    }

    fn at(millis: u64) -> Time {
        Time::default() + Duration::from_millis(millis)
    }

    #[test]
    fn a_key_added_while_it_runs_runs_once_more_afterwards() {
        let queue = queue();
        let mut state = queue.state.lock();
        state.add(key("a"));
        state.add(key("a"));
        assert_eq!([state.take(), state.take()], [Some(key("a")), None]);
        state.add(key("a"));
        assert_eq!(state.take(), None);
        state.finish(key("a"), Some(Requeue::OnChange), at(0));
        assert_eq!([state.take(), state.take()], [Some(key("a")), None]);
    }

    #[test]
    fn retries_slow_down_until_one_succeeds() {
        let queue = queue();
        let mut state = queue.state.lock();
        let delays = [None, None, None, Some(Requeue::OnChange), None].map(|outcome| {
            state.add(key("a"));
            state.take();
            state.finish(key("a"), outcome, at(0));
            state.fire_timers(at(0)).1
        });
        assert_eq!(delays, [Some(at(5)), Some(at(10)), Some(at(20)), None, Some(at(5))]);
    }

    #[test]
    fn queues_of_one_name_share_a_depth_that_a_dropped_one_leaves() {
        let metrics = Metrics::default();
        let depth_is = |depth| metrics.text().contains(&format!("workqueue_depth{{name=\"test\"}} {depth}\n"));
        let [first, second] = [(); 2].map(|()| queue().with_metrics(&metrics));
        ["a", "a", "b"].into_iter().for_each(|name| first.add(key(name)));
        second.add(key("a"));
        assert!(depth_is(3), "{}", metrics.text());
        second.state.lock().take();
        assert!(depth_is(2));
        drop(first);
        assert!(depth_is(0));
    }

    #[tokio::test]
    async fn the_changes_during_a_rest_share_one_reconcile_and_hold_up_no_other_key() {
        let queue = queue();
        let reconciled = Mutex::new(Vec::new());
        let mut run = queue.run(1, |key| {
            queue.pace(&key, if key.name == "large" { usize::MAX } else { 1 });
            reconciled.lock().push(key.name);
            std::future::ready(Ok(Requeue::OnChange))
        });
        let mut run_until_idle = || {
            assert!(futures::FutureExt::now_or_never(tokio::task::coop::unconstrained(&mut run)).is_none());
            std::mem::take(&mut *reconciled.lock())
        };
        for expected in [&["large", "small"][..], &["small"], &["small"]] {
            ["large", "small"].into_iter().for_each(|name| queue.add(key(name)));
            assert_eq!(run_until_idle(), expected);
        }
        for expected in [&["large"][..], &[]] {
            assert!(queue.pacer.flush());
            assert_eq!(run_until_idle(), expected);
        }
        assert!(!queue.pacer.flush());
    }

    #[tokio::test]
    async fn timers_fire_in_order_when_the_clock_jumps() {
        let queue = queue();
        queue.add_at(key("late"), at(3_600_000));
        queue.add_at(key("early"), at(7_200_000));
        queue.add_at(key("early"), at(60_000));
        queue.clock.advance(Duration::from_secs(3600));
        let (sender, mut reconciled) = tokio::sync::mpsc::unbounded_channel();
        let run = queue.run(1, |key| {
            std::future::ready(sender.send(key).map(|()| Requeue::OnChange).map_err(coracle_api::Status::internal))
        });
        tokio::select! {
            () = run => unreachable!(),
            order = async { [reconciled.recv().await, reconciled.recv().await] } => assert_eq!(order, [Some(key("early")), Some(key("late"))]),
        }
    }
}
