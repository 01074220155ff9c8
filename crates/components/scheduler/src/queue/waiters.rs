//! Records which events each unschedulable pod waits for.

use std::collections::{BTreeMap, BTreeSet};

use super::QueueId;
use crate::cluster::IndexKey;
use crate::framework::ClusterEvent;

/// An event, and what it must be about. Every pod that waits for the event is also listed with `None`.
type Interest = (ClusterEvent, Option<IndexKey>);

#[derive(Default)]
pub(super) struct Waiters {
    by_interest: BTreeMap<Interest, BTreeSet<QueueId>>,
    /// Every unschedulable pod is here, even if it waits for no event.
    by_pod: BTreeMap<QueueId, BTreeSet<Interest>>,
}

impl Waiters {
    pub(super) fn len(&self) -> usize {
        self.by_pod.len()
    }

    pub(super) fn add(&mut self, queue_id: QueueId, interests: impl IntoIterator<Item = Interest>) {
        let own = self.by_pod.entry(queue_id).or_default();
        for interest in interests {
            own.insert(interest);
            self.by_interest.entry(interest).or_default().insert(queue_id);
        }
    }

    pub(super) fn remove(&mut self, queue_id: QueueId) {
        for interest in self.by_pod.remove(&queue_id).unwrap_or_default() {
            if self.by_interest.get_mut(&interest).is_some_and(|ids| ids.remove(&queue_id) && ids.is_empty()) {
                self.by_interest.remove(&interest);
            }
        }
    }

    pub(super) fn all(&self) -> impl Iterator<Item = QueueId> {
        self.by_pod.keys().copied()
    }

    pub(super) fn with(&self, interest: Interest) -> impl Iterator<Item = QueueId> {
        self.by_interest.get(&interest).into_iter().flatten().copied()
    }
}
