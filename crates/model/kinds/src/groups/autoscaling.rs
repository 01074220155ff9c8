//! The API group `autoscaling`. HorizontalPodAutoscalers are stored as v2, and converted when they are served as v1.

mod annotation;
mod columns;
mod v1;
mod validate;

use coracle_api::ResourceId;
use coracle_json::{Value, json};

use crate::ValueExt;
use crate::row::{Group, MetadataChecks, Row, STATUS};

pub(super) const V2: Group = Group { name: "autoscaling", version: "v2", package: "api.autoscaling.v2", rows: &[ROW] };
pub(super) const V1: Group = Group { version: "v1", package: "api.autoscaling.v1", rows: &[v1::ROW], ..V2 };

const STORED: ResourceId = ResourceId::of("autoscaling", "v2", ROW.plural);

const ROW: Row = Row {
    name: "HorizontalPodAutoscaler",
    plural: "horizontalpodautoscalers",
    short_names: &["hpa"],
    categories: &["all"],
    subresources: &[STATUS],
    defaults: &[("HorizontalPodAutoscaler", set_defaults)],
    metadata_checks: MetadataChecks::UPDATE,
    validate: |scaler, _| validate::validate_spec(scaler.field("spec")),
    validate_subresource: |scaler, _, _| {
        scaler.field("status.currentReplicas").non_negative();
        scaler.field("status.desiredReplicas").non_negative();
    },
    columns: columns::ALL,
    ..Row::NAMESPACED
};

fn set_defaults(scaler: &mut Value) {
    annotation::take_all(scaler);
    scaler.set_default("spec.minReplicas", 1);
    scaler.set_default("spec.metrics", vec![cpu_target(80)]);
    scaler.at_mut("spec.behavior").into_iter().for_each(default_behavior);
}

fn default_behavior(behavior: &mut Value) {
    let policy = |unit: &str, value: i32| json!({"type": unit, "value": value, "periodSeconds": 15});
    behavior.set_default("scaleUp.stabilizationWindowSeconds", 0);
    behavior.set_default("scaleUp.selectPolicy", "Max");
    behavior.set_default("scaleUp.policies", vec![policy("Pods", 4), policy("Percent", 100)]);
    behavior.set_default("scaleDown.selectPolicy", "Max");
    behavior.set_default("scaleDown.policies", vec![policy("Percent", 100)]);
}

fn cpu_target(percent: i64) -> Value {
    json!({"type": "Resource", "resource": {"name": "cpu", "target": {"type": "Utilization", "averageUtilization": percent}}})
}

/// Each metric type, with the field that holds its source.
const SOURCES: [(&str, &str); 5] = [
    ("Object", "object"),
    ("External", "external"),
    ("Pods", "pods"),
    ("Resource", "resource"),
    ("ContainerResource", "containerResource"),
];

fn source_field(metric: &Value) -> Option<&'static str> {
    SOURCES.into_iter().find(|(name, _)| *name == metric.text("type")).map(|(_, field)| field)
}
