//! The work queue, and the loop that reconciles its keys.

mod meters;

use std::collections::{BTreeSet, HashMap, HashSet, VecDeque};
use std::fmt::Display;
use std::hash::Hash;
use std::sync::Arc;
use std::time::{Duration, Instant};

use coracle_api::{Clock, ObjectKey, Result, Time};
use coracle_metrics::Metrics;
use futures::StreamExt;
use futures::stream::FuturesUnordered;
use parking_lot::Mutex;
use tokio::sync::Notify;

use self::meters::Meters;
use crate::backoff::doubled;

const FIRST_RETRY: Duration = Duration::from_millis(5);
const LONGEST_RETRY: Duration = Duration::from_secs(30);

/// When a reconciled key needs another look, if nothing changes before.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Next {
    OnChange,
    At(Time),
}

impl From<Option<Time>> for Next {
    fn from(time: Option<Time>) -> Self {
        time.map_or(Self::OnChange, Self::At)
    }
}

/// Keys that need reconciling. A key waits at most once, and is never worked on twice at the same time.
#[derive(Clone)]
pub struct Queue<K = ObjectKey> {
    name: &'static str,
    clock: Clock,
    state: Arc<Mutex<State<K>>>,
    added: Arc<Notify>,
}

struct State<K> {
    ready: VecDeque<K>,
    /// Keys that are ready, or will be when their current run ends.
    wanted: HashSet<K>,
    running: HashSet<K>,
    timers: BTreeSet<(Time, K)>,
    timer_of: HashMap<K, Time>,
    failures: HashMap<K, u32>,
    meters: Option<Meters>,
}

impl<K> Drop for State<K> {
    fn drop(&mut self) {
        self.meters.iter().for_each(|meters| _ = meters.depth.dec_by(self.wanted.len() as i64));
    }
}

impl<K: Clone + Ord + Hash> State<K> {
    fn add(&mut self, key: K) {
        if !self.wanted.insert(key.clone()) {
            return;
        }
        self.meters.iter().for_each(Meters::added);
        if !self.running.contains(&key) {
            self.ready.push_back(key);
        }
    }

    fn set_timer(&mut self, key: K, time: Time) {
        let time = self.clear_timer(&key).map_or(time, |earlier| earlier.min(time));
        self.timer_of.insert(key.clone(), time);
        self.timers.insert((time, key));
    }

    fn clear_timer(&mut self, key: &K) -> Option<Time> {
        let time = self.timer_of.remove(key)?;
        self.timers.remove(&(time, key.clone()));
        Some(time)
    }

    /// Readies the keys that are due, and returns when the next will be.
    fn fire_timers(&mut self, now: Time) -> Option<Time> {
        while let Some((_, key)) = self.timers.first().filter(|(time, _)| *time <= now).cloned() {
            self.clear_timer(&key);
            self.add(key);
        }
        self.timers.first().map(|(time, _)| *time)
    }

    fn take(&mut self) -> Option<K> {
        let key = self.ready.pop_front()?;
        self.wanted.remove(&key);
        self.meters.iter().for_each(|meters| _ = meters.depth.dec());
        self.clear_timer(&key);
        self.running.insert(key.clone());
        Some(key)
    }

    fn finish(&mut self, key: K, outcome: Option<Next>, now: Time) {
        let next = match outcome {
            Some(next) => {
                self.failures.remove(&key);
                next
            }
            None => {
                let failures = self.failures.entry(key.clone()).or_default();
                *failures = failures.saturating_add(1);
                Next::At(now + doubled(FIRST_RETRY, *failures - 1).min(LONGEST_RETRY))
            }
        };
        self.running.remove(&key);
        if self.wanted.contains(&key) {
            self.ready.push_back(key);
        } else if let Next::At(time) = next {
            self.set_timer(key, time);
        }
    }
}

impl<K: Clone + Ord + Hash + Display> Queue<K> {
    /// `name` is the controller's, for logs.
    pub fn new(name: &'static str, clock: &Clock) -> Self {
        let state = State {
            ready: VecDeque::new(),
            wanted: HashSet::new(),
            running: HashSet::new(),
            timers: BTreeSet::new(),
            timer_of: HashMap::new(),
            failures: HashMap::new(),
            meters: None,
        };
        Self { name, clock: clock.clone(), state: Arc::new(Mutex::new(state)), added: Arc::default() }
    }

    /// Counts a queue that is still empty among these metrics.
    pub fn measured(self, metrics: &Metrics) -> Self {
        self.state.lock().meters = Some(Meters::new(metrics, self.name));
        self
    }

    pub fn add(&self, key: K) {
        self.state.lock().add(key);
        self.added.notify_one();
    }

    /// Reconciles the key no later than `time`. An earlier run takes the place of this one.
    pub fn add_at(&self, key: K, time: Time) {
        self.state.lock().set_timer(key, time);
        self.added.notify_one();
    }

    /// Reconciles up to `workers` keys at a time, for ever. A failure is retried after a growing delay.
    pub async fn run<F: Future<Output = Result<Next>>>(&self, workers: usize, reconcile: impl Fn(K) -> F) {
        let mut running = FuturesUnordered::new();
        loop {
            let alarm = self.state.lock().fire_timers(self.clock.now());
            while running.len() < workers {
                let Some(key) = self.state.lock().take() else { break };
                let (began, work) = (Instant::now(), Box::pin(reconcile(key.clone())));
                running.push(async move { (key, work.await, began) });
            }
            tokio::select! {
                Some((key, outcome, began)) = running.next() => self.finish(key, outcome, began),
                () = self.added.notified() => {}
                () = self.clock.sleep_until(alarm.unwrap_or_default()), if alarm.is_some() => {}
            }
            tokio::task::coop::consume_budget().await;
        }
    }

    fn finish(&self, key: K, outcome: Result<Next>, began: Instant) {
        // Strings, because a test's own subscriber quotes those. An error may hold a webhook's text.
        match &outcome {
            // These only mean that a cache was behind.
            Err(error) if error.is_conflict() || error.is_not_found() || error.is_already_exists() => {
                tracing::debug!(controller = self.name, key = key.to_string(), error = error.to_string(), "will retry");
            }
            Err(error) if matches!(&error.reason, coracle_api::Reason::Other(reason) if reason == "Restoring") => {}
            Err(error) => {
                tracing::warn!(controller = self.name, key = key.to_string(), error = error.to_string(), "will retry")
            }
            Ok(_) => {}
        }
        let mut state = self.state.lock();
        state.meters.iter().for_each(|meters| meters.worked(began.elapsed(), outcome.is_ok()));
        state.finish(key, outcome.ok(), self.clock.now());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn queue() -> Queue<&'static str> {
        Queue::new("test", &Clock::frozen(Time::default()))
    }

    fn at(millis: u64) -> Time {
        Time::default() + Duration::from_millis(millis)
    }

    #[test]
    fn a_key_added_while_it_runs_runs_once_more_afterwards() {
        let queue = queue();
        let mut state = queue.state.lock();
        state.add("a");
        state.add("a");
        assert_eq!([state.take(), state.take()], [Some("a"), None]);
        state.add("a");
        assert_eq!(state.take(), None);
        state.finish("a", Some(Next::OnChange), at(0));
        assert_eq!([state.take(), state.take()], [Some("a"), None]);
    }

    #[test]
    fn retries_slow_down_until_one_succeeds() {
        let queue = queue();
        let mut state = queue.state.lock();
        let delays = [None, None, None, Some(Next::OnChange), None].map(|outcome| {
            state.add("a");
            state.take();
            state.finish("a", outcome, at(0));
            state.fire_timers(at(0))
        });
        assert_eq!(delays, [Some(at(5)), Some(at(10)), Some(at(20)), None, Some(at(5))]);
    }

    #[test]
    fn queues_of_one_name_share_a_depth_that_a_dropped_one_leaves() {
        let metrics = Metrics::default();
        let depth_is = |depth| metrics.text().contains(&format!("workqueue_depth{{name=\"test\"}} {depth}\n"));
        let [first, second] = [(); 2].map(|()| queue().measured(&metrics));
        ["a", "a", "b"].into_iter().for_each(|key| first.add(key));
        second.add("a");
        assert!(depth_is(3), "{}", metrics.text());
        second.state.lock().take();
        assert!(depth_is(2));
        drop(first);
        assert!(depth_is(0));
    }

    #[tokio::test]
    async fn timers_fire_in_order_when_the_clock_jumps() {
        let queue = queue();
        queue.add_at("late", at(3_600_000));
        queue.add_at("early", at(7_200_000));
        queue.add_at("early", at(60_000));
        queue.clock.advance(Duration::from_secs(3600));
        let (told, mut heard) = tokio::sync::mpsc::unbounded_channel();
        let run = queue.run(1, |key| {
            std::future::ready(told.send(key).map(|()| Next::OnChange).map_err(coracle_api::Status::internal))
        });
        tokio::select! {
            () = run => unreachable!(),
            order = async { [heard.recv().await, heard.recv().await] } => assert_eq!(order, [Some("early"), Some("late")]),
        }
    }
}
