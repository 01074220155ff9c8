//! Schedules the syncs of autoscalers that are at rest.
//!
//! Metrics cannot be watched, so every autoscaler is synced once in each period. If each sync set an alarm, advancing
//! the clock by a month would pause 170,000 times. So an autoscaler whose syncs have long had the same outcome sets
//! none, until an advance begins or something changes in its namespace.

use std::collections::{BTreeMap, BTreeSet};

use coracle_api::{Clock, ObjectKey, Time};
use coracle_client::WorkQueue;
use parking_lot::Mutex;
use tokio::sync::Notify;

/// The autoscalers that are at rest, each with the time of its next sync.
pub(super) struct RestingSchedule {
    queue: WorkQueue,
    due: Mutex<DueTimes>,
    added: Notify,
}

#[derive(Default)]
struct DueTimes {
    by_key: BTreeMap<ObjectKey, Time>,
    by_time: BTreeSet<(Time, ObjectKey)>,
}

impl DueTimes {
    fn remove(&mut self, key: &ObjectKey) {
        if let Some((key, time)) = self.by_key.remove_entry(key) {
            self.by_time.remove(&(time, key));
        }
    }
}

impl RestingSchedule {
    pub(super) fn new(queue: WorkQueue) -> Self {
        Self { queue, due: Mutex::default(), added: Notify::new() }
    }

    /// Syncs the autoscaler at `time`, or at the first pause of an advance after that.
    pub(super) fn add(&self, key: ObjectKey, time: Time) {
        let mut due = self.due.lock();
        due.remove(&key);
        due.by_key.insert(key.clone(), time);
        due.by_time.insert((time, key));
        self.added.notify_one();
    }

    /// Sets an alarm for the next sync of each autoscaler in a namespace.
    pub(super) fn wake_namespace(&self, namespace: &str) {
        let mut due = self.due.lock();
        if due.by_key.is_empty() {
            return;
        }
        let first = ObjectKey::new(namespace, "");
        while let Some((key, time)) = due.by_key.range(&first..).next().filter(|(key, _)| key.namespace == namespace) {
            let key = key.clone();
            self.queue.add_at(key.clone(), *time);
            due.remove(&key);
        }
    }

    /// Hands the autoscalers that are due by `limit`, or all of them, to the work queue.
    fn wake(&self, limit: Option<Time>) {
        let mut due = self.due.lock();
        while let Some((time, key)) =
            due.by_time.first().filter(|(time, _)| limit.is_none_or(|limit| *time <= limit)).cloned()
        {
            due.remove(&key);
            self.queue.add_at(key, time);
        }
    }

    pub(super) async fn run(&self, clock: &Clock) {
        let mut advances = clock.subscribe_to_advances();
        loop {
            let next = self.due.lock().by_time.first().map(|(time, _)| *time);
            tokio::select! {
                () = self.added.notified() => {}
                Ok(()) = advances.changed() => self.wake(None),
                () = clock.sleep_until_coalesced(next.unwrap_or_default()), if next.is_some() => {
                    self.wake(Some(clock.now()));
                }
            }
        }
    }
}
