//! Job.

pub(super) mod spec;
mod status;

use coracle_api::Time;
use coracle_json::Value;

use crate::groups::apps::workload::{self, CONTAINERS, IMAGES, SELECTOR};
use crate::groups::core::pod;
use crate::toolkit::column::{AGE, NAME, text, timed};
use crate::toolkit::labels::{parse_labels, parse_selector, selector};
use crate::toolkit::syntax::{dns_label, label_value};
use crate::toolkit::{At, Rechecks, Row, STATUS, ValueExt};
use crate::{Write, age};

const UID_LABEL: &str = "batch.kubernetes.io/controller-uid";
/// The labels that a job's pods get, and where in the job each value is.
const GENERATED: [(&str, &str); 4] = [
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
        ("Job", |job| job.at_mut("spec").into_iter().for_each(default)),
        ("PodFailurePolicyOnPodConditionsPattern", |pattern| {
            if pattern.text("status").is_empty() {
                pattern.put("status", "True");
            }
        }),
    ],
    prepare,
    rechecks: Rechecks::BOTH,
    validate,
    validate_part: status::validate,
    warn: |job, write| warn(job, "spec", write),
    fields: &[("status.successful", |job| job.int("status.succeeded").to_string())],
    columns: &[
        NAME,
        text("Status", "How it is doing, in a word.", summary),
        text("Completions", "Pods that succeeded, out of those needed.", completions),
        timed("Duration", "How long it ran.", duration),
        AGE,
        CONTAINERS,
        IMAGES,
        SELECTOR,
    ],
    ..workload::ROW
};

/// A CronJob's template does not get these.
fn default(spec: &mut Value) {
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
    // A name that is no label value fails the create. Kubernetes then blames only labels that the request had.
    let inherits_labels = job.has("spec.template.metadata.labels") || label_value(job.text("metadata.name")).is_empty();
    if write.old.is_none() && !job.flag("spec.manualSelector") {
        let mut label = |map: &str, key: &str, source: &str| {
            let mut labels = job.at(map).as_object().cloned().unwrap_or_default();
            labels.fill(key, || job.text(source).into());
            job.put(map, labels);
        };
        GENERATED.into_iter().for_each(|(key, source)| label("spec.template.metadata.labels", key, source));
        label("spec.selector.matchLabels", UID_LABEL, "metadata.uid");
    }
    if inherits_labels && !job.has("metadata.labels") {
        job.put("metadata.labels", job.at("spec.template.metadata.labels").clone());
        if write.old.is_none() {
            job.list_mut("metadata.managedFields").iter_mut().for_each(own_inherited_labels);
        }
    }
}

/// Kubernetes copies the template's labels before it records who owns what, so the creator owns the copies too.
fn own_inherited_labels(manager: &mut Value) {
    let labels = manager.at("fieldsV1.f:spec.f:template.f:metadata.f:labels").clone();
    if manager.text("operation") == "Update" && !labels.is_null() {
        manager.put("fieldsV1.f:metadata.f:labels", labels);
    }
}

fn is_indexed(spec: &Value) -> bool {
    spec.text("completionMode") == "Indexed"
}

fn holds(job: &Value, condition: &str) -> bool {
    job.list("status.conditions").iter().any(|each| each.text("type") == condition && each.text("status") == "True")
}

fn validate(job: At, write: Write) {
    let (name, spec) = (job.field("metadata.name"), job.field("spec"));
    if !spec.value.flag("manualSelector") {
        generated_selector(job);
    }
    workload::twice_on_update(spec, write, |spec| {
        spec::validate(spec);
        spec.field("selector").missing_if(!spec.has("selector"), "");
        selector(spec.field("selector"));
        workload::matches_template(spec);
    });
    if is_indexed(spec.value) && spec.value.int("completions") > 0 {
        let last_host = format!("{}-{}", name.text(), spec.value.int("completions") - 1);
        name.invalid_if(!dns_label(&last_host).is_empty(), "must make a DNS label when a pod's index is added");
    }
    if let Some(old) = write.old {
        update(spec, old);
    }
}

fn generated_selector(job: At) {
    let Some(chosen) = job.given("spec.selector") else { return };
    let labels = job.field("spec.template.metadata.labels");
    let mut expected = Value::Null;
    for (key, source) in GENERATED {
        let (label, value) = (labels.key(key), job.value.text(source));
        label.missing_if(!label.is_set(), "");
        label.invalid_if(label.is_set() && label.text() != value, &format!("must be '{value}'"));
        expected[key] = value.into();
    }
    let foreign = parse_selector(chosen.value).is_some_and(|chosen| !chosen.matches(&parse_labels(&expected)));
    chosen.invalid_if(foreign, "`selector` not auto-generated");
}

fn update(spec: At, old_job: &Value) {
    let old = old_job.at("spec");
    spec.keeps(
        old,
        &["selector", "completionMode", "podFailurePolicy", "backoffLimitPerIndex", "managedBy", "successPolicy"],
    );
    if !is_indexed(spec.value) {
        spec.keeps(old, &["completions"]);
    } else if spec.has("completions") && spec.value.differs("completions", old) {
        let apart = spec.value.at("completions") != spec.value.at("parallelism");
        spec.field("completions").invalid_if(apart, "can only be modified in tandem with spec.parallelism");
    }
    let (template, mut allowed) = (spec.field("template"), old.at("template").clone());
    // Until it first starts, a job may be steered to other nodes.
    if old.flag("suspend") && !old_job.has("status.startTime") {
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
    template.keeps(&allowed, &[""]);
}

/// For a Job or a CronJob, whose job spec is at `path`.
pub(super) fn warn(object: At, path: &'static str, write: Write) {
    if write.old.is_none() {
        pod::warnings::name(object);
    }
    if workload::has_new_spec(object, write) {
        spec::warn(object.field(path));
    }
}

fn summary(job: &Value) -> String {
    let first = |conditions: &[&'static str]| conditions.iter().copied().find(|condition| holds(job, condition));
    first(&["Complete", "Failed"])
        .or(job.has("metadata.deletionTimestamp").then_some("Terminating"))
        .or(first(&["Suspended", "FailureTarget", "SuccessCriteriaMet"]))
        .unwrap_or("Running")
        .to_owned()
}

fn completions(job: &Value) -> String {
    let succeeded = job.int("status.succeeded");
    match (job.at("spec.completions").as_i64(), job.int("spec.parallelism")) {
        (None, parallelism @ 2..) => format!("{succeeded}/1 of {parallelism}"),
        (needed, _) => format!("{succeeded}/{}", needed.unwrap_or(1)),
    }
}

fn duration(job: &Value, now: Time) -> String {
    let end = job.time("status.completionTime").unwrap_or(now);
    job.time("status.startTime").map(|start| age(start, end)).unwrap_or_default()
}
