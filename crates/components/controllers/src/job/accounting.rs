//! Counts each of a Job's pods exactly once, computes the Job's status, and decides whether the Job has finished.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use coracle_api::Time;
use coracle_objects::pod::Phase;
use coracle_objects::{Condition, Pod};

use super::backoff::IndexFailures;
use super::indexes::Indexes;
use super::policy::Action;
use super::tracking::is_tracked;
use super::view::Job;
use super::view::{COMPLETE, FAILED, SUSPENDED, Status, UncountedPods, is_terminating};
use crate::counts::count;

/// One of these two conditions is set as soon as the outcome is certain. Complete or Failed follows once no pod runs.
const SUCCESS_CRITERIA_MET: &str = "SuccessCriteriaMet";
const FAILURE_TARGET: &str = "FailureTarget";
/// This keeps the status small when many pods finish at once. The others wait for the next reconcile.
const MAX_UNCOUNTED_PODS: usize = 500;

/// The result of counting a Job's pods.
pub(super) struct Accounting {
    pub(super) status: Status,
    /// The outcome is certain, so the active pods must be deleted.
    pub(super) is_finishing: bool,
    /// The pods that can lose their finalizer once `status` is stored.
    pub(super) counted: Vec<Arc<Pod>>,
    /// How many pods have succeeded, including those that are not yet in the status's counter.
    pub(super) succeeded: i32,
    pub(super) completed_indexes: Indexes,
    pub(super) failed_indexes: Indexes,
    /// The last failed pod of each index that will be retried. It keeps its finalizer until its replacement has
    /// inherited its count of failures.
    pub(super) retries: BTreeMap<i32, Arc<Pod>>,
}

impl Accounting {
    pub(super) fn new(job: &Job, pods: &[Arc<Pod>], now: Time) -> Self {
        let tracked: Vec<&Arc<Pod>> = pods.iter().filter(|pod| is_tracked(pod)).collect();
        let mut status = job.status.clone();
        let uids: HashSet<&str> = tracked.iter().map(|pod| &*pod.metadata.uid).collect();
        let UncountedPods { succeeded, failed } = &mut status.uncounted_terminated_pods;
        for (listed, counter) in [(succeeded, &mut status.succeeded), (failed, &mut status.failed)] {
            *counter = counter.saturating_add(count(listed.extract_if(.., |uid| !uids.contains(&**uid))));
        }
        status.active = count(pods.iter().filter(|pod| pod.is_active()));
        status.ready = Some(count(pods.iter().filter(|pod| pod.is_active() && pod.is_ready())));
        status.terminating = Some(count(pods.iter().filter(|pod| is_terminating(pod))));
        // Timestamps are stored in whole seconds. Rounding here keeps a deadline the same before and after a restart.
        let now = now.whole_seconds();
        let mut accounting = Self {
            status,
            is_finishing: false,
            counted: Vec::new(),
            succeeded: 0,
            completed_indexes: Indexes::default(),
            failed_indexes: Indexes::default(),
            retries: BTreeMap::new(),
        };
        accounting.sync_suspension(job, now);
        if job.is_indexed() {
            accounting.count_indexes(job, pods, &tracked);
        }

        // The outcome depends on every finished pod, not only on those that fit in the status. So they are all listed
        // for a moment, and the list is then put back.
        let before = accounting.status.uncounted_terminated_pods.clone();
        tracked.iter().for_each(|pod| accounting.add_to_uncounted(job, pod, false));
        let UncountedPods { succeeded, failed } =
            std::mem::replace(&mut accounting.status.uncounted_terminated_pods, before);

        accounting.succeeded = accounting.status.succeeded.saturating_add(count(succeeded));
        let final_condition =
            accounting.final_condition(job, pods, accounting.status.failed.saturating_add(count(failed)), now);
        accounting.finish(job, &tracked, final_condition, now);
        accounting
    }

    fn sync_suspension(&mut self, job: &Job, now: Time) {
        let status = &mut self.status;
        let is_decided =
            [SUCCESS_CRITERIA_MET, FAILURE_TARGET].iter().any(|r#type| Condition::is_true(&status.conditions, r#type));
        if !is_decided && job.spec.suspend != Condition::is_true(&status.conditions, SUSPENDED) {
            let (reason, message) =
                if job.spec.suspend { ("JobSuspended", "Job suspended") } else { ("JobResumed", "Job resumed") };
            set_condition(status, Condition::new(SUSPENDED, job.spec.suspend, reason, message), now);
            status.start_time = status.start_time.filter(|_| job.spec.suspend);
        }
        status.start_time = status.start_time.or((!job.spec.suspend).then_some(now));
    }

    fn count_indexes(&mut self, job: &Job, pods: &[Arc<Pod>], tracked: &[&Arc<Pod>]) {
        let stored = |text: &str| Indexes::parse(text, job.completions());
        let indexed = || tracked.iter().filter_map(|pod| Some((job.index_of(pod)?, *pod)));
        let successes = indexed().filter(|(_, pod)| pod.status.phase == Phase::Succeeded).map(|(index, _)| index);
        let failed_before = stored(self.status.failed_indexes.as_deref().unwrap_or_default());
        self.completed_indexes =
            stored(&self.status.completed_indexes).with(successes.filter(|index| !failed_before.contains(*index)));
        self.status.completed_indexes = self.completed_indexes.to_string();
        self.status.succeeded = self.completed_indexes.count();

        let Some(limit) = job.spec.backoff_limit_per_index else { return };
        let failures =
            || indexed().filter(|(index, pod)| job.has_failed(pod) && !self.completed_indexes.contains(*index));
        let is_last_try = |pod: &Pod| {
            job.spec.pod_failure_policy.action(pod) == Action::FailIndex
                || i64::from(IndexFailures::including(job, pod).counted) > limit.into()
        };
        self.failed_indexes =
            failed_before.with(failures().filter(|(_, pod)| is_last_try(pod)).map(|(index, _)| index));
        self.status.failed_indexes = Some(self.failed_indexes.to_string());

        let running: HashSet<i32> =
            pods.iter().filter(|pod| pod.is_active()).filter_map(|pod| job.index_of(pod)).collect();
        let mut retries: Vec<_> =
            failures().filter(|(index, _)| !running.contains(index) && !self.failed_indexes.contains(*index)).collect();
        retries.sort_by_key(|(_, pod)| (IndexFailures::before(pod).counted, IndexFailures::before(pod).ignored));
        self.retries = retries.into_iter().map(|(index, pod)| (index, pod.clone())).collect();
    }

    /// Lists a pod as succeeded or failed, if it is one that counts. If the Job has failed, a running pod counts as
    /// failed.
    fn add_to_uncounted(&mut self, job: &Job, pod: &Pod, job_has_failed: bool) {
        let UncountedPods { succeeded, failed } = &mut self.status.uncounted_terminated_pods;
        let uid = &pod.metadata.uid;
        let has_ended = job_has_failed || pod.status.phase == Phase::Succeeded || job.has_failed(pod);
        if !has_ended || job.status.uncounted_terminated_pods.has(pod) {
            return;
        }
        if pod.status.phase == Phase::Succeeded {
            succeeded.extend((!job.is_indexed()).then(|| uid.clone()));
        } else if (!job.is_indexed() || job.index_of(pod).is_some())
            && job.spec.pod_failure_policy.action(pod) != Action::Ignore
        {
            failed.push(uid.clone());
        }
    }

    /// Returns the SuccessCriteriaMet or FailureTarget condition, if the outcome is certain.
    fn final_condition(&self, job: &Job, pods: &[Arc<Pod>], failures: i32, now: Time) -> Option<Condition> {
        let spec = &job.spec;
        let status = &self.status;
        let decided = [SUCCESS_CRITERIA_MET, FAILURE_TARGET]
            .into_iter()
            .find(|r#type| Condition::is_true(&status.conditions, r#type));
        if let Some(r#type) = decided {
            return Condition::find(&status.conditions, r#type).cloned();
        }
        let fails = |reason: &str, message: &str| Some(Condition::new(FAILURE_TARGET, true, reason, message));
        let succeeds = |reason: &str, message: &str| Some(Condition::new(SUCCESS_CRITERIA_MET, true, reason, message));
        let failed_indexes = self.failed_indexes.count();
        if let Some(pod) =
            pods.iter().find(|pod| job.has_failed(pod) && spec.pod_failure_policy.action(pod) == Action::FailJob)
        {
            fails(
                "PodFailurePolicy",
                &format!("Pod {} failed in a way that matches a FailJob rule", pod.metadata.key()),
            )
        } else if failures > spec.backoff_limit || restarts(job, pods) >= i64::from(spec.backoff_limit.max(1)) {
            fails("BackoffLimitExceeded", "The job has reached its backoff limit")
        } else if job.deadline(status).is_some_and(|deadline| deadline <= now) {
            fails("DeadlineExceeded", "The job was active past its deadline")
        } else if spec.max_failed_indexes.is_some_and(|most| failed_indexes > most) {
            fails("MaxFailedIndexesExceeded", "More indexes failed than maxFailedIndexes allows")
        } else if failed_indexes > 0 && failed_indexes.saturating_add(self.succeeded) >= job.completions() {
            fails("FailedIndexes", "Some indexes failed")
        } else if let Some(rule) = spec.success_policy.met_rule(&self.completed_indexes, job.completions()) {
            succeeds("SuccessPolicy", &format!("Rule {rule} of the success policy is met"))
        } else if status.active == 0 && self.succeeded >= spec.completions.unwrap_or(1) {
            succeeds("CompletionsReached", "Enough pods have succeeded")
        } else {
            None
        }
    }

    /// Selects the pods that this reconcile counts, and sets the conditions that follow from the outcome.
    fn finish(&mut self, job: &Job, tracked: &[&Arc<Pod>], final_condition: Option<Condition>, now: Time) {
        self.is_finishing = final_condition.is_some();
        let job_has_failed =
            final_condition.as_ref().is_some_and(|final_condition| final_condition.r#type == FAILURE_TARGET);
        let releases_all = self.is_finishing || job.metadata.is_deleting();
        for pod in tracked {
            let listed = &self.status.uncounted_terminated_pods;
            if listed.succeeded.len() + listed.failed.len() >= MAX_UNCOUNTED_PODS && !listed.has(pod) {
                continue;
            }
            let awaits_retry =
                job.index_of(pod).and_then(|index| self.retries.get(&index)).is_some_and(|last| Arc::ptr_eq(last, pod));
            if releases_all || ((pod.is_finished() || job.has_failed(pod)) && !awaits_retry) {
                self.add_to_uncounted(job, pod, job_has_failed);
                self.counted.push(Arc::clone(pod));
            }
        }
        let Some(final_condition) = final_condition else { return };
        let status = &mut self.status;
        if !Condition::is_true(&status.conditions, &final_condition.r#type) {
            set_condition(status, final_condition.clone(), now);
        }
        // The active pods are deleted as soon as this is stored.
        let terminating = status.terminating.unwrap_or(0).saturating_add(std::mem::take(&mut status.active));
        status.terminating = Some(terminating);
        status.ready = Some(0);
        if terminating == 0 && status.uncounted_terminated_pods == UncountedPods::default() {
            set_condition(
                status,
                Condition { r#type: if job_has_failed { FAILED } else { COMPLETE }.to_owned(), ..final_condition },
                now,
            );
            status.completion_time = (!job_has_failed).then_some(now);
        }
    }
}

fn set_condition(status: &mut Status, condition: Condition, now: Time) {
    let condition = Condition { last_probe_time: Some(now), last_transition_time: Some(now), ..condition };
    match status.conditions.iter_mut().find(|each| each.r#type == condition.r#type) {
        Some(old) => *old = condition,
        None => status.conditions.push(condition),
    }
}

/// Counts container restarts. A pod with `restartPolicy: OnFailure` never fails, so these count against the back-off
/// limit.
fn restarts(job: &Job, pods: &[Arc<Pod>]) -> i64 {
    if job.spec.template["spec"]["restartPolicy"] != "OnFailure" {
        return 0;
    }
    let statuses = pods.iter().filter(|pod| !pod.is_finished()).map(|pod| &pod.status);
    let containers =
        statuses.flat_map(|status| status.init_container_statuses.iter().chain(&status.container_statuses));
    containers.map(|container| i64::from(container.restart_count)).sum()
}
