//! The scheduling queue: the pods that have no node yet, and the order in which they are tried.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;
use std::time::{Duration, Instant};

use coracle_api::ObjectKey;
use coracle_objects::{Pod, View};

use crate::cluster::PodInfo;
use crate::framework::ClusterEvent;

/// Identifies one pod for as long as it is in the queue. Ids rise in order of arrival.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct QueueId(u64, Instant);

impl QueueId {
    /// Returns how long the pod has been queued. Only metrics use it, so that no decision depends on real time.
    pub(crate) fn age(self) -> Duration {
        self.1.elapsed()
    }
}

/// Why a pod is to be tried again. If there are several reasons, the greatest counts.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum RetryReason {
    /// A node has gained room, so only the nodes that did need to be checked first.
    RoomFreed,
    Other,
}

pub(crate) struct Entry {
    pub(crate) pod_info: Arc<PodInfo>,
    /// The cluster's generation at the last attempt.
    pub(crate) tried_at_generation: u64,
    /// How many writes for this pod have failed in a row.
    pub(crate) failures: u32,
    retry_reason: Option<RetryReason>,
    /// The pod was taken and not yet released. It is not tried again meanwhile, so that its writes stay in order.
    in_flight: bool,
}

#[derive(Default)]
pub(crate) struct SchedulingQueue {
    entries: BTreeMap<QueueId, Entry>,
    queue_ids: HashMap<ObjectKey, QueueId>,
    /// The pods that are ready to be tried, by priority and then by when they became ready, so that retries do not
    /// starve new pods.
    active: BTreeMap<(Reverse<i32>, u64), QueueId>,
    /// The pods that fit no node, under each event that they wait for. All of them are also listed under `None`.
    unschedulable: BTreeMap<Option<ClusterEvent>, BTreeSet<QueueId>>,
    sequence: u64,
}

impl SchedulingQueue {
    pub(crate) fn queue_id(&self, pod: &ObjectKey) -> Option<QueueId> {
        self.queue_ids.get(pod).copied()
    }

    /// Returns how many pods are active, and how many are unschedulable.
    pub(crate) fn counts(&self) -> (usize, usize) {
        (self.active.len(), self.unschedulable.get(&None).map_or(0, BTreeSet::len))
    }

    pub(crate) fn get(&mut self, queue_id: QueueId) -> Option<&mut Entry> {
        self.entries.get_mut(&queue_id)
    }

    pub(crate) fn add(&mut self, pod_info: Arc<PodInfo>) {
        self.sequence += 1;
        let queue_id = QueueId(self.sequence, Instant::now());
        self.queue_ids.insert(pod_info.pod.key(), queue_id);
        self.entries.insert(
            queue_id,
            Entry { pod_info, tried_at_generation: 0, failures: 0, retry_reason: None, in_flight: false },
        );
        self.activate(queue_id, RetryReason::Other);
    }

    pub(crate) fn remove(&mut self, pod: &ObjectKey) -> Option<Entry> {
        let queue_id = self.queue_ids.remove(pod)?;
        self.clear_unschedulable(queue_id);
        self.entries.remove(&queue_id)
    }

    /// Takes the next pod to try. It is not returned again until it is released.
    pub(crate) fn take(&mut self) -> Option<(QueueId, RetryReason)> {
        loop {
            let (_, queue_id) = self.active.pop_first()?;
            if let Some(entry) = self.entries.get_mut(&queue_id) {
                entry.in_flight = true;
                return Some((queue_id, entry.retry_reason.take().unwrap_or(RetryReason::Other)));
            }
        }
    }

    /// Ends a pod's attempt. If the pod was activated meanwhile, it is queued again.
    pub(crate) fn release(&mut self, queue_id: QueueId) {
        let Some(entry) = self.entries.get_mut(&queue_id) else { return };
        entry.in_flight = false;
        if let Some(retry_reason) = entry.retry_reason.take() {
            self.activate(queue_id, retry_reason);
        }
    }

    /// Sets a pod aside until one of `events` happens, or a node changes.
    pub(crate) fn mark_unschedulable(&mut self, queue_id: QueueId, events: impl IntoIterator<Item = ClusterEvent>) {
        for event in events.into_iter().map(Some).chain([None]) {
            self.unschedulable.entry(event).or_default().insert(queue_id);
        }
    }

    pub(crate) fn clear_unschedulable(&mut self, queue_id: QueueId) {
        self.unschedulable.values_mut().for_each(|queue_ids| _ = queue_ids.remove(&queue_id));
    }

    /// Queues a pod for another attempt.
    pub(crate) fn activate(&mut self, queue_id: QueueId, retry_reason: RetryReason) {
        let Some(entry) = self.entries.get_mut(&queue_id) else { return };
        if entry.retry_reason.is_none() && !entry.in_flight {
            self.sequence += 1;
            self.active.insert((Reverse(entry.pod_info.priority()), self.sequence), queue_id);
        }
        entry.retry_reason = entry.retry_reason.max(Some(retry_reason));
    }

    /// Activates the unschedulable pods that wait for `event` and that `is_relevant` accepts. `None` stands for a
    /// change that can help any pod.
    pub(crate) fn requeue_on(&mut self, event: Option<ClusterEvent>, is_relevant: impl Fn(&Pod) -> bool) {
        let Some(unschedulable) = self.unschedulable.get_mut(&event) else { return };
        let is_relevant =
            |queue_id: &QueueId| self.entries.get(queue_id).is_some_and(|entry| is_relevant(&entry.pod_info.pod));
        for queue_id in unschedulable.extract_if(.., is_relevant).collect::<Vec<_>>() {
            self.activate(
                queue_id,
                if event == Some(ClusterEvent::RoomFreed) { RetryReason::RoomFreed } else { RetryReason::Other },
            );
        }
    }
}
