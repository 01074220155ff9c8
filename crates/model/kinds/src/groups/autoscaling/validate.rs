//! The rules for an autoscaler's spec, in the form of version 2.

use super::{SOURCES, source_field};
use crate::groups::core::resources;
use crate::toolkit::syntax::{dns_label, path_segment, split_api_version};
use crate::toolkit::{At, ValueExt};

pub(super) fn spec(spec: At) {
    let (least, most, target) = (spec.field("minReplicas"), spec.field("maxReplicas"), spec.field("scaleTargetRef"));
    least.positive();
    most.positive();
    most.invalid_if(most.int() < least.int(), "must be greater than or equal to `minReplicas`");
    reference(target, target.value.text("kind") == "ReplicationController");
    let metrics = spec.field("metrics");
    metrics.items().for_each(metric);
    let outside = metrics.items().any(|metric| matches!(metric.value.text("type"), "Object" | "External"));
    metrics.forbidden_if(least.int() == 0 && !outside, "scaling to zero needs an Object or External metric");
    spec.when("behavior.scaleUp", rules);
    spec.when("behavior.scaleDown", rules);
}

fn reference(reference: At, may_be_core: bool) {
    reference.field("kind").needs(path_segment);
    reference.field("name").needs(path_segment);
    let version = reference.field("apiVersion");
    let fits = split_api_version(version.text()).is_some_and(|(group, _)| may_be_core || !group.is_empty());
    version.invalid_if(!fits, "must be an API group and a version");
}

fn metric(metric: At) {
    let (r#type, types, expected) = (metric.field("type"), SOURCES.map(|(name, _)| name), source_field(metric.value));
    r#type.required();
    r#type.one_of(&types);
    let present: Vec<&str> = SOURCES.into_iter().map(|(_, field)| field).filter(|field| metric.has(field)).collect();
    if let Some(first) = present.first() {
        source(first, metric.field(first));
    }
    match expected {
        Some(field) => metric.field(field).missing_if(!metric.has(field), "must describe the metric of this type"),
        None => r#type.unsupported(&types),
    }
    for field in present.iter().filter(|field| present.len() > 1 && Some(**field) != expected) {
        metric.field(field).forbidden("must populate the given metric source only");
    }
}

fn source(field: &str, source: At) {
    let (name, target) = (source.field("name"), source.field("target"));
    target.field("type").required();
    let known = matches!(target.value.text("type"), "Utilization" | "Value" | "AverageValue");
    target.field("type").invalid_if(!known, "must be either Utilization, Value, or AverageValue");
    for amount in ["value", "averageValue", "averageUtilization"] {
        target.when(amount, At::positive);
    }
    let average = target.field("averageValue");
    if matches!(field, "resource" | "containerResource") {
        name.required();
        if field == "containerResource" {
            name.may_be(resources::container_name);
            source.field("container").needs(dns_label);
        }
        let given = target.count(&["averageUtilization", "averageValue"]);
        target.field("averageUtilization").missing_if(given == 0, "must set either a value or a utilization");
        return average.forbidden_if(given == 2, "may not set both a value and a utilization");
    }
    source.field("metric.name").needs(path_segment);
    let has_value = field != "pods" && target.has("value");
    average.missing_if(!average.is_set() && !has_value, "must set a target value");
    match field {
        "object" => reference(source.field("describedObject"), true),
        "external" => {
            target.field("value").forbidden_if(has_value && average.is_set(), "may not be set with averageValue")
        }
        _ => {}
    }
}

fn rules(rules: At) {
    rules.field("stabilizationWindowSeconds").within(0..=3600);
    rules.field("selectPolicy").maybe_one_of(&["Disabled", "Max", "Min"]);
    // The defaults fill in policies that are absent, but in Kubernetes not those that are `[]`.
    let policies = rules.field("policies");
    policies.missing_if(policies.is_empty() || policies.was_sent_empty(), "must have at least one policy");
    for policy in rules.each("policies") {
        policy.field("type").one_of(&["Percent", "Pods"]);
        policy.field("value").positive();
        policy.field("periodSeconds").within(1..=1800);
    }
}
