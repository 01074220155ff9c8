//! The kind ReplicaSet.

use coracle_json::Value;

use super::workload::{self, CONTAINERS, IMAGES, SELECTOR};
use crate::column::{AGE, NAME, PrinterColumn, count};
use crate::row::Row;
use crate::validation::Cursor;
use crate::{ValueExt, Write};

pub(crate) const DESIRED: PrinterColumn = count("Desired", "How many pods are wanted.", "spec.replicas");
pub(crate) const CURRENT: PrinterColumn = count("Current", "How many pods there are.", "status.replicas");
pub(crate) const READY: PrinterColumn = count("Ready", "How many pods are ready.", "status.readyReplicas");

pub(crate) const ROW: Row = Row {
    name: "ReplicaSet",
    plural: "replicasets",
    short_names: &["rs"],
    defaults: &[("ReplicaSet", |set| set.set_default("spec.replicas", 1))],
    validate,
    validate_subresource: validate_status,
    columns: &[NAME, DESIRED, CURRENT, READY, AGE, CONTAINERS, IMAGES, SELECTOR],
    ..workload::ROW
};

fn validate(set: Cursor, write: Write) {
    let spec = set.field("spec");
    spec.field("replicas").non_negative();
    spec.field("minReadySeconds").non_negative();
    workload::validate_selector_and_template(spec);
    if let Some(old) = write.old {
        set.check_immutable(old, &["spec.selector"]);
    }
}

fn validate_status(set: Cursor, _: &Value, _: &str) {
    let bounded = [
        ("fullyLabeledReplicas", "replicas"),
        ("readyReplicas", "replicas"),
        ("availableReplicas", "replicas"),
        ("availableReplicas", "readyReplicas"),
    ];
    workload::validate_counts(set.field("status"), &bounded);
}
