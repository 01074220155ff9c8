//! Validates an update of a Job's status. Most rules apply only if the fields that they check have changed.

use std::collections::HashSet;

use coracle_api::{Gate, Version};
use coracle_json::Value;

use super::spec::{intervals, validate_index_list};
use super::{is_condition_true, is_indexed};
use crate::ValueExt;
use crate::validation::Cursor;

pub(super) fn validate(job: Cursor, old: &Value, _: &str) {
    let status = job.field("status");
    ["active", "succeeded", "failed", "ready", "terminating"]
        .into_iter()
        .for_each(|count| status.field(count).non_negative());
    let mut seen = HashSet::new();
    for uid in
        status.items_at("uncountedTerminatedPods.succeeded").chain(status.items_at("uncountedTerminatedPods.failed"))
    {
        if uid.is_empty() { uid.invalid("must not be empty") } else { uid.unique(&mut seen) }
    }
    validate_success_criteria(job, old);
    // These rules came with `managedBy`, to keep other controllers to what the built-in one does.
    if job.profile().has(Gate::JobManagedBy) {
        validate_conditions(job, old);
        validate_times_and_counts(job, old);
        validate_indexes(job, old);
    }
}

fn validate_conditions(job: Cursor, old: &Value) {
    let list = job.field("status.conditions");
    let is = |condition| is_condition_true(job.value, condition);
    let was = |condition| is_condition_true(old, condition);
    let changed = |pair: [&'static str; 2]| pair.into_iter().any(|condition| is(condition) != was(condition));
    for pair in [["Complete", "Failed"], ["Complete", "FailureTarget"]] {
        list.invalid_if(changed(pair) && is(pair[0]) && is(pair[1]), &format!("{} excludes {}", pair[0], pair[1]));
    }
    for pair in [["Failed", "FailureTarget"], ["Complete", "SuccessCriteriaMet"]] {
        list.invalid_if(changed(pair) && is(pair[0]) && !is(pair[1]), &format!("{} needs {}", pair[0], pair[1]));
    }
    for last in ["Failed", "Complete", "FailureTarget"] {
        list.invalid_if(was(last) && !is(last), &format!("cannot disable the terminal {last}=True condition"));
    }
}

fn validate_success_criteria(job: Cursor, old: &Value) {
    let list = job.field("status.conditions");
    let is = |condition| is_condition_true(job.value, condition);
    let was = |condition| is_condition_true(old, condition);
    for failure in ["Failed", "FailureTarget"] {
        list.invalid_if(is("SuccessCriteriaMet") && is(failure), &format!("SuccessCriteriaMet excludes {failure}"));
    }
    let lacks_success_criteria = job.has("spec.successPolicy") && is("Complete") && !is("SuccessCriteriaMet");
    list.invalid_if(lacks_success_criteria, "Complete needs SuccessCriteriaMet");
    let is_revoked = was("SuccessCriteriaMet") && !is("SuccessCriteriaMet");
    list.invalid_if(is_revoked, "cannot disable the terminal SuccessCriteriaMet=True condition");
    let late = was("Complete") && !was("SuccessCriteriaMet") && is("SuccessCriteriaMet");
    list.invalid_if(late, "cannot add SuccessCriteriaMet to a job that is complete");
}

fn validate_times_and_counts(job: Cursor, old_job: &Value) {
    let spec = job.value.at("spec");
    let status = job.field("status");
    let old = old_job.at("status");
    let is_finished = |job| is_condition_true(job, "Complete") || is_condition_true(job, "Failed");
    let finished = is_finished(job.value);
    let complete = is_condition_true(job.value, "Complete");
    let changed = |field| status.value.differs(field, old);
    let ends_with = |field| finished && (changed(field) || !is_finished(old_job));
    let [start, end, active, ready, terminating, uncounted] =
        ["startTime", "completionTime", "active", "ready", "terminating", "uncountedTerminatedPods"]
            .map(|each| status.field(each));

    if changed("completionTime") || complete != is_condition_true(old_job, "Complete") {
        end.invalid_if(end.is_set() && !complete, "cannot set completionTime when there is no Complete=True condition");
        end.missing_if(complete && !end.is_set(), "completionTime is required for Complete jobs");
    }
    let backwards = end.is_set() && end.text() < start.text() && (changed("startTime") || changed("completionTime"));
    end.invalid_if(backwards, "must be equal to or after `startTime`");
    end.invalid_if(end.is_set() && old.has("completionTime") && changed("completionTime"), "field is immutable");
    let never_ran = spec.flag("suspend") && *spec.at("completions") == 0;
    start.missing_if(ends_with("startTime") && !start.is_set() && !never_ran, "startTime is required for finished job");
    let resumes = is_condition_true(old_job, "Suspended") && !is_condition_true(job.value, "Suspended");
    let restarted = old.has("startTime") && changed("startTime") && !spec.flag("suspend") && !resumes;
    if job.profile().is_at_least(Version::V1_36) {
        start.invalid_if(restarted, "field is immutable for unsuspended job once set");
    } else {
        start.missing_if(restarted, "startTime cannot be changed for unsuspended job");
    }

    active.invalid_if(ends_with("active") && active.int() > 0, "must be 0 for a finished job");
    terminating.invalid_if(ends_with("terminating") && terminating.int() > 0, "must be 0 for a finished job");
    uncounted
        .invalid_if(ends_with("uncountedTerminatedPods") && !uncounted.is_empty(), "must be empty for a finished job");
    let too_many = ready.is_set() && ready.int() > active.int() && (changed("ready") || changed("active"));
    ready.invalid_if(too_many, "cannot set more ready pods than active");
    // Scaling an elastic indexed Job down drops indexes, so its `succeeded` count may decrease.
    let elastic = is_indexed(spec) && spec.at("completions") == spec.at("parallelism");
    for count in ["failed", "succeeded"].into_iter().take(if elastic { 1 } else { 2 }) {
        status.field(count).invalid_if(status.value.int(count) < old.int(count), "cannot decrease the counter");
    }
}

fn validate_indexes(job: Cursor, old: &Value) {
    let spec = job.value.at("spec");
    let completions = job.value.at("spec.completions").as_i64();
    let completed = job.field("status.completedIndexes");
    let failed = job.field("status.failedIndexes");
    let changed =
        [completed.value != old.at("status.completedIndexes"), failed.value != old.at("status.failedIndexes")];
    completed.invalid_if(changed[0] && completed.is_set() && !is_indexed(spec), "needs indexed completion mode");
    failed.invalid_if(changed[1] && failed.is_set() && !spec.has("backoffLimitPerIndex"), "needs backoffLimitPerIndex");
    let Some(completions) = completions.filter(|_| changed.contains(&true)) else { return };
    if changed[0] {
        validate_index_list(completed, completions);
    }
    if changed[1] && spec.has("backoffLimitPerIndex") {
        validate_index_list(failed, completions);
    }
    let mut all: Vec<_> =
        [completed, failed].iter().filter_map(|list| intervals(list.text(), completions)).flatten().collect();
    all.sort_unstable();
    failed.invalid_if(all.windows(2).any(|pair| pair[1].0 <= pair[0].1), "must not overlap with completedIndexes");
}
