//! A StatefulSet's pods by ordinal, with the ordered sets in which a reconcile finds the next pod to act on.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ops::Range;
use std::sync::Arc;

use coracle_objects::pod::Phase;
use coracle_objects::workload::ClaimRetention;
use coracle_objects::{Pod, StatefulSet};

use super::identity::{ordinal, ordinals};
use crate::workload::{OwnedPod, OwnedPods, PodSummary, revision_of};

#[derive(Default)]
pub(super) struct PodsByOrdinal {
    set_name: String,
    retention: ClaimRetention,
    pub(super) pods: BTreeMap<i64, Arc<Pod>>,
    /// The ordinals that have no pod while the one before has.
    gap_starts: BTreeSet<i64>,
    /// The pods that are not running, not available, or being deleted.
    pub(super) unhealthy: BTreeSet<i64>,
    pub(super) undeleted: BTreeSet<i64>,
    /// The pods that have finished, and are not being deleted.
    pub(super) finished: BTreeSet<i64>,
    by_revision: HashMap<String, RevisionPods>,
    pub(super) ready: i32,
    pub(super) available: i32,
    /// The pods whose claims and labels have yet to be checked.
    pub(super) unsynced: BTreeSet<i64>,
    /// The ordinals that the set wanted when the other pods were checked.
    synced_for: Range<i64>,
}

#[derive(Default)]
struct RevisionPods {
    total: usize,
    undeleted: BTreeSet<i64>,
}

fn is_running_and_ready(pod: &Pod) -> bool {
    pod.status.phase == Phase::Running && pod.is_ready()
}

impl PodsByOrdinal {
    pub(super) fn empty(set: &StatefulSet) -> OwnedPods<Self> {
        let summary = Self {
            set_name: set.metadata.name.clone(),
            retention: set.spec.persistent_volume_claim_retention_policy.clone(),
            synced_for: ordinals(set),
            ..Self::default()
        };
        OwnedPods::new(summary, set.spec.min_ready_seconds)
    }

    /// Adds the pods to `unsynced` that have entered or left the wanted ordinals, because their claims' owners change.
    pub(super) fn rescale(&mut self, wanted: Range<i64>) {
        for (old, new) in [(self.synced_for.start, wanted.start), (self.synced_for.end, wanted.end)] {
            self.unsynced.extend(self.pods.range(old.min(new)..old.max(new)).map(|(ordinal, _)| ordinal));
        }
        self.synced_for = wanted;
    }

    /// Visits the ordinals of `range` that have no pod, upwards.
    pub(super) fn missing(&self, range: Range<i64>) -> impl Iterator<Item = i64> {
        let next = |from: i64| match self.pods.contains_key(&from) {
            true => self.gap_starts.range(from..).next().copied(),
            false => Some(from),
        };
        let all = std::iter::successors(next(range.start), move |ordinal| next(ordinal.checked_add(1)?));
        all.take_while(move |ordinal| *ordinal < range.end)
    }

    /// Visits the revisions that some pod was made from, each with those of its pods that are not being deleted.
    pub(super) fn revisions(&self) -> impl Iterator<Item = (&str, &BTreeSet<i64>)> {
        self.by_revision.iter().map(|(name, pods)| (name.as_str(), &pods.undeleted))
    }
}

impl PodSummary for PodsByOrdinal {
    fn has_same_settings(&self, other: &Self) -> bool {
        self.retention == other.retention
    }

    fn add(&mut self, pod: &OwnedPod) {
        let Some(ordinal) = ordinal(&self.set_name, pod) else { return };
        self.pods.insert(ordinal, pod.pod.clone());
        self.gap_starts.remove(&ordinal);
        self.gap_starts.extend(ordinal.checked_add(1).filter(|next| !self.pods.contains_key(next)));
        let is_ready = is_running_and_ready(pod);
        let is_undeleted = !pod.metadata.is_deleting();
        self.ready += i32::from(is_ready);
        self.available += i32::from(is_ready && pod.is_available);
        self.unhealthy.extend((!(is_ready && pod.is_available && is_undeleted)).then_some(ordinal));
        self.undeleted.extend(is_undeleted.then_some(ordinal));
        self.finished.extend((is_undeleted && pod.is_finished()).then_some(ordinal));
        self.unsynced.insert(ordinal);
        let revision = self.by_revision.entry(revision_of(pod).to_owned()).or_default();
        revision.total += 1;
        revision.undeleted.extend(is_undeleted.then_some(ordinal));
    }

    fn remove(&mut self, pod: &OwnedPod) {
        let Some(ordinal) = ordinal(&self.set_name, pod) else { return };
        self.pods.remove(&ordinal);
        ordinal.checked_add(1).iter().for_each(|next| _ = self.gap_starts.remove(next));
        self.gap_starts.extend(self.pods.contains_key(&(ordinal - 1)).then_some(ordinal));
        self.ready -= i32::from(is_running_and_ready(pod));
        self.available -= i32::from(is_running_and_ready(pod) && pod.is_available);
        for ordinals in [&mut self.unhealthy, &mut self.undeleted, &mut self.finished, &mut self.unsynced] {
            ordinals.remove(&ordinal);
        }
        if let Some(revision) = self.by_revision.get_mut(revision_of(pod)) {
            revision.undeleted.remove(&ordinal);
            revision.total -= 1;
            if revision.total == 0 {
                self.by_revision.remove(revision_of(pod));
            }
        }
    }
}
