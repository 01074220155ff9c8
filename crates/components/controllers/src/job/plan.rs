//! Decides which pods a running Job creates or deletes next.

use std::collections::HashSet;
use std::sync::Arc;

use coracle_api::Time;
use coracle_objects::Pod;
use serde_json::{Value, json};

use super::accounting::Accounting;
use super::backoff::{FAILURES, FailureStreak, IGNORED_FAILURES, IndexFailures};
use super::tracking::TRACKING_FINALIZER;
use super::view::Job;
use super::view::{INDEX, is_terminating};
use crate::counts::to_length;
use crate::template;
use crate::workload::{BURST_REPLICAS, pods_to_delete};

const INDEX_VARIABLE: &str = "JOB_COMPLETION_INDEX";
/// The server cuts a longer `generateName`, which would lose the index.
const MAX_GENERATE_NAME_LENGTH: usize = 58;

#[derive(Default)]
pub(super) struct Plan {
    pub(super) create: Vec<Value>,
    pub(super) delete: Vec<Arc<Pod>>,
    /// When to reconcile again, if a back-off keeps a pod from being created.
    pub(super) retry: Option<Time>,
}

pub(super) fn plan(job: &Job, pods: &[Arc<Pod>], accounting: &Accounting, streak: FailureStreak, now: Time) -> Plan {
    let active: Vec<_> = pods.iter().filter(|pod| pod.is_active()).cloned().collect();
    let wanted = match job.spec.completions {
        _ if job.spec.suspend => 0,
        // A Job without `completions` starts no more pods once one has succeeded, and lets the others finish.
        None if accounting.succeeded > 0 => active.len(),
        None => to_length(job.spec.parallelism),
        Some(completions) => to_length(completions.saturating_sub(accounting.succeeded).min(job.spec.parallelism)),
    };
    let mut plan = Plan { delete: excess_pods(job, &active, wanted, now), ..Plan::default() };
    let occupying =
        pods.iter().filter(|pod| pod.is_active() || (is_terminating(pod) && job.waits_for_terminating_pods()));
    let room = wanted.saturating_sub(occupying.clone().count()).min(BURST_REPLICAS);
    if room == 0 || !plan.delete.is_empty() {
        return plan;
    }
    plan.retry = streak.retry_time(now).filter(|_| job.spec.backoff_limit_per_index.is_none());
    if plan.retry.is_some() {
        return plan;
    }
    if !job.is_indexed() {
        return Plan { create: vec![pod(job); room], ..plan };
    }
    let taken = accounting
        .completed_indexes
        .union(&accounting.failed_indexes)
        .with(occupying.filter_map(|pod| job.index_of(pod)));
    for index in taken.gaps(job.completions()).take(room) {
        let failed = accounting.retries.get(&index);
        match failed.and_then(|pod| FailureStreak::of_index(pod).retry_time(now)) {
            Some(time) => plan.retry = Some(plan.retry.map_or(time, |other| other.min(time))),
            None => plan.create.push(indexed_pod(
                job,
                index,
                failed.map(|pod| IndexFailures::including(job, pod)).unwrap_or_default(),
            )),
        }
    }
    plan
}

/// Returns the pods beyond the number wanted, and those whose index is invalid or taken by another.
fn excess_pods(job: &Job, active: &[Arc<Pod>], wanted: usize, now: Time) -> Vec<Arc<Pod>> {
    let mut indexes = HashSet::new();
    let has_own_index = |pod: &Arc<Pod>| job.index_of(pod).is_some_and(|index| indexes.insert(index));
    if active.len() <= wanted && (!job.is_indexed() || active.iter().all(has_own_index)) {
        return Vec::new();
    }
    indexes.clear();
    let mut kept = 0;
    let mut pods = pods_to_delete(active, active.len(), &[], now);
    pods.reverse();
    pods.retain(|pod| {
        let stays =
            kept < wanted && (!job.is_indexed() || job.index_of(pod).is_some_and(|index| indexes.insert(index)));
        kept += usize::from(stays);
        !stays
    });
    pods.truncate(BURST_REPLICAS);
    pods
}

fn pod(job: &Job) -> Value {
    let mut pod = template::pod(job, &job.spec.template);
    template::edit_list(&mut pod, &["metadata", "finalizers"], |finalizers| {
        finalizers.retain(|each| each != TRACKING_FINALIZER);
        finalizers.push(TRACKING_FINALIZER.into());
    });
    pod
}

fn indexed_pod(job: &Job, index: i32, failures: IndexFailures) -> Value {
    let mut pod = pod(job);
    let name = &job.metadata.name;
    let index = index.to_string();
    let mut annotate =
        |name: &str, value: String| *template::field(&mut pod, &["metadata", "annotations", name]) = value.into();
    annotate(INDEX, index.clone());
    if job.spec.backoff_limit_per_index.is_some() {
        annotate(FAILURES, failures.counted.to_string());
    }
    if failures.ignored > 0 {
        annotate(IGNORED_FAILURES, failures.ignored.to_string());
    }
    template::set_label(&mut pod, INDEX, &index);
    *template::field(&mut pod, &["metadata", "generateName"]) =
        template::name(name, &format!("{index}-"), MAX_GENERATE_NAME_LENGTH).into();
    *template::field(&mut pod, &["spec", "hostname"]) = format!("{name}-{index}").into();
    let variable = json!({"name": INDEX_VARIABLE, "valueFrom": {"fieldRef": {"fieldPath": format!("metadata.labels['{INDEX}']")}}});
    let export = |variables: &mut Vec<Value>| {
        if variables.iter().all(|each| each["name"] != INDEX_VARIABLE) {
            variables.push(variable.clone());
        }
    };
    for list in ["initContainers", "containers"] {
        template::edit_list(&mut pod, &["spec", list], |containers| {
            containers.iter_mut().for_each(|container| template::edit_list(container, &["env"], export));
        });
    }
    pod
}
