//! HorizontalPodAutoscaler in `autoscaling/v1`, which has fields only for a CPU target. The rest of v2 is in
//! annotations.

use coracle_json::{Value, json};

use super::annotation::{self, BEHAVIOR, CURRENT_METRICS, METRICS};
use super::{STORED, cpu_target, default_behavior, validate};
use crate::row::Row;
use crate::{ValueExt, Write, WriteTarget};

pub(super) const ROW: Row = Row {
    stored_as: Some(&STORED),
    defaults: &[("HorizontalPodAutoscaler", |scaler| {
        scaler.set_default("spec.minReplicas", 1);
        to_v2(scaler);
        to_v1(scaler);
    })],
    prepare,
    validate: |scaler, _| {
        scaler.check_value(&as_v2(scaler.value), |scaler| validate::validate_spec(scaler.field("spec")))
    },
    to_stored,
    to_served: to_v1,
    ..super::ROW
};

const CPU_TARGET: &str = "spec.targetCPUUtilizationPercentage";
const CURRENT_CPU: &str = "status.currentCPUUtilizationPercentage";

/// Restores the spec or the status in v2 form, because parts of both are in the annotations in v1.
fn prepare(scaler: &mut Value, write: Write) {
    to_v2(scaler);
    let kept = if write.target == WriteTarget::STATUS { "spec" } else { "status" };
    scaler.restore(kept, &write.old.map(as_v2).unwrap_or_default());
    scaler.drop_fields(&["spec.behavior.scaleUp.tolerance", "spec.behavior.scaleDown.tolerance"]);
    // A behavior from an annotation is defaulted only if it has policies. Kubernetes validates it first, and rejects
    // rules without policies.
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

/// Normalises the object as the given version, and returns whether it has the types of that version.
fn normalise(scaler: &mut Value, version: &str) -> bool {
    let schema = coracle_schema::builtin::find(&format!("api.autoscaling.{version}.HorizontalPodAutoscaler"));
    schema.is_some_and(|schema| coracle_schema::normalise(schema, scaler).is_ok())
}

fn to_stored(scaler: &mut Value) {
    to_v2(scaler);
    // A status update must not store the zero that the annotation added to the spec, because that zero is invalid.
    for metric in scaler.list_mut(METRICS).iter_mut().filter(|metric| metric.text("object.target.value") == "0") {
        metric.remove_field("object.target.value");
    }
}

fn to_v2(scaler: &mut Value) {
    let target = scaler.remove_field(CPU_TARGET);
    let now = scaler.remove_field(CURRENT_CPU);
    if !now.is_null() {
        let current_metric =
            json!({"type": "Resource", "resource": {"name": "cpu", "current": {"averageUtilization": now}}});
        scaler.append(CURRENT_METRICS, current_metric);
    }
    for (path, carried) in annotation::take_all(scaler) {
        // An annotation whose value has the wrong type is ignored, and so is an empty behavior.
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
    scaler.put(CURRENT_CPU, scaler.list(CURRENT_METRICS).iter().rev().find_map(now));
    if let Some(Value::Array(metrics)) = scaler.at_mut(METRICS) {
        metrics.retain(|metric| target(metric).is_none());
    }
    annotation::put_all(scaler);
    normalise(scaler, "v1");
}
