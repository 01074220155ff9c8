//! Schedules the syncs of autoscalers that are at rest.
//!
//! Metrics cannot be watched, so every autoscaler is synced once in each period. If each sync set an alarm, advancing
//! the clock by a month would pause 170,000 times. So an autoscaler whose syncs have long had the same outcome sets
//! none, until an advance begins or something changes in its namespace.

use coracle_api::{Clock, ObjectKey, Time, Timers};
use coracle_client::WorkQueue;
use parking_lot::Mutex;
use tokio::sync::Notify;

/// The autoscalers that are at rest, each with the time of its next sync.
pub(super) struct RestingSchedule {
    queue: WorkQueue,
    due: Mutex<Timers<ObjectKey>>,
    added: Notify,
}

impl RestingSchedule {
    pub(super) fn new(queue: WorkQueue) -> Self {
        Self { queue, due: Mutex::default(), added: Notify::new() }
    }

    /// Syncs the autoscaler at `time`, or at the first pause of an advance after that.
    pub(super) fn add(&self, key: ObjectKey, time: Time) {
        self.due.lock().set(key, time);
        self.added.notify_one();
    }

    /// Sets an alarm for the next sync of each autoscaler in a namespace.
    pub(super) fn wake_namespace(&self, namespace: &str) {
        let mut due = self.due.lock();
        if due.next().is_none() {
            return;
        }
        let first = ObjectKey::new(namespace, "");
        let in_namespace = due.starting_at(&first).take_while(|(key, _)| key.namespace == namespace);
        for (key, time) in Vec::from_iter(in_namespace.map(|(key, time)| (key.clone(), *time))) {
            due.clear(&key);
            self.queue.add_at(key, time);
        }
    }

    /// Hands the autoscalers that are due by `limit`, or all of them, to the work queue.
    fn wake(&self, limit: Option<Time>) {
        let mut due = self.due.lock();
        while let Some((time, key)) = if let Some(limit) = limit { due.pop_due(limit) } else { due.pop() } {
            self.queue.add_at(key, time);
        }
    }

    pub(super) async fn run(&self, clock: &Clock) {
        let mut advances = clock.subscribe_to_advances();
        loop {
            let next = self.due.lock().next();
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
