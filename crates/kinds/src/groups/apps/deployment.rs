//! Deployment.

use serde_json::Value;

use super::workload::{self, CONTAINERS, IMAGES, SELECTOR};
use crate::toolkit::column::{AGE, NAME, count, text};
use crate::toolkit::{Json, Row};

pub(super) const ROW: Row = Row {
    name: "Deployment",
    plural: "deployments",
    short_names: &["deploy"],
    defaults: &[("Deployment", default)],
    status_keeps: &[&["spec"], &["metadata", "labels"]],
    // Its annotations are copied to its replica sets.
    generation: &["spec", "metadata.annotations"],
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
    deployment.fill("spec.replicas", 1);
    deployment.fill("spec.revisionHistoryLimit", 10);
    deployment.fill("spec.progressDeadlineSeconds", 600);
    deployment.fill("spec.strategy.type", "RollingUpdate");
    if deployment.text("spec.strategy.type") == "RollingUpdate" {
        deployment.fill("spec.strategy.rollingUpdate.maxUnavailable", "25%");
        deployment.fill("spec.strategy.rollingUpdate.maxSurge", "25%");
    }
    deployment.cut("status.terminatingReplicas");
}
