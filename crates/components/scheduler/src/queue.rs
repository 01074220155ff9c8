//! The scheduling queue: the pods that have no node yet, and the order in which they are tried.

mod groups;
mod waiters;

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use coracle_api::{ObjectKey, Time};
use coracle_objects::{Pod, View};
use foldhash::HashMap;

pub(crate) use self::groups::GroupKey;
use self::groups::{GroupId, Groups};
use self::waiters::Waiters;
use crate::cluster::{IndexKey, PodInfo};
use crate::framework::{ClusterEvent, FilterSet};
use crate::rules;

/// The back-off of an unschedulable pod in Kubernetes. Here it delays only attempts that cannot succeed.
const MIN_BACKOFF: Duration = Duration::from_secs(1);
const MAX_BACKOFF: Duration = Duration::from_secs(10);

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
    /// Some nodes have changed or gained room, so only those need to be checked first.
    ChangedNodes,
    Other,
}

pub(crate) struct Entry {
    pub(crate) pod_info: Arc<PodInfo>,
    /// The cluster's generation at the last attempt.
    pub(crate) tried_at_generation: u64,
    /// How many writes for this pod have failed in a row.
    pub(crate) failures: u32,
    /// How long after its next failed attempt the pod's message may be refreshed.
    backoff: Duration,
    retry_reason: Option<RetryReason>,
    /// The pod was taken and not yet released. It is not tried again meanwhile, so that its writes stay in order.
    in_flight: bool,
}

/// What has a place among the active pods.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Turn {
    Pod,
    /// The members of a group, one after the other, for as long as a node that changed after generation `since` could
    /// take one. So freeing room for one pod does not cost a visit to every pod that waits.
    Group {
        id: GroupId,
        since: u64,
        has_begun: bool,
    },
}

#[derive(Default)]
pub(crate) struct SchedulingQueue {
    entries: BTreeMap<QueueId, Entry>,
    queue_ids: HashMap<ObjectKey, QueueId>,
    /// The pods that are ready to be tried, by priority and then by when they became ready, so that retries do not
    /// starve new pods. Those that became ready together are in order of arrival.
    active: BTreeSet<(Reverse<i32>, u64, QueueId, Turn)>,
    unschedulable: Waiters,
    /// The unschedulable pods that have no nominated node.
    groups: Groups,
    /// The cluster's generation when groups were last activated.
    groups_activated_at: u64,
    sequence: u64,
}

impl SchedulingQueue {
    pub(crate) fn queue_id(&self, pod: &ObjectKey) -> Option<QueueId> {
        self.queue_ids.get(pod).copied()
    }

    /// Returns how many pods are active, and how many are unschedulable.
    pub(crate) fn counts(&self) -> (usize, usize) {
        (self.active.len(), self.unschedulable.len())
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
            Entry {
                pod_info,
                tried_at_generation: 0,
                failures: 0,
                backoff: MIN_BACKOFF,
                retry_reason: None,
                in_flight: false,
            },
        );
        self.activate(queue_id, RetryReason::Other);
    }

    pub(crate) fn remove(&mut self, pod: &ObjectKey) -> Option<Entry> {
        let queue_id = self.queue_ids.remove(pod)?;
        self.clear_unschedulable(queue_id);
        self.entries.remove(&queue_id)
    }

    /// Takes the next pod to try. It is not returned again until it is released.
    ///
    /// `check_group` is given a pod that stands for its group, and a generation. It fails, with the events that could
    /// help, if no node that has changed since then could take such a pod.
    pub(crate) fn take(
        &mut self,
        check_group: impl Fn(&PodInfo, u64) -> Result<(), BTreeSet<ClusterEvent>>,
    ) -> Option<(QueueId, RetryReason)> {
        loop {
            let (priority, sequence, queue_id, turn) = self.active.pop_first()?;
            let Turn::Group { id, since, has_begun } = turn else {
                let Some(entry) = self.entries.get_mut(&queue_id) else { continue };
                entry.in_flight = true;
                return Some((queue_id, entry.retry_reason.take().unwrap_or(RetryReason::Other)));
            };
            let Some(group) = self.groups.get(id) else { continue };
            group.is_queued &= has_begun;
            if let Err(events) = check_group(&group.key.example, since) {
                group.waits_for_room |= events.contains(&ClusterEvent::RoomFreed);
                continue;
            }
            let mut members = if has_begun { group.members.range(queue_id..) } else { group.members.range(..) };
            let Some(&member) = members.next() else { continue };
            if let Some(&next) = members.next() {
                self.active.insert((priority, sequence, next, Turn::Group { id, since, has_begun: true }));
            }
            self.activate_at(sequence, member, RetryReason::ChangedNodes);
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

    /// Sets a pod aside until one of `events` happens.
    pub(crate) fn mark_unschedulable(&mut self, queue_id: QueueId, events: impl IntoIterator<Item = ClusterEvent>) {
        let Some(entry) = self.entries.get(&queue_id) else { return };
        let mut interests = Vec::new();
        for event in events {
            match self.groups.id_of(queue_id).and_then(|id| self.groups.get(id)) {
                Some(group) if event == ClusterEvent::RoomFreed => group.waits_for_room = true,
                _ => {
                    let subjects = rules::awaited_subjects(&entry.pod_info.pod, event).into_iter().map(Some);
                    interests.extend(subjects.chain([None]).map(|subject| (event, subject)));
                }
            }
        }
        self.unschedulable.add(queue_id, interests);
    }

    /// Lets a pod that fits no node wait for changes of nodes together with the pods that are like it. This comes
    /// before [`Self::mark_unschedulable`].
    pub(crate) fn add_to_group(&mut self, queue_id: QueueId, rejected_by: FilterSet, now: Time) {
        let Some(entry) = self.entries.get_mut(&queue_id) else { return };
        self.groups.add(queue_id, GroupKey { example: entry.pod_info.clone(), rejected_by }, now, entry.backoff);
        entry.backoff = (entry.backoff * 2).min(MAX_BACKOFF);
    }

    pub(crate) fn clear_unschedulable(&mut self, queue_id: QueueId) {
        self.unschedulable.remove(queue_id);
        self.groups.remove(queue_id);
    }

    /// Queues a pod for another attempt.
    pub(crate) fn activate(&mut self, queue_id: QueueId, retry_reason: RetryReason) {
        self.sequence += 1;
        self.activate_at(self.sequence, queue_id, retry_reason);
    }

    fn activate_at(&mut self, sequence: u64, queue_id: QueueId, retry_reason: RetryReason) {
        let Some(entry) = self.entries.get_mut(&queue_id) else { return };
        if entry.retry_reason.is_none() && !entry.in_flight {
            self.active.insert((Reverse(entry.pod_info.priority()), sequence, queue_id, Turn::Pod));
        }
        entry.retry_reason = entry.retry_reason.max(Some(retry_reason));
        if retry_reason == RetryReason::Other {
            self.clear_unschedulable(queue_id);
        }
    }

    /// Activates the pods that wait for [`ClusterEvent::RoomFreed`] or [`ClusterEvent::NodeChanged`]. `generation` is
    /// the cluster's, after the event.
    pub(crate) fn requeue_for_nodes(&mut self, event: ClusterEvent, generation: u64) {
        self.sequence += 1;
        let sequence = self.sequence;
        for queue_id in Vec::from_iter(self.unschedulable.with((event, None))) {
            self.activate_at(sequence, queue_id, RetryReason::Other);
        }
        let since = std::mem::replace(&mut self.groups_activated_at, generation);
        for (id, group) in self.groups.iter_mut() {
            if (group.waits_for_room || event != ClusterEvent::RoomFreed)
                && !std::mem::replace(&mut group.is_queued, true)
                && let Some(&first) = group.members.first()
            {
                let turn = Turn::Group { id, since, has_begun: false };
                self.active.insert((Reverse(group.key.example.priority()), sequence, first, turn));
            }
        }
    }

    /// Activates the unschedulable pods that wait for `event` and that `is_relevant` accepts. `None` stands for a
    /// change that can help any pod.
    pub(crate) fn requeue_on(&mut self, event: Option<ClusterEvent>, is_relevant: impl Fn(&Pod) -> bool) {
        let waiting = match event {
            Some(event) => self.unschedulable.with((event, None)).collect(),
            None => self.unschedulable.all().collect(),
        };
        self.activate_relevant(waiting, is_relevant);
    }

    /// Like [`Self::requeue_on`], but visits only the pods that have one of `subjects` among their
    /// [`rules::awaited_subjects`].
    pub(crate) fn requeue_about(
        &mut self,
        event: ClusterEvent,
        subjects: impl FnOnce() -> Vec<IndexKey>,
        is_relevant: impl Fn(&Pod) -> bool,
    ) {
        if self.unschedulable.with((event, None)).next().is_some() {
            let waiting = subjects().into_iter().flat_map(|subject| self.unschedulable.with((event, Some(subject))));
            self.activate_relevant(waiting.collect(), is_relevant);
        }
    }

    fn activate_relevant(&mut self, queue_ids: BTreeSet<QueueId>, is_relevant: impl Fn(&Pod) -> bool) {
        for queue_id in queue_ids {
            if self.entries.get(&queue_id).is_some_and(|entry| is_relevant(&entry.pod_info.pod)) {
                self.activate(queue_id, RetryReason::Other);
            }
        }
    }

    /// Notes that the message of each pod in a group may be out of date. `is_urgent` says whether Kubernetes would try
    /// the group's pods after their back-off.
    pub(crate) fn outdate_all_messages(&mut self, is_urgent: impl Fn(&GroupKey) -> bool) {
        let groups: Vec<_> = self.groups.iter_mut().map(|(id, group)| (id, is_urgent(&group.key))).collect();
        groups.into_iter().for_each(|(id, is_urgent)| self.groups.plan_refresh(id, is_urgent));
    }

    /// Notes that Kubernetes would try this pod after its back-off, and so change its message.
    pub(crate) fn outdate_message(&mut self, queue_id: QueueId) {
        self.groups.id_of(queue_id).into_iter().for_each(|id| self.groups.plan_refresh(id, true));
    }

    /// Returns when [`Self::refresh_messages`] next has something to do.
    pub(crate) fn next_refresh(&self) -> Option<Time> {
        self.groups.next_refresh()
    }

    /// Activates the pods whose messages are due to be brought up to date.
    pub(crate) fn refresh_messages(&mut self, now: Time) {
        self.activate_relevant(self.groups.due_for_refresh(now), |_| true);
    }
}
