//! Validates the spec of a HorizontalPodAutoscaler, in v2 form.

use coracle_api::Gate;

use super::{SOURCES, source_field};
use crate::ValueExt;
use crate::groups::core::resources;
use crate::validation::Cursor;
use crate::validation::syntax::{dns_label, path_segment, split_api_version};

pub(super) fn validate_spec(spec: Cursor) {
    let min = spec.field("minReplicas");
    let max = spec.field("maxReplicas");
    let target = spec.field("scaleTargetRef");
    if spec.profile().has(Gate::HPAScaleToZero) || *spec.stored().at("spec.minReplicas") == 0 {
        min.non_negative();
    } else {
        min.positive();
    }
    max.positive();
    max.invalid_if(max.int() < min.int(), "must be greater than or equal to `minReplicas`");
    validate_reference(target, target.value.text("kind") == "ReplicationController");
    let metrics = spec.field("metrics");
    metrics.items().for_each(validate_metric);
    let outside = metrics.items().any(|metric| matches!(metric.value.text("type"), "Object" | "External"));
    metrics.forbidden_if(min.int() == 0 && !outside, "scaling to zero needs an Object or External metric");
    spec.if_set("behavior.scaleUp", validate_rules);
    spec.if_set("behavior.scaleDown", validate_rules);
}

fn validate_reference(reference: Cursor, may_be_core: bool) {
    reference.field("kind").require_syntax(path_segment);
    reference.field("name").require_syntax(path_segment);
    let version = reference.field("apiVersion");
    let is_well_formed = split_api_version(version.text()).is_some_and(|(group, _)| may_be_core || !group.is_empty());
    version.invalid_if(!is_well_formed, "must be an API group and a version");
}

fn validate_metric(metric: Cursor) {
    let r#type = metric.field("type");
    let types = SOURCES.map(|(name, _)| name);
    let expected = source_field(metric.value);
    r#type.required();
    r#type.one_of(&types);
    let present: Vec<&str> = SOURCES.into_iter().map(|(_, field)| field).filter(|field| metric.has(field)).collect();
    if let Some(first) = present.first() {
        validate_source(first, metric.field(first));
    }
    match expected {
        Some(field) => metric.field(field).missing_if(!metric.has(field), "must describe the metric of this type"),
        None => r#type.unsupported(&types),
    }
    for field in present.iter().filter(|field| present.len() > 1 && Some(**field) != expected) {
        metric.field(field).forbidden("must populate the given metric source only");
    }
}

fn validate_source(field: &str, source: Cursor) {
    let name = source.field("name");
    let target = source.field("target");
    target.field("type").required();
    let known = matches!(target.value.text("type"), "Utilization" | "Value" | "AverageValue");
    target.field("type").invalid_if(!known, "must be either Utilization, Value, or AverageValue");
    for amount in ["value", "averageValue", "averageUtilization"] {
        target.if_set(amount, Cursor::positive);
    }
    let average = target.field("averageValue");
    if matches!(field, "resource" | "containerResource") {
        name.required();
        if field == "containerResource" {
            name.check_syntax_if_set(resources::container_name);
            source.field("container").require_syntax(dns_label);
        }
        let given = target.count(&["averageUtilization", "averageValue"]);
        target.field("averageUtilization").missing_if(given == 0, "must set either a value or a utilization");
        return average.forbidden_if(given == 2, "may not set both a value and a utilization");
    }
    source.field("metric.name").require_syntax(path_segment);
    let has_value = field != "pods" && target.has("value");
    average.missing_if(!average.is_set() && !has_value, "must set a target value");
    match field {
        "object" => validate_reference(source.field("describedObject"), true),
        "external" => {
            target.field("value").forbidden_if(has_value && average.is_set(), "may not be set with averageValue")
        }
        _ => {}
    }
}

fn validate_rules(rules: Cursor) {
    rules.field("stabilizationWindowSeconds").within(0..=3600);
    rules.field("selectPolicy").one_of_if_set(&["Disabled", "Max", "Min"]);
    rules.field("tolerance").non_negative();
    // Defaulting fills in absent policies, but Kubernetes does not default policies that were sent as `[]`.
    let policies = rules.field("policies");
    policies.missing_if(policies.is_empty() || policies.was_sent_empty(), "must have at least one policy");
    for policy in rules.items_at("policies") {
        policy.field("type").one_of(&["Percent", "Pods"]);
        policy.field("value").positive();
        policy.field("periodSeconds").within(1..=1800);
    }
}
