//! ReplicaSet.

use serde_json::Value;

use super::workload::{self, CONTAINERS, IMAGES, SELECTOR};
use crate::toolkit::column::{AGE, NAME, count};
use crate::toolkit::{Json, Row};

pub(super) const ROW: Row = Row {
    name: "ReplicaSet",
    plural: "replicasets",
    short_names: &["rs"],
    defaults: &[("ReplicaSet", default)],
    fields: &[("status.replicas", |set| set.int("status.replicas").to_string())],
    columns: &[
        NAME,
        count("Desired", "How many pods are wanted.", "spec.replicas"),
        count("Current", "How many pods there are.", "status.replicas"),
        count("Ready", "How many pods are ready.", "status.readyReplicas"),
        AGE,
        CONTAINERS,
        IMAGES,
        SELECTOR,
    ],
    ..workload::ROW
};

fn default(set: &mut Value) {
    set.fill("spec.replicas", 1);
    set.cut("status.terminatingReplicas");
}
