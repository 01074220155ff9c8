//! Validates labels, annotations, label selectors and conditions.

use std::collections::HashSet;

use coracle_api::selector::LabelSelector;
use coracle_api::{Cause, Labels};
use coracle_json::Value;
use serde::Deserialize;

use super::Cursor;
use super::syntax::{consists_of, label_value, qualified_name};
use crate::ValueExt;

const MAX_ANNOTATION_BYTES: usize = 256 * 1024;

/// The deprecated node labels, each with its stable replacement.
pub(crate) const BETA_NODE_LABELS: [(&str, &str); 5] = [
    ("beta.kubernetes.io/arch", "kubernetes.io/arch"),
    ("beta.kubernetes.io/instance-type", "node.kubernetes.io/instance-type"),
    ("beta.kubernetes.io/os", "kubernetes.io/os"),
    ("failure-domain.beta.kubernetes.io/region", "topology.kubernetes.io/region"),
    ("failure-domain.beta.kubernetes.io/zone", "topology.kubernetes.io/zone"),
];

pub(crate) fn validate_labels(labels: Cursor) {
    for (key, value) in labels.value.map("") {
        labels.check_syntax_of(key, qualified_name);
        labels.check_syntax_of(value.text(""), label_value);
    }
}

pub(crate) fn validate_annotations(annotations: Cursor) {
    let mut bytes = 0;
    for (key, value) in annotations.value.map("") {
        annotations.check_syntax_of(key, |key| qualified_name(&key.to_lowercase()));
        bytes += key.len() + value.text("").len();
    }
    if bytes > MAX_ANNOTATION_BYTES {
        annotations.report(Cause::too_long(annotations, MAX_ANNOTATION_BYTES));
    }
}

/// Validates a LabelSelector, which may be absent.
pub(crate) fn validate_selector(selector: Cursor) {
    validate_labels(selector.field("matchLabels"));
    for requirement in selector.items_at("matchExpressions") {
        let operator = requirement.field("operator");
        let values = requirement.field("values");
        match operator.text() {
            "In" | "NotIn" => values.missing_if(values.is_empty(), "In and NotIn need values"),
            "Exists" | "DoesNotExist" => values.forbid_if_set("Exists and DoesNotExist take no values"),
            _ => operator.invalid("not a valid selector operator"),
        }
        requirement.field("key").check_syntax(qualified_name);
        values.items().for_each(|value| value.check_syntax(label_value));
    }
}

/// Parses a LabelSelector, or returns `None` if it is absent or invalid.
pub(crate) fn parse_selector(value: &Value) -> Option<LabelSelector> {
    super::causes(value, validate_selector).is_empty().then(|| LabelSelector::deserialize(value).ok())?
}

pub(crate) fn parse_labels(value: &Value) -> Labels {
    Labels::deserialize(value).unwrap_or_default()
}

/// Validates a list of `metav1.Condition`.
pub(crate) fn validate_conditions(conditions: Cursor) {
    let mut types = HashSet::new();
    for condition in conditions.items() {
        condition.field("type").unique(&mut types);
        condition.field("type").check_syntax(qualified_name);
        condition.field("status").one_of(&["False", "True", "Unknown"]);
        condition.field("observedGeneration").non_negative();
        condition.field("lastTransitionTime").required();
        if let Some(reason) = condition.field("reason").required() {
            let text = reason.text();
            let is_well_formed =
                consists_of(text, "_,:") && text.starts_with(char::is_alphabetic) && !text.ends_with([',', ':']);
            reason.invalid_if(
                !is_well_formed,
                "a reason begins with a letter and has only letters, digits, '_', ',' and ':'",
            );
            reason.max_bytes(1024);
        }
        condition.field("message").max_bytes(32 * 1024);
    }
}
