//! The attributes of a request that authorization looks at, and the RBAC rules that are matched against them.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::attributes::{Target, Verb};
use crate::resources::NAMESPACES;

/// What a user wants to do, like Kubernetes' `authorizer.Attributes`. Either `resource` or `path` is set.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct AuthorizerAttributes<'a> {
    pub(crate) verb: &'a str,
    pub(crate) group: &'a str,
    pub(crate) resource: &'a str,
    pub(crate) subresource: &'a str,
    pub(crate) namespace: &'a str,
    pub(crate) name: &'a str,
    pub(crate) path: &'a str,
    /// The `spec.nodeName` that the field selector of a list or a watch requires.
    pub(crate) node: &'a str,
}

impl<'a> AuthorizerAttributes<'a> {
    pub(crate) fn new(verb: &'a str, group: &'a str, resource: &'a str) -> Self {
        Self { verb, group, resource, ..Self::default() }
    }

    pub(super) fn of(verb: Verb, Target { resource, key, subresource, node }: &'a Target) -> Self {
        // A role in a namespace can grant access to that namespace itself.
        let namespace = if *resource == NAMESPACES { &key.name } else { &key.namespace };
        Self {
            subresource,
            namespace,
            name: &key.name,
            node,
            ..Self::new(verb.name(), &resource.group, &resource.plural)
        }
    }
}

/// Formats the part of a 403 message that follows "cannot".
impl fmt::Display for AuthorizerAttributes<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { verb, group, resource, subresource, namespace, path, .. } = self;
        if !path.is_empty() {
            return write!(f, "{verb} path {path:?}");
        }
        let slash = if subresource.is_empty() { "" } else { "/" };
        write!(f, "{verb} resource \"{resource}{slash}{subresource}\" in API group {group:?} ")?;
        if namespace.is_empty() {
            f.write_str("at the cluster scope")
        } else {
            write!(f, "in the namespace {namespace:?}")
        }
    }
}

/// One rule of a Role or a ClusterRole.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct PolicyRule {
    pub(crate) verbs: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(crate) api_groups: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(crate) resources: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(crate) resource_names: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty", rename = "nonResourceURLs")]
    pub(crate) non_resource_urls: Vec<String>,
}

fn contains_or_wildcard(entries: &[String], wanted: &str) -> bool {
    entries.iter().any(|entry| entry == "*" || entry == wanted)
}

impl PolicyRule {
    pub(crate) fn allows(&self, attributes: &AuthorizerAttributes) -> bool {
        if !contains_or_wildcard(&self.verbs, attributes.verb) {
            return false;
        }
        if !attributes.path.is_empty() {
            let matches = |url: &String| {
                url == attributes.path || (url.ends_with('*') && attributes.path.starts_with(url.trim_end_matches('*')))
            };
            return self.non_resource_urls.iter().any(matches);
        }
        let matches = |entry: &String| match entry.split_once('/') {
            None => entry == "*" || (entry == attributes.resource && attributes.subresource.is_empty()),
            Some((resource, sub)) => {
                !sub.is_empty() && sub == attributes.subresource && (resource == "*" || resource == attributes.resource)
            }
        };
        contains_or_wildcard(&self.api_groups, attributes.group)
            && self.resources.iter().any(matches)
            && (self.resource_names.is_empty() || self.resource_names.iter().any(|name| name == attributes.name))
    }

    /// Breaks the rule down into single permissions. A wildcard is kept as a literal `*`, so only a rule with a
    /// wildcard covers it.
    pub(crate) fn permissions(&self) -> impl Iterator<Item = AuthorizerAttributes<'_>> {
        self.verbs.iter().flat_map(move |verb| {
            let paths = self.non_resource_urls.iter().map(move |path| AuthorizerAttributes {
                verb,
                path,
                ..AuthorizerAttributes::default()
            });
            let pairs =
                self.api_groups.iter().flat_map(|group| self.resources.iter().map(move |resource| (group, resource)));
            paths.chain(pairs.flat_map(move |(group, resource)| {
                let (resource, subresource) = resource.split_once('/').unwrap_or((resource, ""));
                let names =
                    self.resource_names.iter().map(String::as_str).chain(self.resource_names.is_empty().then_some(""));
                names.map(move |name| AuthorizerAttributes {
                    subresource,
                    name,
                    ..AuthorizerAttributes::new(verb, group, resource)
                })
            }))
        })
    }

    /// Parses `VERBS GROUPS RESOURCES [NAMES]` or `VERBS /PATHS`, where each column is a comma-separated list. The core
    /// group is written as `core`.
    pub(crate) fn from_line(line: &str) -> Self {
        let expand = |word: &str| -> Vec<String> {
            let words = match word {
                "READ" => vec!["get", "list", "watch"],
                "WRITE" => vec!["create", "delete", "deletecollection", "patch", "update"],
                "core" => vec![""],
                plain => vec![plain],
            };
            words.into_iter().map(str::to_owned).collect()
        };
        let mut columns = line.split_whitespace().map(|column| column.split(',').flat_map(expand).collect::<Vec<_>>());
        let [mut verbs, second, resources, resource_names] =
            std::array::from_fn(|_| columns.next().unwrap_or_default());
        verbs.sort();
        if resources.is_empty() {
            Self { verbs, non_resource_urls: second, ..Self::default() }
        } else {
            Self { verbs, api_groups: second, resources, resource_names, non_resource_urls: Vec::new() }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rule_allows_another_only_if_it_is_at_least_as_wide() {
        for (held, wanted, allowed) in [
            ("READ core pods", "get,list core pods", true),
            ("READ core pods", "* core pods", false),
            ("get core pods", "get core pods/status", false),
            ("get core pods", "get apps pods", false),
            ("get * */scale", "get apps deployments/scale", true),
            ("get * */scale", "get apps deployments", false),
            ("get core pods/*", "get core pods/log", false),
            ("get core *", "get core pods/log a", true),
            ("get core pods a", "get core pods", false),
            ("get /api/*", "get /api/v1", true),
            ("get /api/*", "get /apis", false),
            ("* * *", "get /version", false),
        ] {
            let held_rule = PolicyRule::from_line(held);
            assert_eq!(
                PolicyRule::from_line(wanted).permissions().all(|attributes| held_rule.allows(&attributes)),
                allowed,
                "{held} / {wanted}"
            );
        }
    }
}
