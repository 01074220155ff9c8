//! The roles and bindings that a cluster starts with, from `default_roles.txt`.

use std::collections::HashSet;

use coracle_api::{Gate, Profile, ResourceId};
use coracle_json::{Value, json};

use super::policy::RBAC;
use super::rule::PolicyRule;
use crate::object::{Metadata, push};

const TABLE: &str = include_str!("default_roles.txt");

/// The aggregated roles. Each comes after the roles whose rules it includes.
const AGGREGATED_ROLES: [&str; 3] = ["view", "edit", "admin"];
/// The label that marks the default roles and bindings.
pub const DEFAULT_RBAC_LABEL: &str = "kubernetes.io/bootstrapping";

/// Returns the default roles and bindings. If `aggregated` is false, the aggregated roles have no rules yet.
pub(crate) fn default_objects(profile: Profile, aggregated: bool) -> Vec<(ResourceId, Value)> {
    let sections = TABLE.split("\n[").skip(1).filter_map(|section| section.split_once(']'));
    let sections = sections.filter_map(|(title, body)| Some((without_conditions(title, profile)?, body)));
    let mut all: Vec<_> = sections.flat_map(|(title, body)| parse_section(title, body, profile)).collect();
    for name in AGGREGATED_ROLES.into_iter().filter(|_| aggregated) {
        let rules = aggregated_rules(name, all.iter().map(|(_, role)| role));
        all.iter_mut().filter(|(_, role)| role.name() == name).for_each(|(_, role)| role["rules"] = rules.clone());
    }
    all
}

/// Collects an aggregated role's rules in the order that the aggregation controller uses, so that the controller has
/// nothing to update.
fn aggregated_rules<'a>(aggregate: &str, all: impl Iterator<Item = &'a Value>) -> Value {
    let mut sources: Vec<_> = all.filter(|role| role.meta("labels")[&aggregation_label(aggregate)] == "true").collect();
    sources.sort_by_key(|role| role.name());
    let mut seen = HashSet::new();
    sources.iter().flat_map(|role| role["rules"].items()).filter(|rule| seen.insert(*rule)).collect()
}

fn aggregation_label(aggregate: &str) -> String {
    format!("{RBAC}/aggregate-to-{aggregate}")
}

/// Returns a line or a title without the conditions at its start, or `None` if the profile does not meet them all.
fn without_conditions(text: &str, profile: Profile) -> Option<&str> {
    let Some((condition, rest)) = text.strip_prefix('(').and_then(|text| text.split_once(") ")) else {
        return Some(text);
    };
    let holds = evaluate(condition.trim_start_matches('!'), profile)? != condition.starts_with('!');
    without_conditions(rest, profile).filter(|_| holds)
}

/// Returns whether the profile has this gate or is at least this version, or `None` if `name` is neither.
fn evaluate(name: &str, profile: Profile) -> Option<bool> {
    Gate::named(name).map(|gate| profile.has(gate)).or_else(|| Some(profile.is_at_least(name.parse().ok()?)))
}

/// Parses one section of the table into a role, and its binding if it has one.
fn parse_section(title: &str, body: &str, profile: Profile) -> Vec<(ResourceId, Value)> {
    let (namespace, name) = title.split_once('/').unwrap_or(("", title));
    let metadata = json!({
        "name": name,
        "namespace": namespace,
        "labels": {DEFAULT_RBAC_LABEL: "rbac-defaults"},
        "annotations": {"rbac.authorization.kubernetes.io/autoupdate": "true"},
    });
    let (kind, roles, bindings) = if namespace.is_empty() {
        ("ClusterRole", "clusterroles", "clusterrolebindings")
    } else {
        ("Role", "roles", "rolebindings")
    };
    let mut role = json!({"metadata": metadata});
    let mut binding = json!({"metadata": metadata, "roleRef": {"kind": kind, "name": name}});
    let mut has_binding = false;
    let lines = body.lines().filter(|line| !line.is_empty() && !line.starts_with('#'));
    for line in lines.filter_map(|line| without_conditions(line, profile)) {
        match line.split_whitespace().collect::<Vec<_>>()[..] {
            ["binding", name] => {
                binding["metadata"]["name"] = name.into();
                has_binding = true;
            }
            ["for", "ServiceAccount", account] => {
                let (namespace, name) = account.split_once('/').unwrap_or_default();
                push(&mut binding["subjects"], json!({"kind": "ServiceAccount", "name": name, "namespace": namespace}))
            }
            ["for", kind, name] => {
                push(&mut binding["subjects"], json!({"apiGroup": RBAC, "kind": kind, "name": name}))
            }
            ["into", aggregate] => role["metadata"]["labels"][&aggregation_label(aggregate)] = json!("true"),
            ["gathers"] => {
                role["aggregationRule"] =
                    json!({"clusterRoleSelectors": [{"matchLabels": {(aggregation_label(name)): "true"}}]})
            }
            _ => push(&mut role["rules"], json!(PolicyRule::from_line(line))),
        }
    }
    let binding =
        (has_binding || binding["subjects"].is_array()).then(|| (ResourceId::of(RBAC, "v1", bindings), binding));
    [(ResourceId::of(RBAC, "v1", roles), role)].into_iter().chain(binding).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_condition_names_a_gate_or_a_version() {
        let lines = TABLE.lines().filter(|line| !line.starts_with('#'));
        for rest in lines.flat_map(|line| line.split('(').skip(1)) {
            let (condition, _) = rest.split_once(") ").unwrap();
            assert!(evaluate(condition.trim_start_matches('!'), Profile::default()).is_some(), "{condition}");
        }
    }
}
