//! ReplicaSet.

use coracle_json::Value;

use super::workload::{self, CONTAINERS, IMAGES, SELECTOR};
use crate::Write;
use crate::toolkit::column::{AGE, NAME, Printed, count};
use crate::toolkit::{At, Row, ValueExt};

pub(crate) const DESIRED: Printed = count("Desired", "How many pods are wanted.", "spec.replicas");
pub(crate) const CURRENT: Printed = count("Current", "How many pods there are.", "status.replicas");
pub(crate) const READY: Printed = count("Ready", "How many pods are ready.", "status.readyReplicas");

pub(crate) const ROW: Row = Row {
    name: "ReplicaSet",
    plural: "replicasets",
    short_names: &["rs"],
    defaults: &[("ReplicaSet", |set| set.set_default("spec.replicas", 1))],
    validate,
    validate_part: validate_status,
    columns: &[NAME, DESIRED, CURRENT, READY, AGE, CONTAINERS, IMAGES, SELECTOR],
    ..workload::ROW
};

fn validate(set: At, write: Write) {
    let spec = set.field("spec");
    spec.field("replicas").non_negative();
    spec.field("minReadySeconds").non_negative();
    workload::selected_template(spec);
    if let Some(old) = write.old {
        set.keeps(old, &["spec.selector"]);
    }
}

fn validate_status(set: At, _: &Value, _: &str) {
    let bounded = [
        ("fullyLabeledReplicas", "replicas"),
        ("readyReplicas", "replicas"),
        ("availableReplicas", "replicas"),
        ("availableReplicas", "readyReplicas"),
    ];
    workload::counts(set.field("status"), &bounded);
}
