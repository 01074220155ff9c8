//! When a ready pod counts as available.

use std::sync::Arc;

use coracle_api::Time;
use coracle_objects::{Condition, Pod};

pub(crate) fn ready_since(pod: &Pod) -> Option<Time> {
    Condition::find(&pod.status.conditions, "Ready").filter(|_| pod.is_ready())?.last_transition_time
}

/// One instant, and an owner's `minReadySeconds`.
#[derive(Clone, Copy)]
pub(crate) struct Availability {
    pub(crate) min_ready_seconds: i32,
    pub(crate) now: Time,
}

impl Availability {
    pub(crate) fn holds(self, pod: &Pod) -> bool {
        pod.is_ready() && (self.min_ready_seconds == 0 || self.begins(pod).is_some_and(|time| time <= self.now))
    }

    /// When the next of these pods will become available just by staying ready.
    pub(crate) fn next_change(self, pods: &[Arc<Pod>]) -> Option<Time> {
        pods.iter().filter(|pod| !self.holds(pod)).filter_map(|pod| self.begins(pod)).min()
    }

    fn begins(self, pod: &Pod) -> Option<Time> {
        Some(ready_since(pod)?.plus_seconds(self.min_ready_seconds.into()))
    }
}
