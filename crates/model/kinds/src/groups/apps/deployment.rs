//! Deployment.

use coracle_json::Value;

use super::workload::{self, CONTAINERS, IMAGES, SELECTOR};
use crate::Write;
use crate::toolkit::column::{AGE, NAME, count, text};
use crate::toolkit::{At, Row, ValueExt};

pub(super) const ROW: Row = Row {
    name: "Deployment",
    plural: "deployments",
    short_names: &["deploy"],
    defaults: &[("Deployment", default)],
    status_keeps: &[&["spec"], &["metadata", "labels"]],
    // Its annotations are copied to its replica sets.
    generation: &["spec", "metadata.annotations"],
    validate,
    validate_part: validate_status,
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

fn default(deployment: &mut Value) {
    deployment.set_default("spec.replicas", 1);
    deployment.set_default("spec.revisionHistoryLimit", 10);
    deployment.set_default("spec.progressDeadlineSeconds", 600);
    deployment.set_default("spec.strategy.type", "RollingUpdate");
    if deployment.text("spec.strategy.type") == "RollingUpdate" {
        deployment.set_default("spec.strategy.rollingUpdate.maxUnavailable", "25%");
        deployment.set_default("spec.strategy.rollingUpdate.maxSurge", "25%");
    }
}

fn validate(deployment: At, write: Write) {
    let spec = deployment.field("spec");
    for field in ["replicas", "minReadySeconds", "revisionHistoryLimit", "progressDeadlineSeconds"] {
        spec.field(field).non_negative();
    }
    workload::selected_template(spec);
    strategy(spec.field("strategy"));
    let deadline = spec.field("progressDeadlineSeconds");
    deadline.invalid_if(deadline.int() <= spec.value.int("minReadySeconds"), "must be greater than minReadySeconds");
    if let Some(old) = write.old {
        deployment.keeps(old, &["spec.selector"]);
    }
}

fn strategy(strategy: At) {
    let rolling = strategy.field("rollingUpdate");
    match strategy.value.text("type") {
        "Recreate" => rolling.absent("may not be specified when strategy `type` is 'Recreate'"),
        "RollingUpdate" => {
            let (unavailable, surge) = (rolling.field("maxUnavailable"), rolling.field("maxSurge"));
            unavailable.count_or_percent();
            surge.count_or_percent();
            let stuck = workload::is_zero(unavailable) && workload::is_zero(surge);
            unavailable.invalid_if(stuck, "may not be 0 when `maxSurge` is 0");
            unavailable.at_most_100_percent();
        }
        _ => strategy.field_as("type", "").unsupported(&["Recreate", "RollingUpdate"]),
    }
}

fn validate_status(deployment: At, old: &Value, _: &str) {
    let bounded = [
        ("updatedReplicas", "replicas"),
        ("readyReplicas", "replicas"),
        ("availableReplicas", "replicas"),
        ("availableReplicas", "readyReplicas"),
    ];
    workload::counts(deployment.field("status"), &bounded);
    workload::collisions_only_grow(deployment, old);
}
