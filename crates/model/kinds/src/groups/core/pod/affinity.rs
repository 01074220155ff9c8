//! Validates node affinity, pod affinity and topology spread constraints.

use std::collections::{HashMap, HashSet};

use coracle_api::Gate;
use coracle_json::Value;

use super::{REQUIRED_DURING_EXECUTION, stored_spec};
use crate::ValueExt;
use crate::validation::labels::validate_selector;
use crate::validation::syntax::{dns_label, dns_subdomain, label_value, qualified_name};
use crate::validation::{Cursor, causes};

pub(super) const REQUIRED: &str = "requiredDuringSchedulingIgnoredDuringExecution";
pub(super) const PREFERRED: &str = "preferredDuringSchedulingIgnoredDuringExecution";

pub(super) fn validate(spec: Cursor) {
    let nodes = spec.field("affinity.nodeAffinity");
    nodes.if_set(REQUIRED, validate_node_selector);
    spec.if_set(REQUIRED_DURING_EXECUTION, validate_node_selector);
    for preferred in nodes.items_at(PREFERRED) {
        preferred.field("weight").within(1..=100);
        validate_node_term(preferred.field("preference"), false);
    }
    for side in
        ["affinity.podAffinity", "affinity.podAntiAffinity"].into_iter().filter_map(|side| spec.field_if_set(side))
    {
        side.items_at(REQUIRED).for_each(validate_pod_term);
        for preferred in side.items_at(PREFERRED) {
            preferred.field("weight").within(1..=100);
            validate_pod_term(preferred.field("podAffinityTerm"));
        }
    }
    validate_topology_spread(spec.field("topologySpreadConstraints"));
}

pub(crate) fn validate_node_selector(selector: Cursor) {
    let terms = selector.field("nodeSelectorTerms");
    terms.missing_if(terms.is_empty(), "must have at least one node selector term");
    terms.items().for_each(|term| validate_node_term(term, true));
}

fn validate_node_term(term: Cursor, check_values: bool) {
    for requirement in term.items_at("matchExpressions") {
        let operator = requirement.field("operator");
        let values = requirement.field("values");
        match operator.text() {
            "In" | "NotIn" => values.missing_if(values.is_empty(), "In and NotIn need values"),
            "Exists" | "DoesNotExist" => values.forbid_if_set("Exists and DoesNotExist take no values"),
            "Gt" | "Lt" => values.missing_if(values.len() != 1, "Gt and Lt need exactly one value"),
            _ => operator.invalid("not a valid selector operator"),
        }
        requirement.field("key").check_syntax(qualified_name);
        values.items().filter(|_| check_values).for_each(|value| value.check_syntax(label_value));
    }
    for requirement in term.items_at("matchFields") {
        let [key, operator, values] = ["key", "operator", "values"].map(|field| requirement.field(field));
        match operator.text() {
            "In" | "NotIn" => values.missing_if(values.len() != 1, "a field is compared with exactly one value"),
            _ => operator.invalid("not a valid selector operator"),
        }
        match key.text() {
            "metadata.name" => values.items().for_each(|name| name.check_syntax(dns_subdomain)),
            _ => key.invalid("not a valid field selector key"),
        }
    }
}

fn validate_pod_term(term: Cursor) {
    validate_selector(term.field("labelSelector"));
    validate_selector(term.field("namespaceSelector"));
    term.items_at("namespaces")
        .for_each(|name| name.reported_at(term.pseudo_field("namespace")).check_syntax(dns_label));
    validate_label_keys(term);
    term.field("topologyKey").required();
    term.field("topologyKey").check_syntax(qualified_name);
}

fn validate_label_keys(term: Cursor) {
    for keys in ["matchLabelKeys", "mismatchLabelKeys"].into_iter().filter_map(|keys| term.field_if_set(keys)) {
        if term.has("labelSelector") {
            keys.items().for_each(|key| key.check_syntax(qualified_name));
        } else {
            keys.forbidden("must not be specified when labelSelector is not set");
        }
    }
    // `prepare` has already merged a pod's label keys into its selector, so only a second occurrence comes from the
    // user.
    let index_of: HashMap<&str, usize> = term.value.texts("matchLabelKeys").zip(0..).collect();
    let mut seen: HashSet<&str> = term.value.map("labelSelector.matchLabels").map(|(key, _)| key).collect();
    for key in term.value.list("labelSelector.matchExpressions").iter().map(|each| each.text("key")) {
        if let (false, Some(index)) = (seen.insert(key), index_of.get(key)) {
            let named = term.field("matchLabelKeys").index(*index);
            named.reported_at(term.index(*index)).invalid("exists in both matchLabelKeys and labelSelector");
        }
    }
    let mismatched: HashSet<&str> = term.value.texts("mismatchLabelKeys").collect();
    for key in term.items_at("matchLabelKeys") {
        key.invalid_if(mismatched.contains(key.text()), "exists in both matchLabelKeys and mismatchLabelKeys");
    }
}

fn validate_topology_spread(constraints: Cursor) {
    if constraints.is_empty() {
        return;
    }
    let validate_keys = rule_for_spread_keys(constraints);
    let mut later = HashSet::new();
    for constraint in (0..constraints.len()).rev().map(|index| constraints.index(index)) {
        let key = constraint.field("topologyKey");
        let action = constraint.field("whenUnsatisfiable");
        constraint.field("maxSkew").positive();
        key.required();
        action.one_of(&["DoNotSchedule", "ScheduleAnyway"]);
        let pair = key.reported_at(constraint.pseudo_field("{topologyKey, whenUnsatisfiable}"));
        pair.unique_by((key.text(), action.text()), &mut later);
        if let Some(domains) = constraint.field_if_set("minDomains") {
            domains.positive();
            domains.invalid_if(action.text() != "DoNotSchedule", "needs whenUnsatisfiable: DoNotSchedule");
        }
        constraint.field("nodeAffinityPolicy").one_of_if_set(&["Honor", "Ignore"]);
        constraint.field("nodeTaintsPolicy").one_of_if_set(&["Honor", "Ignore"]);
        validate_keys(constraint);
        validate_selector(constraint.field("labelSelector"));
    }
}

/// Chooses the rule for `matchLabelKeys` by whether the server merges them into the selector. If the stored constraints
/// break that rule, they were written under the other one, which therefore applies.
fn rule_for_spread_keys(constraints: Cursor) -> fn(Cursor) {
    let profile = constraints.profile();
    if !profile.has(Gate::MatchLabelKeysInPodTopologySpread) {
        return validate_unmerged_label_keys;
    }
    let [rule, other]: [fn(Cursor); 2] = if profile.has(Gate::MatchLabelKeysInPodTopologySpreadSelectorMerge) {
        [validate_label_keys, validate_unmerged_label_keys]
    } else {
        [validate_unmerged_label_keys, validate_label_keys]
    };
    let breaks_rule = |stored: &Value| stored.has("matchLabelKeys") && !causes(stored, rule).is_empty();
    if stored_spec(constraints).list("topologySpreadConstraints").iter().any(breaks_rule) { other } else { rule }
}

fn validate_unmerged_label_keys(constraint: Cursor) {
    let Some(keys) = constraint.field_if_set("matchLabelKeys") else { return };
    keys.forbidden_if(!constraint.has("labelSelector"), "must not be specified when labelSelector is not set");
    let mut selected: HashSet<&str> = constraint.value.map("labelSelector.matchLabels").map(|(key, _)| key).collect();
    selected.extend(constraint.value.list("labelSelector.matchExpressions").iter().map(|each| each.text("key")));
    for key in keys.items() {
        key.check_syntax(qualified_name);
        key.invalid_if(selected.contains(key.text()), "exists in both matchLabelKeys and labelSelector");
    }
}
