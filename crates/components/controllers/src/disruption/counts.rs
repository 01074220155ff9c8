//! Counts the pods that a budget selects.

use std::collections::BTreeMap;

use coracle_objects::{OwnerReference, Pod};

use crate::workload::{OwnedPod, PodSummary};

#[derive(Default)]
pub(super) struct PodCounts {
    pub(super) total: i32,
    pub(super) healthy: i32,
    pub(super) without_controller: i32,
    /// The pods' controllers by their uids, each with its number of pods.
    pub(super) controllers: BTreeMap<String, (OwnerReference, i32)>,
}

pub(super) fn is_healthy(pod: &Pod) -> bool {
    pod.is_ready() && !pod.metadata.is_deleting()
}

impl PodCounts {
    fn count(&mut self, pod: &Pod, step: i32) {
        self.total += step;
        self.healthy += step * i32::from(is_healthy(pod));
        let Some(owner) = pod.metadata.controller() else {
            self.without_controller += step;
            return;
        };
        let (_, pods) = self.controllers.entry(owner.uid.clone()).or_insert_with(|| (owner.clone(), 0));
        *pods += step;
        if *pods == 0 {
            self.controllers.remove(&owner.uid);
        }
    }
}

impl PodSummary for PodCounts {
    fn has_same_settings(&self, _: &Self) -> bool {
        true
    }

    fn add(&mut self, pod: &OwnedPod) {
        self.count(pod, 1);
    }

    fn remove(&mut self, pod: &OwnedPod) {
        self.count(pod, -1);
    }
}
