//! The kind Job.

pub(super) mod spec;
mod status;

use coracle_api::{Gate, Time, Version};
use coracle_json::Value;

use crate::column::{AGE, NAME, text, timed};
use crate::groups::apps::workload::{self, CONTAINERS, IMAGES, SELECTOR};
use crate::groups::core::pod;
use crate::row::{MetadataChecks, Row, STATUS};
use crate::validation::Cursor;
use crate::validation::labels::{parse_labels, parse_selector, validate_selector};
use crate::validation::syntax::{dns_label, label_value};
use crate::{ValueExt, Write, age};

const UID_LABEL: &str = "batch.kubernetes.io/controller-uid";
/// The labels that a Job's pods get, each with the path of its value in the Job.
const GENERATED_LABELS: [(&str, &str); 4] = [
    ("job-name", "metadata.name"),
    ("batch.kubernetes.io/job-name", "metadata.name"),
    ("controller-uid", "metadata.uid"),
    (UID_LABEL, "metadata.uid"),
];

pub(super) const ROW: Row = Row {
    name: "Job",
    plural: "jobs",
    subresources: &[STATUS],
    defaults: &[
        ("Job", |job| job.at_mut("spec").into_iter().for_each(set_defaults)),
        ("PodFailurePolicyOnPodConditionsPattern", |pattern| {
            if pattern.text("status").is_empty() {
                pattern.put("status", "True");
            }
        }),
    ],
    prepare,
    metadata_checks: MetadataChecks::BOTH,
    validate,
    validate_subresource: status::validate,
    warn: |job, write| warn(job, "spec", write),
    fields: &[("status.successful", |job| job.int("status.succeeded").to_string())],
    columns: &[
        NAME,
        text("Status", "How it is doing, in a word.", status_column),
        text("Completions", "Pods that succeeded, out of those needed.", completions_column),
        timed("Duration", "How long it ran.", duration_column),
        AGE,
        CONTAINERS,
        IMAGES,
        SELECTOR,
    ],
    ..workload::ROW
};

/// Sets the defaults of a Job's spec. The job template of a CronJob does not get them.
fn set_defaults(spec: &mut Value) {
    if !spec.has("parallelism") {
        spec.put("parallelism", 1);
        spec.set_default("completions", 1);
    }
    spec.set_default("backoffLimit", if spec.has("backoffLimitPerIndex") { i32::MAX } else { 6 });
    spec.set_default("completionMode", "NonIndexed");
    spec.set_default("suspend", false);
    spec.set_default("manualSelector", false);
    spec.set_default(
        "podReplacementPolicy",
        if spec.has("podFailurePolicy") { "Failed" } else { "TerminatingOrFailed" },
    );
}

fn prepare(job: &mut Value, write: Write) {
    // On an update the field is immutable, so it is rejected there and not dropped.
    if write.old.is_none() && !write.profile.has(Gate::JobManagedBy) {
        job.remove_field("spec.managedBy");
    }
    // If the name is not a valid label value the create fails, and Kubernetes then reports only the labels that the
    // request had.
    let inherits_labels = job.has("spec.template.metadata.labels") || label_value(job.text("metadata.name")).is_empty();
    if write.old.is_none() && !job.flag("spec.manualSelector") {
        let mut label = |map: &str, key: &str, source: &str| {
            let mut labels = job.at(map).as_object().cloned().unwrap_or_default();
            labels.fill(key, || job.text(source).into());
            job.put(map, labels);
        };
        GENERATED_LABELS.into_iter().for_each(|(key, source)| label("spec.template.metadata.labels", key, source));
        label("spec.selector.matchLabels", UID_LABEL, "metadata.uid");
    }
    if inherits_labels && !job.has("metadata.labels") {
        job.put("metadata.labels", job.at("spec.template.metadata.labels").clone());
        if write.old.is_none() {
            job.list_mut("metadata.managedFields").iter_mut().for_each(own_inherited_labels);
        }
    }
}

/// Kubernetes copies the template's labels before it records field ownership, so the creator owns the copies too.
fn own_inherited_labels(manager: &mut Value) {
    let labels = manager.at("fieldsV1.f:spec.f:template.f:metadata.f:labels").clone();
    if manager.text("operation") == "Update" && !labels.is_null() {
        manager.put("fieldsV1.f:metadata.f:labels", labels);
    }
}

fn is_indexed(spec: &Value) -> bool {
    spec.text("completionMode") == "Indexed"
}

fn is_condition_true(job: &Value, condition: &str) -> bool {
    job.list("status.conditions").iter().any(|each| each.text("type") == condition && each.text("status") == "True")
}

fn validate(job: Cursor, write: Write) {
    let name = job.field("metadata.name");
    let spec = job.field("spec");
    if !spec.value.flag("manualSelector") {
        validate_generated_selector(job);
    }
    workload::validate_twice_on_update(spec, write, |spec| {
        spec::validate(spec);
        spec.field("selector").missing_if(!spec.has("selector"), "");
        validate_selector(spec.field("selector"));
        workload::validate_selector_matches_template(spec);
    });
    if is_indexed(spec.value) && spec.value.int("completions") > 0 {
        let last_host = format!("{}-{}", name.text(), spec.value.int("completions") - 1);
        name.invalid_if(!dns_label(&last_host).is_empty(), "must make a DNS label when a pod's index is added");
    }
    if let Some(old) = write.old {
        validate_update(spec, old);
    }
}

fn validate_generated_selector(job: Cursor) {
    let Some(selector_field) = job.field_if_set("spec.selector") else { return };
    let labels = job.field("spec.template.metadata.labels");
    let mut expected = Value::Null;
    for (key, source) in GENERATED_LABELS {
        let label = labels.key(key);
        let value = job.value.text(source);
        label.missing_if(!label.is_set(), "");
        label.invalid_if(label.is_set() && label.text() != value, &format!("must be '{value}'"));
        expected[key] = value.into();
    }
    let foreign = parse_selector(selector_field.value)
        .is_some_and(|selector_field| !selector_field.matches(&parse_labels(&expected)));
    selector_field.invalid_if(foreign, "`selector` not auto-generated");
}

fn validate_update(spec: Cursor, old_job: &Value) {
    let old = old_job.at("spec");
    spec.check_immutable(
        old,
        &["selector", "completionMode", "podFailurePolicy", "backoffLimitPerIndex", "managedBy", "successPolicy"],
    );
    if !is_indexed(spec.value) {
        spec.check_immutable(old, &["completions"]);
    } else if spec.has("completions") && spec.value.differs("completions", old) {
        let apart = spec.value.at("completions") != spec.value.at("parallelism");
        spec.field("completions").invalid_if(apart, "can only be modified in tandem with spec.parallelism");
    }
    validate_template_update(spec.field("template"), old_job);
}

/// Validates that the template is unchanged, apart from where and with what resources a suspended Job will run.
fn validate_template_update(template: Cursor, old_job: &Value) {
    let profile = template.profile();
    let is_suspended = old_job.flag("spec.suspend");
    let is_unstarted = is_suspended && !old_job.has("status.startTime");
    let has_stopped = is_suspended && is_condition_true(old_job, "Suspended");
    // Kubernetes 1.35 waits for the condition even if the Job has never started.
    let is_idle =
        (has_stopped || (is_unstarted && profile.is_at_least(Version::V1_36))) && old_job.int("status.active") == 0;
    let may_move = if profile.has(Gate::MutableSchedulingDirectivesForSuspendedJobs) { is_idle } else { is_unstarted };
    let mut allowed = old_job.at("spec.template").clone();
    if may_move {
        let free = [
            "metadata.labels",
            "metadata.annotations",
            "spec.nodeSelector",
            "spec.tolerations",
            "spec.schedulingGates",
            "spec.affinity.nodeAffinity",
        ];
        free.iter().for_each(|path| allowed.restore(path, template.value));
        if allowed.map("spec.affinity").next().is_none() && template.field("spec.affinity").is_empty() {
            allowed.restore("spec.affinity", template.value);
        }
    }
    if !is_idle || !profile.has(Gate::MutablePodResourcesForSuspendedJobs) {
        return template.check_immutable(&allowed, &[""]);
    }
    for list in ["spec.initContainers", "spec.containers"] {
        for (container, new) in allowed.list_mut(list).iter_mut().zip(template.value.list(list)) {
            container.restore("resources", new);
        }
    }
    template.check_immutable(&allowed, &["spec"]);
}

/// Reports the warnings for a Job or a CronJob whose job spec is at `path`.
pub(super) fn warn(object: Cursor, path: &'static str, write: Write) {
    if write.old.is_none() {
        pod::warnings::warn_about_name(object);
    }
    if workload::has_new_spec(object, write) {
        spec::warn(object.field(path));
    }
}

fn status_column(job: &Value) -> String {
    let first =
        |conditions: &[&'static str]| conditions.iter().copied().find(|condition| is_condition_true(job, condition));
    first(&["Complete", "Failed"])
        .or(job.has("metadata.deletionTimestamp").then_some("Terminating"))
        .or(first(&["Suspended", "FailureTarget", "SuccessCriteriaMet"]))
        .unwrap_or("Running")
        .to_owned()
}

fn completions_column(job: &Value) -> String {
    let succeeded = job.int("status.succeeded");
    match (job.at("spec.completions").as_i64(), job.int("spec.parallelism")) {
        (None, parallelism @ 2..) => format!("{succeeded}/1 of {parallelism}"),
        (needed, _) => format!("{succeeded}/{}", needed.unwrap_or(1)),
    }
}

fn duration_column(job: &Value, now: Time) -> String {
    let end = job.time("status.completionTime").unwrap_or(now);
    job.time("status.startTime").map(|start| age(start, end)).unwrap_or_default()
}
