//! Converts between the fields that only `autoscaling/v2` has and the JSON annotations that carry them in v1.
//!
//! The annotations hold Go's encoding of structs that are in no field table. Clients compare them as text, so the order
//! of the keys and the zero values must be the same as in Go.

use coracle_json::{Value, json};

use crate::ValueExt;

const PREFIX: &str = "autoscaling.alpha.kubernetes.io/";
pub(super) const METRICS: &str = "spec.metrics";
pub(super) const BEHAVIOR: &str = "spec.behavior";
pub(super) const CURRENT_METRICS: &str = "status.currentMetrics";
const CONDITIONS: &str = "status.conditions";

/// Each annotation's name, with the v2 field that it carries.
const ANNOTATED_FIELDS: [(&str, &str); 4] =
    [("metrics", METRICS), ("behavior", BEHAVIOR), ("current-metrics", CURRENT_METRICS), ("conditions", CONDITIONS)];

/// All keys, in an order that is consistent with the field order of every Go struct.
const KEYS: &str = "type status lastTransitionTime reason message object pods resource containerResource external \
    target kind name apiVersion metricName metricSelector targetValue currentValue targetAverageUtilization \
    currentAverageUtilization targetAverageValue currentAverageValue selector averageValue container matchLabels \
    matchExpressions key operator values scaleUp scaleDown stabilizationWindowSeconds selectPolicy policies tolerance \
    value periodSeconds";

/// Pairs of paths within a metric's source: the path in v1, and the corresponding path in v2.
type PathPairs = &'static [(&'static str, &'static str)];

const OBJECT_SOURCE_PATHS: PathPairs = &[("target", "describedObject"), ("selector", "metric.selector")];
const COMMON_PATHS: PathPairs = &[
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

/// Removes the annotations. For each one that is valid JSON, returns its v2 field and its value in v2 form.
pub(super) fn take_all(scaler: &mut Value) -> Vec<(&'static str, Value)> {
    let Some(annotations) = scaler.at_mut("metadata.annotations").and_then(Value::as_object_mut) else {
        return Vec::new();
    };
    let take = |(name, path): (&str, &'static str)| {
        let mut carried = with_known_keys(annotations.remove(&format!("{PREFIX}{name}"))?.as_str()?.parse().ok()?);
        if matches!(path, METRICS | CURRENT_METRICS) {
            each_source(&mut carried, |name, source| to_v2(name, source, path == METRICS));
        }
        Some((path, carried))
    };
    ANNOTATED_FIELDS.into_iter().filter_map(take).collect()
}

/// Moves the fields that v1 lacks into their annotations.
pub(super) fn put_all(scaler: &mut Value) {
    for (name, path) in ANNOTATED_FIELDS {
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

fn path_pairs(source: &str, is_target: bool) -> impl Iterator<Item = (&'static str, &'static str)> {
    let average = ("averageValue", if is_target { "target.averageValue" } else { "current.averageValue" });
    let own = match source {
        "object" => [OBJECT_SOURCE_PATHS, &[average]].concat(),
        "external" => vec![("metricSelector", "metric.selector")],
        _ => Vec::new(),
    };
    own.into_iter().chain(COMMON_PATHS.iter().copied().filter(move |(v1, _)| exists_in_v1(source, v1)))
}

/// Returns whether v1 has this field for the source. A value without a v1 field is lost in conversion.
fn exists_in_v1(source: &str, field: &str) -> bool {
    match field.trim_start_matches("target").trim_start_matches("current") {
        "Value" => matches!(source, "object" | "external"),
        "AverageUtilization" => matches!(source, "resource" | "containerResource"),
        _ => true,
    }
}

fn move_fields(mut source: Value, path_pairs: impl Iterator<Item = (&'static str, &'static str)>) -> Value {
    let mut converted = json!({});
    for (from, to) in path_pairs {
        if source.has(from) {
            converted.put(to, source.remove_field(from));
        }
    }
    converted
}

/// Sets the quantity that v1 requires for this source to "0" if it is absent.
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
    let mut converted = move_fields(source, path_pairs(name, is_target).map(|(v1, v2)| (v2, v1)));
    fill_zero(name, &mut converted, is_target);
    converted
}

fn to_v2(name: &str, mut source: Value, is_target: bool) -> Value {
    fill_zero(name, &mut source, is_target);
    let mut converted = move_fields(source, path_pairs(name, is_target));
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

/// The Go structs for `behavior` have no `omitempty`, so absent fields are written as null.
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

/// Normalises keys as Go's decoder does: it matches them in any case, and skips unknown ones.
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

/// Encodes JSON in Go's key order. The structs for `behavior` have no JSON tags, so their keys are `capitalised`.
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
