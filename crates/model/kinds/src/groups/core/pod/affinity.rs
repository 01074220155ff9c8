//! The rules for node affinity, pod affinity and topology spread.

use std::collections::{HashMap, HashSet};

use super::REQUIRED_DURING_EXECUTION;
use crate::toolkit::labels::selector;
use crate::toolkit::syntax::{dns_label, dns_subdomain, label_value, qualified_name};
use crate::toolkit::{At, ValueExt};

pub(super) const REQUIRED: &str = "requiredDuringSchedulingIgnoredDuringExecution";
pub(super) const PREFERRED: &str = "preferredDuringSchedulingIgnoredDuringExecution";

pub(super) fn validate(spec: At) {
    let nodes = spec.field("affinity.nodeAffinity");
    nodes.when(REQUIRED, node_selector);
    spec.when(REQUIRED_DURING_EXECUTION, node_selector);
    for preferred in nodes.each(PREFERRED) {
        preferred.field("weight").within(1..=100);
        node_term(preferred.field("preference"), false);
    }
    for side in ["affinity.podAffinity", "affinity.podAntiAffinity"].into_iter().filter_map(|side| spec.given(side)) {
        side.each(REQUIRED).for_each(pod_term);
        for preferred in side.each(PREFERRED) {
            preferred.field("weight").within(1..=100);
            pod_term(preferred.field("podAffinityTerm"));
        }
    }
    spread(spec.field("topologySpreadConstraints"));
}

pub(crate) fn node_selector(selector: At) {
    let terms = selector.field("nodeSelectorTerms");
    terms.missing_if(terms.is_empty(), "must have at least one node selector term");
    terms.items().for_each(|term| node_term(term, true));
}

fn node_term(term: At, check_values: bool) {
    for requirement in term.each("matchExpressions") {
        let (operator, values) = (requirement.field("operator"), requirement.field("values"));
        match operator.text() {
            "In" | "NotIn" => values.missing_if(values.is_empty(), "In and NotIn need values"),
            "Exists" | "DoesNotExist" => values.absent("Exists and DoesNotExist take no values"),
            "Gt" | "Lt" => values.missing_if(values.len() != 1, "Gt and Lt need exactly one value"),
            _ => operator.invalid("not a valid selector operator"),
        }
        requirement.field("key").syntax(qualified_name);
        values.items().filter(|_| check_values).for_each(|value| value.syntax(label_value));
    }
    for requirement in term.each("matchFields") {
        let [key, operator, values] = ["key", "operator", "values"].map(|field| requirement.field(field));
        match operator.text() {
            "In" | "NotIn" => values.missing_if(values.len() != 1, "a field is compared with exactly one value"),
            _ => operator.invalid("not a valid selector operator"),
        }
        match key.text() {
            "metadata.name" => values.items().for_each(|name| name.syntax(dns_subdomain)),
            _ => key.invalid("not a valid field selector key"),
        }
    }
}

fn pod_term(term: At) {
    selector(term.field("labelSelector"));
    selector(term.field("namespaceSelector"));
    term.each("namespaces").for_each(|name| name.reported_at(term.field("namespace")).syntax(dns_label));
    label_keys(term);
    term.field("topologyKey").required();
    term.field("topologyKey").syntax(qualified_name);
}

fn label_keys(term: At) {
    for keys in ["matchLabelKeys", "mismatchLabelKeys"].into_iter().filter_map(|keys| term.given(keys)) {
        if term.has("labelSelector") {
            keys.items().for_each(|key| key.syntax(qualified_name));
        } else {
            keys.forbidden("must not be specified when labelSelector is not set");
        }
    }
    // A pod's keys have been merged into its selector by now, so only a second mention is the user's own.
    let index_of: HashMap<&str, usize> = term.value.texts("matchLabelKeys").zip(0..).collect();
    let mut seen: HashSet<&str> = term.value.map("labelSelector.matchLabels").map(|(key, _)| key).collect();
    for key in term.value.list("labelSelector.matchExpressions").iter().map(|each| each.text("key")) {
        if let (false, Some(index)) = (seen.insert(key), index_of.get(key)) {
            let named = term.field("matchLabelKeys").index(*index);
            named.reported_at(term.index(*index)).invalid("exists in both matchLabelKeys and labelSelector");
        }
    }
    let mismatched: HashSet<&str> = term.value.texts("mismatchLabelKeys").collect();
    for key in term.each("matchLabelKeys") {
        key.invalid_if(mismatched.contains(key.text()), "exists in both matchLabelKeys and mismatchLabelKeys");
    }
}

fn spread(constraints: At) {
    let mut later = HashSet::new();
    for constraint in (0..constraints.len()).rev().map(|index| constraints.index(index)) {
        let (key, action) = (constraint.field("topologyKey"), constraint.field("whenUnsatisfiable"));
        constraint.field("maxSkew").positive();
        key.required();
        action.one_of(&["DoNotSchedule", "ScheduleAnyway"]);
        let pair = key.reported_at(constraint.field("{topologyKey, whenUnsatisfiable}"));
        pair.unique_by((key.text(), action.text()), &mut later);
        if let Some(domains) = constraint.given("minDomains") {
            domains.positive();
            domains.invalid_if(action.text() != "DoNotSchedule", "needs whenUnsatisfiable: DoNotSchedule");
        }
        constraint.field("nodeAffinityPolicy").maybe_one_of(&["Honor", "Ignore"]);
        constraint.field("nodeTaintsPolicy").maybe_one_of(&["Honor", "Ignore"]);
        label_keys(constraint);
        selector(constraint.field("labelSelector"));
    }
}
