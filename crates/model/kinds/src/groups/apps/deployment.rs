//! The kind Deployment.

use coracle_json::Value;

use super::workload::{self, CONTAINERS, IMAGES, SELECTOR};
use crate::column::{AGE, NAME, count, text};
use crate::row::Row;
use crate::validation::Cursor;
use crate::{ValueExt, Write};

pub(super) const ROW: Row = Row {
    name: "Deployment",
    plural: "deployments",
    short_names: &["deploy"],
    defaults: &[("Deployment", set_defaults)],
    kept_on_status_update: &[&["spec"], &["metadata", "labels"]],
    // Annotations count because the controller copies them to the Deployment's ReplicaSets.
    generation: &["spec", "metadata.annotations"],
    validate,
    validate_subresource: validate_status,
    columns: &[
        NAME,
        text("Ready", "Ready pods, out of those wanted.", workload::ready),
        count("Up-to-date", "Pods made from the current template.", "status.updatedReplicas").typed("string"),
        count("Available", "Pods that have been ready for long enough.", "status.availableReplicas").typed("string"),
        AGE,
        CONTAINERS,
        IMAGES,
        SELECTOR,
    ],
    ..workload::ROW
};

fn set_defaults(deployment: &mut Value) {
    deployment.set_default("spec.replicas", 1);
    deployment.set_default("spec.revisionHistoryLimit", 10);
    deployment.set_default("spec.progressDeadlineSeconds", 600);
    deployment.set_default("spec.strategy.type", "RollingUpdate");
    if deployment.text("spec.strategy.type") == "RollingUpdate" {
        deployment.set_default("spec.strategy.rollingUpdate.maxUnavailable", "25%");
        deployment.set_default("spec.strategy.rollingUpdate.maxSurge", "25%");
    }
}

fn validate(deployment: Cursor, write: Write) {
    let spec = deployment.field("spec");
    for field in ["replicas", "minReadySeconds", "revisionHistoryLimit", "progressDeadlineSeconds"] {
        spec.field(field).non_negative();
    }
    workload::validate_selector_and_template(spec);
    validate_strategy(spec.field("strategy"));
    let deadline = spec.field("progressDeadlineSeconds");
    deadline.invalid_if(deadline.int() <= spec.value.int("minReadySeconds"), "must be greater than minReadySeconds");
    if let Some(old) = write.old {
        deployment.check_immutable(old, &["spec.selector"]);
    }
}

fn validate_strategy(strategy: Cursor) {
    let rolling = strategy.field("rollingUpdate");
    match strategy.value.text("type") {
        "Recreate" => rolling.forbid_if_set("may not be specified when strategy `type` is 'Recreate'"),
        "RollingUpdate" => {
            let unavailable = rolling.field("maxUnavailable");
            let surge = rolling.field("maxSurge");
            unavailable.count_or_percent();
            surge.count_or_percent();
            let both_zero = workload::is_zero(unavailable) && workload::is_zero(surge);
            unavailable.invalid_if(both_zero, "may not be 0 when `maxSurge` is 0");
            unavailable.at_most_100_percent();
        }
        _ => strategy.field_as("type", "").unsupported(&["Recreate", "RollingUpdate"]),
    }
}

fn validate_status(deployment: Cursor, old: &Value, _: &str) {
    let bounded = [
        ("updatedReplicas", "replicas"),
        ("readyReplicas", "replicas"),
        ("availableReplicas", "replicas"),
        ("availableReplicas", "readyReplicas"),
    ];
    workload::validate_counts(deployment.field("status"), &bounded);
    workload::validate_collision_count(deployment, old);
}
