//! The printer columns of HorizontalPodAutoscaler.

use coracle_json::Value;

use super::{source_field, v1};
use crate::ValueExt;
use crate::column::{AGE, NAME, PrinterColumn, count, or, text};

pub(super) const ALL: &[PrinterColumn] = &[
    NAME,
    text("Reference", "What it scales.", |scaler| {
        format!("{}/{}", scaler.text("spec.scaleTargetRef.kind"), scaler.text("spec.scaleTargetRef.name"))
    }),
    text("Targets", "Each metric's value and its target.", |scaler| match scaler.text("apiVersion") {
        "autoscaling/v1" => targets(&v1::as_v2(scaler)),
        _ => targets(scaler),
    }),
    text("MinPods", "The fewest replicas.", |scaler| scaler.int("spec.minReplicas").to_string()),
    count("MaxPods", "The most replicas.", "spec.maxReplicas").typed("string"),
    count("Replicas", "How many there are.", "status.currentReplicas").typed("string"),
    AGE,
];

fn targets(scaler: &Value) -> String {
    let metrics = scaler.list("spec.metrics");
    let current_metrics = scaler.at("status.currentMetrics");
    let shown: Vec<_> = metrics
        .iter()
        .take(2)
        .enumerate()
        .map(|(at, metric)| current_and_target(metric, &current_metrics[at]))
        .collect();
    let shown = or(&shown.join(", "), "<none>");
    if metrics.len() > 2 { format!("{shown} + {} more...", metrics.len() - 2) } else { shown }
}

fn current_and_target(metric: &Value, current_metric: &Value) -> String {
    let Some(field) = source_field(metric) else { return "<unknown type>".to_owned() };
    let source = metric.at(field);
    let is_resource = matches!(field, "resource" | "containerResource");
    let averaged = source.has("target.averageValue");
    let measure = match (averaged, is_resource) {
        (true, _) => "averageValue",
        (false, true) => "averageUtilization",
        (false, false) => "value",
    };
    let [current, target] =
        [current_metric.at(field).at("current"), source.at("target")].map(|it| match it.at(measure) {
            Value::Number(percent) => format!("{percent}%"),
            amount => or(amount.text(""), "<unknown>"),
        });
    match field {
        _ if is_resource => format!("{}: {current}/{target}", source.text("name")),
        "object" | "external" if averaged => format!("{current}/{target} (avg)"),
        _ => format!("{current}/{target}"),
    }
}
