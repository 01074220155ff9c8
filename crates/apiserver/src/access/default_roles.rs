//! The roles and bindings that a cluster starts with, from `default_roles.txt`.

use coracle_api::ResourceId;
use coracle_json::{Value, json};

use super::policy::RBAC;
use super::rule::Rule;
use crate::metadata::push;

const TABLE: &str = include_str!("default_roles.txt");

pub(crate) fn default_objects() -> Vec<(ResourceId, Value)> {
    TABLE
        .split("\n[")
        .skip(1)
        .filter_map(|section| section.split_once(']'))
        .flat_map(|(title, body)| objects(title, body))
        .collect()
}

/// A role, and its binding if it has subjects.
fn objects(title: &str, body: &str) -> Vec<(ResourceId, Value)> {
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
    let label = |aggregate: &str| format!("{RBAC}/aggregate-to-{aggregate}");
    for line in body.lines().filter(|line| !line.is_empty() && !line.starts_with('#')) {
        match line.split_whitespace().collect::<Vec<_>>()[..] {
            ["for", kind, name] => {
                push(&mut binding["subjects"], json!({"apiGroup": RBAC, "kind": kind, "name": name}))
            }
            ["into", aggregate] => role["metadata"]["labels"][&label(aggregate)] = json!("true"),
            ["gathers"] => {
                role["aggregationRule"] = json!({"clusterRoleSelectors": [{"matchLabels": {(label(name)): "true"}}]})
            }
            _ => push(&mut role["rules"], json!(Rule::from_line(line))),
        }
    }
    let binding = binding["subjects"].is_array().then(|| (ResourceId::of(RBAC, "v1", bindings), binding));
    [(ResourceId::of(RBAC, "v1", roles), role)].into_iter().chain(binding).collect()
}
