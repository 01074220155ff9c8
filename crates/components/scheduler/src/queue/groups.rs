//! Groups the unschedulable pods that ask the same of a node, so that a changed node is checked once for all of them.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::{Hash, Hasher};
use std::sync::Arc;
use std::time::Duration;

use coracle_api::{Time, Timers};
use coracle_objects::pod::{NodeSelector, Toleration};
use foldhash::HashMap;

use super::QueueId;
use crate::cluster::PodInfo;
use crate::framework::FilterSet;

/// Kubernetes tries an unschedulable pod again after this long, even if nothing has happened that could help it.
const MAX_MESSAGE_AGE: Duration = Duration::from_mins(5);

/// The rate limit of Kubernetes' scheduler lets it write 50 conditions a second, so it reaches the middle of its queue
/// after this long for each pod in it. Waiting as long here bounds the rate of refreshes, however many pods wait.
const REFRESH_DELAY_PER_POD: Duration = Duration::from_millis(10);

pub(super) type GroupId = u64;

/// Pods with equal keys get the same answers from the filters of `Filters::prepare_basic`.
#[derive(Clone)]
pub(crate) struct GroupKey {
    pub(crate) example: Arc<PodInfo>,
    /// The filters that rejected a node in the pod's last attempt.
    pub(crate) rejected_by: FilterSet,
}

impl GroupKey {
    fn required_affinity(&self) -> [Option<&NodeSelector>; 2] {
        let affinity = self.example.pod.spec.affinity.as_ref().map(|affinity| &affinity.node_affinity);
        affinity.map_or([None; 2], |it| [it.required.as_ref(), it.required_during_execution.as_ref()])
    }
}

impl PartialEq for GroupKey {
    fn eq(&self, other: &Self) -> bool {
        let [own, others] = [self, other].map(|key| {
            let spec = &key.example.pod.spec;
            let placement = (&spec.node_selector, key.required_affinity(), &spec.tolerations);
            (key.rejected_by, key.example.priority(), &key.example.usage, placement)
        });
        own == others
    }
}

impl Eq for GroupKey {}

impl Hash for GroupKey {
    fn hash<H: Hasher>(&self, state: &mut H) {
        let PodInfo { pod, usage, .. } = &*self.example;
        (self.example.priority(), usage.amounts.cpu, usage.amounts.memory, &pod.spec.node_selector).hash(state);
        pod.spec.tolerations.iter().for_each(|Toleration { key, value, .. }| (key, value).hash(state));
        for term in self.required_affinity().into_iter().flatten().flat_map(|it| &it.node_selector_terms) {
            (&term.match_expressions, &term.match_fields).hash(state);
        }
    }
}

pub(super) struct Group {
    pub(super) key: GroupKey,
    pub(super) members: BTreeSet<QueueId>,
    /// Whether a node has had too little room for these pods.
    pub(super) waits_for_room: bool,
    /// Whether the queue has a pass over the members that has not begun.
    pub(super) is_queued: bool,
    /// When a member was last tried, and when that member's back-off ends.
    tried_at: Time,
    backoff_ends_at: Time,
}

#[derive(Default)]
pub(super) struct Groups {
    ids: HashMap<GroupKey, GroupId>,
    by_id: BTreeMap<GroupId, Group>,
    by_member: BTreeMap<QueueId, GroupId>,
    /// When each group's members are tried again only to bring their messages up to date.
    refreshes: Timers<GroupId>,
    next_id: GroupId,
}

impl Groups {
    /// Adds a pod whose attempt has just failed.
    pub(super) fn add(&mut self, queue_id: QueueId, key: GroupKey, now: Time, backoff: Duration) {
        let id = *self.ids.entry(key.clone()).or_insert_with(|| {
            self.next_id += 1;
            self.next_id
        });
        let group = self.by_id.entry(id).or_insert_with(|| Group {
            key,
            members: BTreeSet::new(),
            waits_for_room: false,
            is_queued: false,
            tried_at: now,
            backoff_ends_at: now,
        });
        group.members.insert(queue_id);
        group.tried_at = now;
        group.backoff_ends_at = now + backoff;
        self.by_member.insert(queue_id, id);
    }

    pub(super) fn remove(&mut self, queue_id: QueueId) {
        let Some(id) = self.by_member.remove(&queue_id) else { return };
        if self.by_id.get_mut(&id).is_some_and(|group| group.members.remove(&queue_id) && group.members.is_empty())
            && let Some(group) = self.by_id.remove(&id)
        {
            self.ids.remove(&group.key);
            self.refreshes.clear(&id);
        }
    }

    pub(super) fn id_of(&self, member: QueueId) -> Option<GroupId> {
        self.by_member.get(&member).copied()
    }

    pub(super) fn get(&mut self, id: GroupId) -> Option<&mut Group> {
        self.by_id.get_mut(&id)
    }

    pub(super) fn iter_mut(&mut self) -> impl Iterator<Item = (GroupId, &mut Group)> {
        self.by_id.iter_mut().map(|(id, group)| (*id, group))
    }

    /// Plans to refresh a group's messages when Kubernetes would try its pods: after their back-off if `is_urgent`, and
    /// otherwise after [`MAX_MESSAGE_AGE`].
    pub(super) fn plan_refresh(&mut self, id: GroupId, is_urgent: bool) {
        let Some(group) = self.by_id.get(&id) else { return };
        let due = if is_urgent { group.backoff_ends_at } else { group.tried_at + MAX_MESSAGE_AGE };
        let time = due + REFRESH_DELAY_PER_POD * u32::try_from(self.by_member.len() - 1).unwrap_or(u32::MAX);
        self.refreshes.set_earlier(id, time);
    }

    pub(super) fn next_refresh(&self) -> Option<Time> {
        self.refreshes.next()
    }

    /// Returns the members of the groups whose refresh is due.
    pub(super) fn due_for_refresh(&self, now: Time) -> BTreeSet<QueueId> {
        let due = self.refreshes.due(now).filter_map(|id| self.by_id.get(id));
        due.flat_map(|group| &group.members).copied().collect()
    }
}
