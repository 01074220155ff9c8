//! Rules for labels, annotations, label selectors and conditions, wherever they stand.

use std::collections::HashSet;

use coracle_api::selector::LabelSelector;
use coracle_api::{Cause, Labels};
use coracle_json::Value;
use serde::Deserialize;

use super::syntax::{label_value, made_of, qualified_name};
use super::{At, ValueExt};

const MAX_ANNOTATION_BYTES: usize = 256 * 1024;

/// Each with its stable name.
pub(crate) const BETA_NODE_LABELS: [(&str, &str); 5] = [
    ("beta.kubernetes.io/arch", "kubernetes.io/arch"),
    ("beta.kubernetes.io/instance-type", "node.kubernetes.io/instance-type"),
    ("beta.kubernetes.io/os", "kubernetes.io/os"),
    ("failure-domain.beta.kubernetes.io/region", "topology.kubernetes.io/region"),
    ("failure-domain.beta.kubernetes.io/zone", "topology.kubernetes.io/zone"),
];

pub(crate) fn labels(labels: At) {
    for (key, value) in labels.value.map("") {
        labels.syntax_of(key, qualified_name);
        labels.syntax_of(value.text(""), label_value);
    }
}

pub(crate) fn annotations(annotations: At) {
    let mut bytes = 0;
    for (key, value) in annotations.value.map("") {
        annotations.syntax_of(key, |key| qualified_name(&key.to_lowercase()));
        bytes += key.len() + value.text("").len();
    }
    if bytes > MAX_ANNOTATION_BYTES {
        annotations.report(Cause::too_long(annotations, MAX_ANNOTATION_BYTES));
    }
}

/// A LabelSelector, which may be absent.
pub(crate) fn selector(selector: At) {
    labels(selector.field("matchLabels"));
    for requirement in selector.each("matchExpressions") {
        let (operator, values) = (requirement.field("operator"), requirement.field("values"));
        match operator.text() {
            "In" | "NotIn" => values.missing_if(values.is_empty(), "In and NotIn need values"),
            "Exists" | "DoesNotExist" => values.absent("Exists and DoesNotExist take no values"),
            _ => operator.invalid("not a valid selector operator"),
        }
        requirement.field("key").syntax(qualified_name);
        values.items().for_each(|value| value.syntax(label_value));
    }
}

/// `None` if the selector is absent or breaks a rule.
pub(crate) fn parse_selector(value: &Value) -> Option<LabelSelector> {
    super::causes(value, selector).is_empty().then(|| LabelSelector::deserialize(value).ok())?
}

pub(crate) fn parse_labels(value: &Value) -> Labels {
    Labels::deserialize(value).unwrap_or_default()
}

/// A list of the standard Condition type.
pub(crate) fn conditions(conditions: At) {
    let mut types = HashSet::new();
    for condition in conditions.items() {
        condition.field("type").unique(&mut types);
        condition.field("type").syntax(qualified_name);
        condition.field("status").one_of(&["False", "True", "Unknown"]);
        condition.field("observedGeneration").non_negative();
        condition.field("lastTransitionTime").required();
        if let Some(reason) = condition.field("reason").required() {
            let text = reason.text();
            let fits = made_of(text, "_,:") && text.starts_with(char::is_alphabetic) && !text.ends_with([',', ':']);
            reason.invalid_if(!fits, "a reason begins with a letter and has only letters, digits, '_', ',' and ':'");
            reason.max_bytes(1024);
        }
        condition.field("message").max_bytes(32 * 1024);
    }
}
