//! The roles and bindings that a cluster starts with, from `default_roles.txt`.

use std::collections::HashSet;

use coracle_api::ResourceId;
use coracle_json::{Value, json};

use super::policy::RBAC;
use super::rule::PolicyRule;
use crate::object::{Metadata, push};

const TABLE: &str = include_str!("default_roles.txt");

/// The aggregated roles. Each comes after the roles whose rules it includes.
const AGGREGATED_ROLES: [&str; 3] = ["view", "edit", "admin"];

/// Returns the default roles and bindings. If `aggregated` is false, the aggregated roles have no rules yet.
pub(crate) fn default_objects(aggregated: bool) -> Vec<(ResourceId, Value)> {
    let sections = TABLE.split("\n[").skip(1).filter_map(|section| section.split_once(']'));
    let mut all: Vec<_> = sections.flat_map(|(title, body)| parse_section(title, body)).collect();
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

/// Parses one section of the table into a role, and its binding if it has one.
fn parse_section(title: &str, body: &str) -> Vec<(ResourceId, Value)> {
    let (namespace, name) = title.split_once('/').unwrap_or(("", title));
    let metadata = json!({
        "name": name,
        "namespace": namespace,
        "labels": {"kubernetes.io/bootstrapping": "rbac-defaults"},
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
    for line in body.lines().filter(|line| !line.is_empty() && !line.starts_with('#')) {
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
