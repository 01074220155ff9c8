//! Counts a Job's pods, each exactly once, and decides whether the Job is over.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use coracle_api::Time;
use coracle_objects::pod::Phase;
use coracle_objects::{Condition, Pod};

use super::backoff::Failures;
use super::indexes::Indexes;
use super::policy::Action;
use super::view::{COMPLETE, FAILED, SUSPENDED, Status, Uncounted, is_stopping};
use super::{Job, is_tracked};
use crate::objects::count;

/// Each is set as soon as the outcome is certain, and is followed by the final one once no pod runs.
const WILL_COMPLETE: &str = "SuccessCriteriaMet";
const WILL_FAIL: &str = "FailureTarget";
/// Keeps the status small when many pods end at once. The rest wait for the next pass.
const MOST_UNCOUNTED: usize = 500;

pub(super) struct Tally {
    pub(super) status: Status,
    /// The outcome is certain, and the active pods must go.
    pub(super) is_ending: bool,
    /// The pods that can lose their finalizer once `status` is stored.
    pub(super) counted: Vec<Arc<Pod>>,
    /// Including those not yet in the status's counter.
    pub(super) succeeded: i32,
    pub(super) completed_indexes: Indexes,
    pub(super) failed_indexes: Indexes,
    /// The last failure of each index that awaits another try. It stays tracked, to pass on its count.
    pub(super) retries: BTreeMap<i32, Arc<Pod>>,
}

impl Tally {
    pub(super) fn new(job: &Job, pods: &[Arc<Pod>], now: Time) -> Self {
        let tracked: Vec<&Arc<Pod>> = pods.iter().filter(|pod| is_tracked(pod)).collect();
        let mut status = job.status.clone();
        let uids: HashSet<&str> = tracked.iter().map(|pod| &*pod.metadata.uid).collect();
        let Uncounted { succeeded, failed } = &mut status.uncounted_terminated_pods;
        for (listed, counter) in [(succeeded, &mut status.succeeded), (failed, &mut status.failed)] {
            *counter = counter.saturating_add(count(listed.extract_if(.., |uid| !uids.contains(&**uid))));
        }
        status.active = count(pods.iter().filter(|pod| pod.is_active()));
        status.ready = Some(count(pods.iter().filter(|pod| pod.is_active() && pod.is_ready())));
        status.terminating = Some(count(pods.iter().filter(|pod| is_stopping(pod))));
        // Only the stored second counts, so that a deadline is the same before and after a restart.
        let now = now.whole_seconds();
        let mut tally = Self {
            status,
            is_ending: false,
            counted: Vec::new(),
            succeeded: 0,
            completed_indexes: Indexes::default(),
            failed_indexes: Indexes::default(),
            retries: BTreeMap::new(),
        };
        tally.follow_suspension(job, now);
        if job.is_indexed() {
            tally.count_indexes(job, pods, &tracked);
        }

        // This tries out the counts as if every ended pod were in them, to judge by.
        let before = tally.status.uncounted_terminated_pods.clone();
        tracked.iter().for_each(|pod| tally.note(job, pod, false));
        let Uncounted { succeeded, failed } = std::mem::replace(&mut tally.status.uncounted_terminated_pods, before);

        tally.succeeded = tally.status.succeeded.saturating_add(count(succeeded));
        let verdict = tally.verdict(job, pods, tally.status.failed.saturating_add(count(failed)), now);
        tally.conclude(job, &tracked, verdict, now);
        tally
    }

    fn follow_suspension(&mut self, job: &Job, now: Time) {
        let status = &mut self.status;
        let is_decided = [WILL_COMPLETE, WILL_FAIL].iter().any(|r#type| Condition::is_true(&status.conditions, r#type));
        if !is_decided && job.spec.suspend != Condition::is_true(&status.conditions, SUSPENDED) {
            let (reason, message) =
                if job.spec.suspend { ("JobSuspended", "Job suspended") } else { ("JobResumed", "Job resumed") };
            set(status, Condition::new(SUSPENDED, job.spec.suspend, reason, message), now);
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
                || i64::from(Failures::including(job, pod).counted) > limit.into()
        };
        self.failed_indexes =
            failed_before.with(failures().filter(|(_, pod)| is_last_try(pod)).map(|(index, _)| index));
        self.status.failed_indexes = Some(self.failed_indexes.to_string());

        let running: HashSet<i32> =
            pods.iter().filter(|pod| pod.is_active()).filter_map(|pod| job.index_of(pod)).collect();
        let mut retries: Vec<_> =
            failures().filter(|(index, _)| !running.contains(index) && !self.failed_indexes.contains(*index)).collect();
        retries.sort_by_key(|(_, pod)| (Failures::before(pod).counted, Failures::before(pod).ignored));
        self.retries = retries.into_iter().map(|(index, pod)| (index, pod.clone())).collect();
    }

    /// Lists a pod as succeeded or failed, if it is one that counts. `is_doomed` makes a running pod a failure.
    fn note(&mut self, job: &Job, pod: &Pod, is_doomed: bool) {
        let Uncounted { succeeded, failed } = &mut self.status.uncounted_terminated_pods;
        let uid = &pod.metadata.uid;
        if job.status.uncounted_terminated_pods.has(pod) {
            return;
        }
        if pod.status.phase == Phase::Succeeded {
            succeeded.extend((!job.is_indexed()).then(|| uid.clone()));
        } else if (is_doomed || job.has_failed(pod))
            && (!job.is_indexed() || job.index_of(pod).is_some())
            && job.spec.pod_failure_policy.action(pod) != Action::Ignore
        {
            failed.push(uid.clone());
        }
    }

    fn verdict(&self, job: &Job, pods: &[Arc<Pod>], failures: i32, now: Time) -> Option<Condition> {
        let (spec, status) = (&job.spec, &self.status);
        let decided =
            [WILL_COMPLETE, WILL_FAIL].into_iter().find(|r#type| Condition::is_true(&status.conditions, r#type));
        if let Some(r#type) = decided {
            return Condition::find(&status.conditions, r#type).cloned();
        }
        let fails = |reason: &str, message: &str| Some(Condition::new(WILL_FAIL, true, reason, message));
        let succeeds = |reason: &str, message: &str| Some(Condition::new(WILL_COMPLETE, true, reason, message));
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

    fn conclude(&mut self, job: &Job, tracked: &[&Arc<Pod>], verdict: Option<Condition>, now: Time) {
        self.is_ending = verdict.is_some();
        let is_doomed = verdict.as_ref().is_some_and(|verdict| verdict.r#type == WILL_FAIL);
        let releases_all = self.is_ending || job.metadata.is_deleting();
        for pod in tracked {
            let listed = &self.status.uncounted_terminated_pods;
            if listed.succeeded.len() + listed.failed.len() >= MOST_UNCOUNTED && !listed.has(pod) {
                continue;
            }
            let awaits_retry =
                job.index_of(pod).and_then(|index| self.retries.get(&index)).is_some_and(|last| Arc::ptr_eq(last, pod));
            if releases_all || ((pod.is_finished() || job.has_failed(pod)) && !awaits_retry) {
                self.note(job, pod, is_doomed);
                self.counted.push(Arc::clone(pod));
            }
        }
        let (Some(verdict), status) = (verdict, &mut self.status) else { return };
        if !Condition::is_true(&status.conditions, &verdict.r#type) {
            set(status, verdict.clone(), now);
        }
        // The active pods are deleted as soon as this is stored.
        let stopping = status.terminating.unwrap_or(0).saturating_add(std::mem::take(&mut status.active));
        (status.terminating, status.ready) = (Some(stopping), Some(0));
        if stopping == 0 && status.uncounted_terminated_pods == Uncounted::default() {
            set(status, Condition { r#type: if is_doomed { FAILED } else { COMPLETE }.to_owned(), ..verdict }, now);
            status.completion_time = (!is_doomed).then_some(now);
        }
    }
}

fn set(status: &mut Status, condition: Condition, now: Time) {
    let condition = Condition { last_probe_time: Some(now), last_transition_time: Some(now), ..condition };
    match status.conditions.iter_mut().find(|each| each.r#type == condition.r#type) {
        Some(old) => *old = condition,
        None => status.conditions.push(condition),
    }
}

/// Pods that restart on failure never fail, so their restarts are held to the back-off limit instead.
fn restarts(job: &Job, pods: &[Arc<Pod>]) -> i64 {
    if job.spec.template["spec"]["restartPolicy"] != "OnFailure" {
        return 0;
    }
    let statuses = pods.iter().filter(|pod| !pod.is_finished()).map(|pod| &pod.status);
    let containers =
        statuses.flat_map(|status| status.init_container_statuses.iter().chain(&status.container_statuses));
    containers.map(|container| i64::from(container.restart_count)).sum()
}
