//! Computes how long a Job waits after failures before it creates more pods.

use std::sync::Arc;

use coracle_api::Time;
use coracle_objects::pod::Phase;
use coracle_objects::{Condition, Pod};

use super::policy::Action;
use super::tracking::is_tracked;
use super::view::Job;

pub(super) const FAILURES: &str = "batch.kubernetes.io/job-index-failure-count";
pub(super) const IGNORED_FAILURES: &str = "batch.kubernetes.io/job-index-ignored-failure-count";
const MIN_DELAY_SECONDS: i64 = 10;
const MAX_DELAY_SECONDS: i64 = 600;

/// How many pods have failed in a row, and when the last one did.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct FailureStreak {
    failures: u32,
    last: Time,
}

impl FailureStreak {
    /// Returns the streak with the tracked pods that have finished added to it. A success resets the count.
    pub(super) fn after(self, job: &Job, pods: &[Arc<Pod>]) -> Self {
        let has_ended = |pod: &&Arc<Pod>| is_tracked(pod) && (pod.is_finished() || job.has_failed(pod));
        let mut endings: Vec<_> =
            pods.iter().filter(has_ended).map(|pod| (ended_at(pod), pod.status.phase == Phase::Succeeded)).collect();
        endings.sort_unstable();
        endings.into_iter().fold(self, |streak, (last, succeeded)| Self {
            failures: if succeeded { 0 } else { streak.failures.saturating_add(1) },
            last,
        })
    }

    /// Returns the streak of one index, given its last failed pod.
    pub(super) fn of_index(failed: &Pod) -> Self {
        let IndexFailures { counted, ignored } = IndexFailures::before(failed);
        Self { failures: counted.saturating_add(ignored).saturating_add(1), last: ended_at(failed) }
    }

    /// Returns when the next pod may be created, if that is after `now`.
    pub(super) fn retry_time(self, now: Time) -> Option<Time> {
        let delay = MIN_DELAY_SECONDS << self.failures.checked_sub(1)?.min(16);
        Some(self.last.plus_seconds(delay.min(MAX_DELAY_SECONDS))).filter(|time| *time > now)
    }
}

/// How often one index has failed. Each pod carries the counts of its predecessors in annotations.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct IndexFailures {
    pub(super) counted: u32,
    pub(super) ignored: u32,
}

impl IndexFailures {
    pub(super) fn before(pod: &Pod) -> Self {
        let [counted, ignored] = [FAILURES, IGNORED_FAILURES]
            .map(|name| pod.metadata.annotations.get(name).and_then(|text| text.parse().ok()).unwrap_or(0));
        Self { counted, ignored }
    }

    pub(super) fn including(job: &Job, failed: &Pod) -> Self {
        let mut failures = Self::before(failed);
        let count = if job.spec.pod_failure_policy.action(failed) == Action::Ignore {
            &mut failures.ignored
        } else {
            &mut failures.counted
        };
        *count = count.saturating_add(1);
        failures
    }
}

/// Returns when the pod finished, from the most exact timestamp that it has.
fn ended_at(pod: &Pod) -> Time {
    let ends = pod.status.container_statuses.iter().map(|container| container.state.terminated.as_ref()?.finished_at);
    let stopped = ends.collect::<Option<Vec<_>>>().and_then(|ends| ends.into_iter().max());
    let unready = Condition::find(&pod.status.conditions, "Ready").filter(|ready| ready.status == false.into());
    let grace = pod.metadata.deletion_grace_period_seconds.unwrap_or(0);
    let deleted = pod.metadata.deletion_timestamp.map(|time| time.plus_seconds(grace.saturating_neg()));
    stopped
        .or(unready.and_then(|ready| ready.last_transition_time))
        .or(deleted)
        .unwrap_or(pod.metadata.creation_timestamp)
}
