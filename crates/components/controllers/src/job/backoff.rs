//! How long a Job waits after failures.

use std::sync::Arc;

use coracle_api::Time;
use coracle_objects::pod::Phase;
use coracle_objects::{Condition, Pod};

use super::policy::Action;
use super::{Job, is_tracked};

pub(super) const FAILURES: &str = "batch.kubernetes.io/job-index-failure-count";
pub(super) const IGNORED_FAILURES: &str = "batch.kubernetes.io/job-index-ignored-failure-count";
const FIRST_DELAY_SECONDS: i64 = 10;
const LONGEST_DELAY_SECONDS: i64 = 600;

/// Failures in a row, and when the last one was.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Streak {
    failures: u32,
    last: Time,
}

impl Streak {
    /// Takes in the tracked pods that have ended. A success ends the streak.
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

    /// The streak of an index, from its last failed pod.
    pub(super) fn of_index(failed: &Pod) -> Self {
        let Failures { counted, ignored } = Failures::before(failed);
        Self { failures: counted.saturating_add(ignored).saturating_add(1), last: ended_at(failed) }
    }

    /// When the next pod may be made, if that is after `now`.
    pub(super) fn blocks_until(self, now: Time) -> Option<Time> {
        let delay = FIRST_DELAY_SECONDS << self.failures.checked_sub(1)?.min(16);
        Some(self.last.plus_seconds(delay.min(LONGEST_DELAY_SECONDS))).filter(|time| *time > now)
    }
}

/// How often one index has failed. Each pod carries the counts of those before it.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Failures {
    pub(super) counted: u32,
    pub(super) ignored: u32,
}

impl Failures {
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

/// When the pod ended, by the best evidence that it has.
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
