//! Version 1 has fields only for a CPU target. It shows the rest of version 2 as JSON in annotations.

use coracle_json::{Map, Value, json};

use super::{STORED, cpu_target, validate};
use crate::toolkit::{Json, Row, causes};
use crate::{Part, Write};

pub(super) const ROW: Row = Row {
    stored_as: Some(&STORED),
    defaults: &[("HorizontalPodAutoscaler", |scaler| {
        scaler.fill("spec.minReplicas", 1);
        to_stored(scaler);
        to_served(scaler);
    })],
    prepare,
    validate: |scaler, _| {
        let faults = causes(&as_v2(scaler.value), |scaler| validate::spec(scaler.field("spec")));
        faults.into_iter().for_each(|fault| scaler.report(fault));
    },
    to_stored,
    to_served,
    ..super::ROW
};

const PREFIX: &str = "autoscaling.alpha.kubernetes.io/";
const CPU_TARGET: &str = "spec.targetCPUUtilizationPercentage";
const CPU_NOW: &str = "status.currentCPUUtilizationPercentage";

/// Each annotation, with the field of version 2 that it holds.
const CARRIED: [(&str, &str); 4] = [
    ("metrics", "spec.metrics"),
    ("behavior", "spec.behavior"),
    ("current-metrics", "status.currentMetrics"),
    ("conditions", "status.conditions"),
];

/// Within a metric's source: a path in version 1, and the same in version 2.
type Moves = &'static [(&'static str, &'static str)];

const OF_OBJECT: Moves = &[("target", "describedObject"), ("selector", "metric.selector")];
const OF_ANY: Moves = &[
    ("metricName", "metric.name"),
    ("selector", "metric.selector"),
    ("targetValue", "target.value"),
    ("targetAverageValue", "target.averageValue"),
    ("targetAverageUtilization", "target.averageUtilization"),
    ("currentValue", "current.value"),
    ("currentAverageValue", "current.averageValue"),
    ("currentAverageUtilization", "current.averageUtilization"),
    ("name", "name"),
    ("container", "container"),
];

fn moves(source: &str, is_target: bool) -> impl Iterator<Item = (&'static str, &'static str)> {
    let average = ("averageValue", if is_target { "target.averageValue" } else { "current.averageValue" });
    let own = match source {
        "object" => [OF_OBJECT, &[average]].concat(),
        "external" => vec![("metricSelector", "metric.selector")],
        _ => Vec::new(),
    };
    own.into_iter().chain(OF_ANY.iter().copied())
}

/// Rewrites each metric in the form of the other version.
fn reshape(metrics: &mut Value, is_target: bool, to_v2: bool) {
    for (name, source) in metrics.list_mut("").iter_mut().filter_map(Value::as_object_mut).flatten() {
        if !source.is_object() {
            continue;
        }
        let mut before = std::mem::replace(source, json!({}));
        for (from, to) in moves(name, is_target).map(|(v1, v2)| if to_v2 { (v1, v2) } else { (v2, v1) }) {
            if before.has(from) {
                source.put(to, before.cut(from));
            }
        }
        if to_v2 && is_target {
            let types = [("target.averageUtilization", "Utilization"), ("target.averageValue", "AverageValue")];
            let r#type = types.into_iter().find(|(field, _)| source.has(field)).map_or("Value", |(_, name)| name);
            source.put("target.type", r#type);
        }
    }
}

/// The annotation for the behaviour has capitals where the fields have none.
fn recase(value: Value, case: fn(&str) -> String) -> Value {
    match value {
        Value::Array(items) => items.into_iter().map(|item| recase(item, case)).collect(),
        Value::Object(fields) => Value::Object(Map::from_iter(fields.into_iter().map(|(name, value)| {
            let (initial, rest) = name.split_at_checked(1).unwrap_or_default();
            (case(initial) + rest, recase(value, case))
        }))),
        other => other,
    }
}

/// Removes the annotations, and returns those that are JSON by the field that each holds.
pub(super) fn take_annotations(scaler: &mut Value) -> Vec<(&'static str, Value)> {
    let Some(annotations) = scaler.at_mut("metadata.annotations").and_then(Value::as_object_mut) else {
        return Vec::new();
    };
    let mut take = |name: &str| annotations.remove(&format!("{PREFIX}{name}"))?.as_str()?.parse().ok();
    CARRIED.into_iter().filter_map(|(name, path)| Some((path, take(name)?))).collect()
}

/// What a route may not change is partly in the annotations.
fn prepare(scaler: &mut Value, write: Write) {
    to_stored(scaler);
    let kept = if write.part == Part::STATUS { "spec" } else { "status" };
    scaler.restore(kept, &write.old.map(as_v2).unwrap_or_default());
    to_served(scaler);
}

pub(super) fn as_v2(scaler: &Value) -> Value {
    let mut converted = scaler.clone();
    to_stored(&mut converted);
    converted
}

/// Whether the object fits the type of this version, which it then has the normal form of.
fn normalise(scaler: &mut Value, version: &str) -> bool {
    let schema = coracle_schema::builtin::find(&format!("api.autoscaling.{version}.HorizontalPodAutoscaler"));
    schema.is_some_and(|schema| coracle_schema::normalise(schema, scaler).is_ok())
}

fn to_stored(scaler: &mut Value) {
    let (target, now) = (scaler.cut(CPU_TARGET), scaler.cut(CPU_NOW));
    if !now.is_null() {
        let reading = json!({"type": "Resource", "resource": {"name": "cpu", "current": {"averageUtilization": now}}});
        scaler.append("status.currentMetrics", reading);
    }
    for (path, mut carried) in take_annotations(scaler) {
        match path {
            "spec.behavior" => carried = recase(carried, str::to_lowercase),
            "spec.metrics" | "status.currentMetrics" => reshape(&mut carried, path == "spec.metrics", true),
            _ => {}
        }
        // An annotation that does not fit its field is ignored.
        let mut with = scaler.clone();
        with.put(path, carried);
        if normalise(&mut with, "v2") {
            *scaler = with;
        }
    }
    if let Some(percent) = target.as_i64() {
        scaler.append("spec.metrics", cpu_target(percent));
    }
    scaler.fill("spec.metrics", vec![cpu_target(80)]);
    normalise(scaler, "v2");
}

fn to_served(scaler: &mut Value) {
    let cpu = |metric: &Value, path: &str| (metric.text("resource.name") == "cpu").then(|| metric.at(path).as_i64())?;
    let target = |metric: &Value| cpu(metric, "resource.target.averageUtilization");
    let now = |metric: &Value| cpu(metric, "resource.current.averageUtilization");
    scaler.put(CPU_TARGET, scaler.list("spec.metrics").iter().find_map(target));
    scaler.put(CPU_NOW, scaler.list("status.currentMetrics").iter().find_map(now));
    if let Some(Value::Array(metrics)) = scaler.at_mut("spec.metrics") {
        metrics.retain(|metric| target(metric).is_none());
    }
    for (name, path) in CARRIED {
        let mut carried = scaler.cut(path);
        match path {
            _ if carried.is_null() || carried == json!([]) => continue,
            "spec.behavior" => carried = recase(carried, str::to_uppercase),
            "status.conditions" => {}
            _ => reshape(&mut carried, path == "spec.metrics", false),
        }
        scaler.fill("metadata.annotations", json!({}));
        scaler["metadata"]["annotations"][&format!("{PREFIX}{name}")] = carried.to_string().into();
    }
    normalise(scaler, "v1");
}
