//! One owner's pods, with a summary of them that is updated one pod at a time.

use std::collections::HashMap;
use std::ops::Deref;
use std::sync::Arc;

use coracle_api::{Time, Timers};
use coracle_objects::Pod;

use crate::availability::Availability;

/// A pod as a summary sees it. It dereferences to the pod.
#[derive(Clone)]
pub(crate) struct OwnedPod {
    pub(crate) pod: Arc<Pod>,
    /// Whether it has been ready for the owner's `minReadySeconds`.
    pub(crate) is_available: bool,
}

impl Deref for OwnedPod {
    type Target = Pod;

    fn deref(&self) -> &Pod {
        &self.pod
    }
}

/// The counts and ordered sets from which a controller decides about an owner without visiting all its pods. A change
/// to a pod is a `remove` of exactly what was added, and then an `add`.
pub(crate) trait PodSummary: Send + 'static {
    /// Returns whether the two were made for the same values of the owner's fields that they depend on.
    fn has_same_settings(&self, other: &Self) -> bool;

    fn add(&mut self, pod: &OwnedPod);

    fn remove(&mut self, pod: &OwnedPod);
}

pub(crate) struct OwnedPods<S> {
    pub(crate) summary: S,
    min_ready_seconds: i32,
    by_name: HashMap<String, OwnedPod>,
    /// The pods that will become available just by staying ready. No watch event marks those times.
    becoming_available: Timers<String>,
}

impl<S: PodSummary> OwnedPods<S> {
    /// `summary` must be that of no pods.
    pub(crate) fn new(summary: S, min_ready_seconds: i32) -> Self {
        Self { summary, min_ready_seconds, by_name: HashMap::new(), becoming_available: Timers::default() }
    }

    pub(super) fn has_same_settings(&self, other: &Self) -> bool {
        self.min_ready_seconds == other.min_ready_seconds && self.summary.has_same_settings(&other.summary)
    }

    pub(crate) fn get(&self, name: &str) -> Option<&Arc<Pod>> {
        self.by_name.get(name).map(|owned| &owned.pod)
    }

    /// Visits the pods in no particular order.
    pub(crate) fn iter(&self) -> impl Iterator<Item = &Arc<Pod>> {
        self.by_name.values().map(|owned| &owned.pod)
    }

    /// Adds, replaces or removes the pod of this name.
    pub(crate) fn set(&mut self, name: &str, pod: Option<Arc<Pod>>, now: Time) {
        let availability = Availability { min_ready_seconds: self.min_ready_seconds, now };
        if let Some(old) = self.by_name.remove(name) {
            self.summary.remove(&old);
            self.becoming_available.clear(name);
        }
        if let Some(pod) = pod {
            let new = OwnedPod { is_available: availability.is_available(&pod), pod };
            self.summary.add(&new);
            if let Some(time) = availability.available_at(&new).filter(|_| !new.is_available) {
                self.becoming_available.set(name.to_owned(), time);
            }
            self.by_name.insert(name.to_owned(), new);
        }
    }

    /// Makes the pods available whose time has come.
    pub(crate) fn advance_to(&mut self, now: Time) {
        while let Some((_, name)) = self.becoming_available.pop_due(now) {
            self.set(&name, self.get(&name).cloned(), now);
        }
    }

    /// Returns when the next pod will become available, for which the controller must set a timer.
    pub(crate) fn next_change(&self) -> Option<Time> {
        self.becoming_available.next()
    }

    /// Adds these pods.
    #[cfg(test)]
    pub(crate) fn with(mut self, pods: &[Arc<Pod>], now: Time) -> Self {
        pods.iter().for_each(|pod| self.set(&pod.metadata.name, Some(pod.clone()), now));
        self
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::{at, pod};

    /// Records the pods that it is told of.
    struct Visits(Vec<String>);

    impl PodSummary for Visits {
        fn has_same_settings(&self, _: &Self) -> bool {
            true
        }

        fn add(&mut self, pod: &OwnedPod) {
            self.0.push(format!("+{} {}", pod.metadata.name, pod.is_available));
        }

        fn remove(&mut self, pod: &OwnedPod) {
            self.0.push(format!("-{} {}", pod.metadata.name, pod.is_available));
        }
    }

    #[test]
    fn only_the_pod_that_changes_or_becomes_available_is_visited() {
        let all: Vec<_> = (0..100).map(|since| pod(&since.to_string()).ready(since).build()).collect();
        let mut pods = OwnedPods::new(Visits(Vec::new()), 100).with(&all, at(99));
        pods.summary.0.clear();
        pods.set("1", None, at(99));
        pods.advance_to(at(101));
        assert_eq!(pods.summary.0, ["-1 false", "-0 false", "+0 true"]);
        assert_eq!(pods.next_change(), Some(at(102)));
    }
}
