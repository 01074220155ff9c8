//! Which pods a running Job creates or deletes next.

use std::collections::HashSet;
use std::sync::Arc;

use coracle_api::Time;
use coracle_objects::Pod;
use serde_json::{Value, json};

use super::backoff::{FAILURES, Failures, IGNORED_FAILURES, Streak};
use super::tally::Tally;
use super::view::{INDEX, is_stopping};
use super::{Job, TRACKING};
use crate::family::{BURST, surplus};
use crate::objects::length;
use crate::template;

const INDEX_VARIABLE: &str = "JOB_COMPLETION_INDEX";
/// The server cuts a longer `generateName`, which would lose the index.
const LONGEST_PREFIX: usize = 58;

#[derive(Default)]
pub(super) struct Plan {
    pub(super) create: Vec<Value>,
    pub(super) delete: Vec<Arc<Pod>>,
    /// When a back-off ends.
    pub(super) retry: Option<Time>,
}

pub(super) fn plan(job: &Job, pods: &[Arc<Pod>], tally: &Tally, streak: Streak, now: Time) -> Plan {
    let active: Vec<_> = pods.iter().filter(|pod| pod.is_active()).cloned().collect();
    let wanted = match job.spec.completions {
        _ if job.spec.suspend => 0,
        // In a work queue, one success means that the others are finishing.
        None if tally.succeeded > 0 => active.len(),
        None => length(job.spec.parallelism),
        Some(completions) => length(completions.saturating_sub(tally.succeeded).min(job.spec.parallelism)),
    };
    let mut plan = Plan { delete: unneeded(job, &active, wanted, now), ..Plan::default() };
    let holders = pods.iter().filter(|pod| pod.is_active() || (is_stopping(pod) && job.awaits_stopping_pods()));
    let room = wanted.saturating_sub(holders.clone().count()).min(BURST);
    if room == 0 || !plan.delete.is_empty() {
        return plan;
    }
    plan.retry = streak.blocks_until(now).filter(|_| job.spec.backoff_limit_per_index.is_none());
    if plan.retry.is_some() {
        return plan;
    }
    if !job.is_indexed() {
        return Plan { create: vec![pod(job); room], ..plan };
    }
    let taken = tally.completed_indexes.union(&tally.failed_indexes).with(holders.filter_map(|pod| job.index_of(pod)));
    for index in taken.gaps(job.completions()).take(room) {
        let failed = tally.retries.get(&index);
        match failed.and_then(|pod| Streak::of_index(pod).blocks_until(now)) {
            Some(time) => plan.retry = Some(plan.retry.map_or(time, |other| other.min(time))),
            None => plan.create.push(indexed_pod(
                job,
                index,
                failed.map(|pod| Failures::including(job, pod)).unwrap_or_default(),
            )),
        }
    }
    plan
}

/// The pods past the number wanted, and those that have no index of their own.
fn unneeded(job: &Job, active: &[Arc<Pod>], wanted: usize, now: Time) -> Vec<Arc<Pod>> {
    let (mut indexes, mut kept) = (HashSet::new(), 0);
    let mut pods = surplus(active, active.len(), &[], now);
    pods.reverse();
    pods.retain(|pod| {
        let stays =
            kept < wanted && (!job.is_indexed() || job.index_of(pod).is_some_and(|index| indexes.insert(index)));
        kept += usize::from(stays);
        !stays
    });
    pods.truncate(BURST);
    pods
}

fn pod(job: &Job) -> Value {
    let mut pod = template::pod(job, &job.spec.template);
    template::edit_list(&mut pod, &["metadata", "finalizers"], |finalizers| {
        finalizers.retain(|each| each != TRACKING);
        finalizers.push(TRACKING.into());
    });
    pod
}

fn indexed_pod(job: &Job, index: i32, failures: Failures) -> Value {
    let (mut pod, name, index) = (pod(job), &job.metadata.name, index.to_string());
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
        template::name(name, &format!("{index}-"), LONGEST_PREFIX).into();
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
