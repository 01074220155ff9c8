//! The fields of a CronJob that its controller reads, and the decisions that depend only on them and on its Jobs.

use std::collections::HashSet;
use std::sync::Arc;

use coracle_api::{Labels, Time};
use coracle_objects::{ObjectMeta, ObjectReference, Resource, resource};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::counts::to_length;
use crate::job::{COMPLETE, Job};
use crate::selector_index::Selector;
use crate::workload::Owner;

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct CronJob {
    pub(super) metadata: ObjectMeta,
    pub(super) spec: Spec,
    pub(super) status: Status,
}

resource!(CronJob, "batch", "v1", "cronjobs");

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Spec {
    pub(super) schedule: String,
    pub(super) time_zone: Option<String>,
    pub(super) concurrency_policy: Concurrency,
    pub(super) suspend: bool,
    pub(super) job_template: Value,
    starting_deadline_seconds: Option<i64>,
    successful_jobs_history_limit: Option<i32>,
    failed_jobs_history_limit: Option<i32>,
}

#[derive(Clone, Copy, Debug, Default, Deserialize)]
pub(super) enum Concurrency {
    #[default]
    Allow,
    Forbid,
    Replace,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Status {
    pub(super) active: Vec<ActiveJob>,
    pub(super) last_schedule_time: Option<Time>,
    last_successful_time: Option<Time>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct ActiveJob {
    #[serde(flatten)]
    pub(super) job: ObjectReference,
    resource_version: String,
}

impl ActiveJob {
    pub(super) fn refers_to(&self, job: &Job) -> bool {
        self.job.uid == job.metadata.uid
    }
}

impl From<&Job> for ActiveJob {
    fn from(job: &Job) -> Self {
        Self { job: job.reference(), resource_version: job.metadata.resource_version.to_string() }
    }
}

impl Owner for CronJob {
    const COMPONENT: &'static str = "cronjob-controller";
}

/// A CronJob has no selector, and adopts nothing.
impl Selector for CronJob {
    fn required_labels(&self) -> Option<&Labels> {
        None
    }

    fn selects(&self, _: &Labels) -> bool {
        false
    }
}

fn has_succeeded(job: &Job) -> Option<bool> {
    job.outcome().map(|outcome| outcome.r#type == COMPLETE)
}

impl CronJob {
    /// Returns the time after which scheduled starts are still due. Earlier ones have run, or have missed their
    /// deadline.
    pub(super) fn earliest_start(&self, now: Time) -> Time {
        let last = self.status.last_schedule_time.unwrap_or(self.metadata.creation_timestamp);
        self.spec.starting_deadline_seconds.map_or(last, |seconds| last.max(now.plus_seconds(seconds.saturating_neg())))
    }

    /// Returns the status brought up to date with `jobs`: finished and deleted Jobs are not active any more.
    pub(super) fn status_with(&self, jobs: &[Arc<Job>]) -> Status {
        let mut status = self.status.clone();
        let running: HashSet<&str> =
            jobs.iter().filter(|job| job.outcome().is_none()).map(|job| &*job.metadata.uid).collect();
        status.active.retain(|active| running.contains(&*active.job.uid));
        let successes =
            jobs.iter().filter(|job| has_succeeded(job) == Some(true)).map(|job| job.status.completion_time);
        status.last_successful_time = successes.fold(status.last_successful_time, Option::max);
        status
    }

    /// Returns the finished Jobs that exceed the history limits.
    pub(super) fn expired(&self, jobs: &[Arc<Job>]) -> Vec<Arc<Job>> {
        let past_limit = |(succeeded, limit): (bool, Option<i32>)| {
            let mut jobs: Vec<_> = jobs
                .iter()
                .filter(|job| has_succeeded(job) == Some(succeeded) && !job.metadata.is_deleting())
                .cloned()
                .collect();
            jobs.sort_by_key(|job| (job.status.start_time.is_none(), job.status.start_time));
            jobs.truncate(jobs.len().saturating_sub(limit.map_or(usize::MAX, to_length)));
            jobs
        };
        [(true, self.spec.successful_jobs_history_limit), (false, self.spec.failed_jobs_history_limit)]
            .into_iter()
            .flat_map(past_limit)
            .collect()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::fixtures::{at, names, view};

    #[test]
    fn finished_jobs_leave_the_active_list_and_the_oldest_expire() {
        let job = |(name, started, outcome): (&str, i64, &str)| {
            let conditions = json!([{"type": outcome, "status": "True"}]);
            let status = json!({"startTime": at(started), "completionTime": at(started + 1), "conditions": conditions});
            Arc::new(view(json!({"metadata": {"name": name, "uid": name}, "status": status}), json!({})))
        };
        let jobs = [("a", 20, "Complete"), ("b", 10, "Complete"), ("c", 30, "Failed"), ("d", 40, "Suspended")].map(job);
        let spec = json!({"successfulJobsHistoryLimit": 1, "failedJobsHistoryLimit": 0});
        let cron: CronJob =
            view(json!({"spec": spec, "status": {"active": [{"uid": "a"}, {"uid": "d"}, {"uid": "gone"}]}}), json!({}));
        let status = cron.status_with(&jobs);
        assert_eq!(status.active.iter().map(|active| &active.job.uid).collect::<Vec<_>>(), ["d"]);
        assert_eq!(status.last_successful_time, Some(at(21)));
        assert_eq!(names(&cron.expired(&jobs)), ["b", "c"]);
    }
}
