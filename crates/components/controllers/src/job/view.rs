//! The fields of a Job that its controller reads, and how the Job classifies its pods.

use coracle_api::selector::LabelSelector;
use coracle_api::{Labels, Time};
use coracle_objects::pod::Phase;
use coracle_objects::{Condition, ObjectMeta, Pod, resource};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::policy::{FailurePolicy, SuccessPolicy};
use super::tracking::TRACKING_FINALIZER;
use crate::selector_index::Selector;
use crate::workload::Owner;

pub(crate) const COMPLETE: &str = "Complete";
pub(super) const FAILED: &str = "Failed";
pub(super) const SUSPENDED: &str = "Suspended";
pub(super) const INDEX: &str = "batch.kubernetes.io/job-completion-index";

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Job {
    pub(crate) metadata: ObjectMeta,
    pub(super) spec: Spec,
    pub(crate) status: Status,
}

resource!(Job, "batch", "v1", "jobs");

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Spec {
    pub(super) selector: LabelSelector,
    pub(super) template: Value,
    pub(super) parallelism: i32,
    pub(super) completions: Option<i32>,
    pub(super) completion_mode: String,
    pub(super) suspend: bool,
    pub(super) active_deadline_seconds: Option<i64>,
    pub(super) backoff_limit: i32,
    pub(super) backoff_limit_per_index: Option<i32>,
    pub(super) max_failed_indexes: Option<i32>,
    pub(super) pod_failure_policy: FailurePolicy,
    pub(super) success_policy: SuccessPolicy,
    pub(super) pod_replacement_policy: String,
    pub(super) ttl_seconds_after_finished: Option<i64>,
    pub(super) managed_by: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Status {
    pub(super) conditions: Vec<Condition>,
    pub(crate) start_time: Option<Time>,
    pub(crate) completion_time: Option<Time>,
    pub(super) active: i32,
    pub(super) ready: Option<i32>,
    pub(super) terminating: Option<i32>,
    pub(super) succeeded: i32,
    pub(super) failed: i32,
    pub(super) completed_indexes: String,
    pub(super) failed_indexes: Option<String>,
    pub(super) uncounted_terminated_pods: UncountedPods,
}

/// The uids of the pods that have finished and still have the finalizer. Each is added to its counter in the status
/// once the finalizer has been removed.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct UncountedPods {
    pub(super) succeeded: Vec<String>,
    pub(super) failed: Vec<String>,
}

impl UncountedPods {
    pub(super) fn has(&self, pod: &Pod) -> bool {
        self.succeeded.iter().chain(&self.failed).any(|uid| *uid == pod.metadata.uid)
    }
}

impl Owner for Job {
    const COMPONENT: &'static str = "job-controller";
    const FINALIZERS: &'static [&'static str] = &[TRACKING_FINALIZER];
}

impl Selector for Job {
    fn required_labels(&self) -> Option<&Labels> {
        Some(&self.spec.selector.match_labels)
    }

    fn selects(&self, labels: &Labels) -> bool {
        self.spec.selector.matches(labels)
    }
}

impl Job {
    /// Returns the Complete or Failed condition, if the Job has finished.
    pub(crate) fn outcome(&self) -> Option<&Condition> {
        self.status
            .conditions
            .iter()
            .find(|each| [COMPLETE, FAILED].contains(&&*each.r#type) && each.status == true.into())
    }

    /// Returns `false` if `spec.managedBy` names another controller.
    pub(super) fn is_managed_by_this_controller(&self) -> bool {
        self.spec.managed_by.as_ref().is_none_or(|name| name == "kubernetes.io/job-controller")
    }

    pub(super) fn is_indexed(&self) -> bool {
        self.spec.completion_mode == "Indexed"
    }

    pub(super) fn completions(&self) -> i32 {
        self.spec.completions.unwrap_or(0)
    }

    /// Returns the pod's completion index, if it has one that is in range.
    pub(super) fn index_of(&self, pod: &Pod) -> Option<i32> {
        pod.metadata.annotations.get(INDEX)?.parse().ok().filter(|index| (0..self.completions()).contains(index))
    }

    /// Returns whether a terminating pod is replaced only once it has finished.
    pub(super) fn waits_for_terminating_pods(&self) -> bool {
        self.spec.pod_replacement_policy == "Failed" || !self.spec.pod_failure_policy.rules.is_empty()
    }

    pub(super) fn has_failed(&self, pod: &Pod) -> bool {
        pod.status.phase == Phase::Failed || (is_terminating(pod) && !self.waits_for_terminating_pods())
    }

    pub(super) fn deadline(&self, status: &Status) -> Option<Time> {
        Some(status.start_time.filter(|_| !self.spec.suspend)?.plus_seconds(self.spec.active_deadline_seconds?))
    }
}

pub(super) fn is_terminating(pod: &Pod) -> bool {
    pod.metadata.is_deleting() && !pod.is_finished()
}
