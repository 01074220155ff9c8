//! Version 1 has fields only for a CPU target. It shows the rest of version 2 in annotations.

use coracle_json::{Value, json};

use super::annotation::{self, BEHAVIOR, METRICS, READINGS};
use super::{STORED, cpu_target, default_behavior, validate};
use crate::toolkit::{Row, ValueExt};
use crate::{Write, WriteTarget};

pub(super) const ROW: Row = Row {
    stored_as: Some(&STORED),
    defaults: &[("HorizontalPodAutoscaler", |scaler| {
        scaler.set_default("spec.minReplicas", 1);
        to_v2(scaler);
        to_v1(scaler);
    })],
    prepare,
    validate: |scaler, _| scaler.check_instead(&as_v2(scaler.value), |scaler| validate::spec(scaler.field("spec"))),
    to_stored,
    to_served: to_v1,
    ..super::ROW
};

const CPU_TARGET: &str = "spec.targetCPUUtilizationPercentage";
const CPU_NOW: &str = "status.currentCPUUtilizationPercentage";

/// What a route may not change is partly in the annotations.
fn prepare(scaler: &mut Value, write: Write) {
    to_v2(scaler);
    let kept = if write.target == WriteTarget::STATUS { "spec" } else { "status" };
    scaler.restore(kept, &write.old.map(as_v2).unwrap_or_default());
    scaler.drop_fields(&["spec.behavior.scaleUp.tolerance", "spec.behavior.scaleDown.tolerance"]);
    // A behaviour from an annotation gets its defaults after validation, which refuses rules without policies.
    if let Some(behavior) = scaler.at_mut(BEHAVIOR).filter(|it| it.map("").all(|(_, rules)| rules.has("policies"))) {
        default_behavior(behavior);
    }
    to_v1(scaler);
}

pub(super) fn as_v2(scaler: &Value) -> Value {
    let mut converted = scaler.clone();
    to_v2(&mut converted);
    converted
}

/// Whether the object fits the type of this version, which it then has the normal form of.
fn normalise(scaler: &mut Value, version: &str) -> bool {
    let schema = coracle_schema::builtin::find(&format!("api.autoscaling.{version}.HorizontalPodAutoscaler"));
    schema.is_some_and(|schema| coracle_schema::normalise(schema, scaler).is_ok())
}

fn to_stored(scaler: &mut Value) {
    to_v2(scaler);
    // A write to the status must not leave in the spec a zero that the annotation added, and that is not valid.
    for metric in scaler.list_mut(METRICS).iter_mut().filter(|metric| metric.text("object.target.value") == "0") {
        metric.remove_field("object.target.value");
    }
}

fn to_v2(scaler: &mut Value) {
    let target = scaler.remove_field(CPU_TARGET);
    let now = scaler.remove_field(CPU_NOW);
    if !now.is_null() {
        let reading = json!({"type": "Resource", "resource": {"name": "cpu", "current": {"averageUtilization": now}}});
        scaler.append(READINGS, reading);
    }
    for (path, carried) in annotation::take_all(scaler) {
        // An annotation that does not fit its field is ignored, and so is an empty behaviour.
        let mut with = scaler.clone();
        with.put(path, carried);
        if normalise(&mut with, "v2") && *with.at(path) != json!({}) {
            *scaler = with;
        }
    }
    if let Some(percent) = target.as_i64() {
        scaler.append(METRICS, cpu_target(percent));
    }
    scaler.set_default(METRICS, vec![cpu_target(80)]);
    normalise(scaler, "v2");
}

fn to_v1(scaler: &mut Value) {
    let cpu = |metric: &Value, path: &str| {
        let is_cpu = metric.text("type") == "Resource" && metric.text("resource.name") == "cpu";
        metric.at(path).as_i64().filter(|_| is_cpu)
    };
    let target = |metric: &Value| cpu(metric, "resource.target.averageUtilization");
    let now = |metric: &Value| cpu(metric, "resource.current.averageUtilization");
    scaler.put(CPU_TARGET, scaler.list(METRICS).iter().find_map(target));
    scaler.put(CPU_NOW, scaler.list(READINGS).iter().rev().find_map(now));
    if let Some(Value::Array(metrics)) = scaler.at_mut(METRICS) {
        metrics.retain(|metric| target(metric).is_none());
    }
    annotation::put_all(scaler);
    normalise(scaler, "v1");
}
