//! The annotations in which version 1 shows, as JSON, what only version 2 has fields for.
//!
//! The text is Go's encoding of structs that are in no field table. Clients compare it as text, so the order of its keys
//! and its zeros are Go's.

use coracle_json::{Value, json};

use crate::toolkit::ValueExt;

const PREFIX: &str = "autoscaling.alpha.kubernetes.io/";
pub(super) const METRICS: &str = "spec.metrics";
pub(super) const BEHAVIOR: &str = "spec.behavior";
pub(super) const READINGS: &str = "status.currentMetrics";
const CONDITIONS: &str = "status.conditions";

/// Each annotation, with the field of version 2 that it holds.
const CARRIED: [(&str, &str); 4] =
    [("metrics", METRICS), ("behavior", BEHAVIOR), ("current-metrics", READINGS), ("conditions", CONDITIONS)];

/// Every key, in an order that agrees with that of each struct.
const KEYS: &str = "type status lastTransitionTime reason message object pods resource containerResource external \
    target kind name apiVersion metricName metricSelector targetValue currentValue targetAverageUtilization \
    currentAverageUtilization targetAverageValue currentAverageValue selector averageValue container matchLabels \
    matchExpressions key operator values scaleUp scaleDown stabilizationWindowSeconds selectPolicy policies tolerance \
    value periodSeconds";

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

/// Removes the annotations, and returns what those that are JSON say, by the field of version 2 and in its form.
pub(super) fn take_all(scaler: &mut Value) -> Vec<(&'static str, Value)> {
    let Some(annotations) = scaler.at_mut("metadata.annotations").and_then(Value::as_object_mut) else {
        return Vec::new();
    };
    let take = |(name, path): (&str, &'static str)| {
        let mut carried = with_known_keys(annotations.remove(&format!("{PREFIX}{name}"))?.as_str()?.parse().ok()?);
        if matches!(path, METRICS | READINGS) {
            each_source(&mut carried, |name, source| to_v2(name, source, path == METRICS));
        }
        Some((path, carried))
    };
    CARRIED.into_iter().filter_map(take).collect()
}

/// Moves the fields that version 1 lacks into their annotations.
pub(super) fn put_all(scaler: &mut Value) {
    for (name, path) in CARRIED {
        let mut carried = scaler.remove_field(path);
        match path {
            _ if carried.is_null() || carried == json!([]) => continue,
            BEHAVIOR => fill_nulls(&mut carried),
            CONDITIONS => {}
            _ => each_source(&mut carried, |name, source| to_v1(name, source, path == METRICS)),
        }
        let text = encode(&carried, path == BEHAVIOR);
        let text = text.replace('<', "\\u003c").replace('>', "\\u003e").replace('&', "\\u0026");
        scaler["metadata"]["annotations"][&format!("{PREFIX}{name}")] = text.into();
    }
}

fn each_source(metrics: &mut Value, convert: impl Fn(&str, Value) -> Value) {
    for (name, source) in metrics.list_mut("").iter_mut().filter_map(Value::as_object_mut).flatten() {
        if source.is_object() {
            *source = convert(name, source.take());
        }
    }
}

fn moves(source: &str, is_target: bool) -> impl Iterator<Item = (&'static str, &'static str)> {
    let average = ("averageValue", if is_target { "target.averageValue" } else { "current.averageValue" });
    let own = match source {
        "object" => [OF_OBJECT, &[average]].concat(),
        "external" => vec![("metricSelector", "metric.selector")],
        _ => Vec::new(),
    };
    own.into_iter().chain(OF_ANY.iter().copied().filter(move |(v1, _)| has_room(source, v1)))
}

/// Version 1 has only some of the amounts for each source, and loses the others.
fn has_room(source: &str, field: &str) -> bool {
    match field.trim_start_matches("target").trim_start_matches("current") {
        "Value" => matches!(source, "object" | "external"),
        "AverageUtilization" => matches!(source, "resource" | "containerResource"),
        _ => true,
    }
}

fn moved(mut source: Value, moves: impl Iterator<Item = (&'static str, &'static str)>) -> Value {
    let mut converted = json!({});
    for (from, to) in moves {
        if source.has(from) {
            converted.put(to, source.remove_field(from));
        }
    }
    converted
}

/// Writes "0" for the amount that version 1 cannot leave out.
fn fill_zero(name: &str, source: &mut Value, is_target: bool) {
    match (name, is_target) {
        ("object", true) => source.set_default("targetValue", "0"),
        ("pods", true) => source.set_default("targetAverageValue", "0"),
        (_, true) => {}
        ("object" | "external", false) => source.set_default("currentValue", "0"),
        (_, false) => source.set_default("currentAverageValue", "0"),
    }
}

fn to_v1(name: &str, source: Value, is_target: bool) -> Value {
    let mut converted = moved(source, moves(name, is_target).map(|(v1, v2)| (v2, v1)));
    fill_zero(name, &mut converted, is_target);
    converted
}

fn to_v2(name: &str, mut source: Value, is_target: bool) -> Value {
    fill_zero(name, &mut source, is_target);
    let mut converted = moved(source, moves(name, is_target));
    if is_target {
        let r#type = match name {
            "object" if !converted.has("target.averageValue") => "Value",
            "external" if converted.has("target.value") => "Value",
            _ if converted.has("target.averageUtilization") => "Utilization",
            _ => "AverageValue",
        };
        converted.put("target.type", r#type);
    }
    converted
}

/// The structs of the behaviour omit nothing.
fn fill_nulls(behavior: &mut Value) {
    for direction in ["scaleUp", "scaleDown"] {
        let rules = &mut behavior[direction];
        if rules.is_object() {
            for field in ["stabilizationWindowSeconds", "selectPolicy", "policies", "tolerance"] {
                rules.set_default(field, Value::Null);
            }
        }
    }
}

/// Go matches keys in any case, and skips those that it does not know.
fn with_known_keys(value: Value) -> Value {
    match value {
        Value::Array(items) => items.into_iter().map(with_known_keys).collect(),
        Value::Object(fields) => Value::Object(
            fields
                .into_iter()
                .filter_map(|(name, value)| {
                    let key = KEYS.split(' ').find(|key| key.eq_ignore_ascii_case(&name))?;
                    Some((key.to_owned(), if key == "matchLabels" { value } else { with_known_keys(value) }))
                })
                .collect(),
        ),
        other => other,
    }
}

/// The behaviour's structs have no JSON tags, so their keys are `capitalised` as Go's fields are.
fn encode(value: &Value, capitalised: bool) -> String {
    match value {
        Value::Array(items) => {
            format!("[{}]", items.iter().map(|item| encode(item, capitalised)).collect::<Vec<_>>().join(","))
        }
        Value::Object(fields) => {
            let entry = |key: &str| {
                let value = fields.get(key)?;
                let (initial, rest) = key.split_at(1);
                let initial = if capitalised { initial.to_uppercase() } else { initial.to_owned() };
                let value = if key == "matchLabels" { value.to_string() } else { encode(value, capitalised) };
                Some(format!("\"{initial}{rest}\":{value}"))
            };
            format!("{{{}}}", KEYS.split(' ').filter_map(entry).collect::<Vec<_>>().join(","))
        }
        scalar => scalar.to_string(),
    }
}
