//! Computes when a ready pod counts as available, which is once it has been ready for `minReadySeconds`.

use coracle_api::Time;
use coracle_objects::{Condition, Pod};

/// Returns when the pod became ready, or `None` if it is not ready.
pub(crate) fn ready_since(pod: &Pod) -> Option<Time> {
    Condition::find(&pod.status.conditions, "Ready").filter(|_| pod.is_ready())?.last_transition_time
}

/// Judges pods by one owner's `minReadySeconds` at one instant.
#[derive(Clone, Copy)]
pub(crate) struct Availability {
    pub(crate) min_ready_seconds: i32,
    pub(crate) now: Time,
}

impl Availability {
    pub(crate) fn is_available(self, pod: &Pod) -> bool {
        pod.is_ready() && (self.min_ready_seconds == 0 || self.available_at(pod).is_some_and(|time| time <= self.now))
    }

    /// Returns when a ready pod becomes available.
    pub(crate) fn available_at(self, pod: &Pod) -> Option<Time> {
        Some(ready_since(pod)?.plus_seconds(self.min_ready_seconds.into()))
    }
}
