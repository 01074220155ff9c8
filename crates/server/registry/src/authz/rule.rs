//! One thing that a caller wants to do, and one rule of a role.

use std::fmt;

use serde::{Deserialize, Serialize};

/// It has either a resource or a path.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Action<'a> {
    pub(crate) verb: &'a str,
    pub(crate) group: &'a str,
    pub(crate) resource: &'a str,
    pub(crate) subresource: &'a str,
    pub(crate) namespace: &'a str,
    pub(crate) name: &'a str,
    pub(crate) path: &'a str,
    /// The node to whose pods a list or a watch is confined.
    pub(crate) node: &'a str,
}

impl<'a> Action<'a> {
    pub(crate) fn on(verb: &'a str, group: &'a str, resource: &'a str) -> Self {
        Self { verb, group, resource, ..Self::default() }
    }
}

/// Follows "cannot".
impl fmt::Display for Action<'_> {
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

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Rule {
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

fn lists(entries: &[String], wanted: &str) -> bool {
    entries.iter().any(|entry| entry == "*" || entry == wanted)
}

impl Rule {
    pub(crate) fn allows(&self, action: &Action) -> bool {
        if !lists(&self.verbs, action.verb) {
            return false;
        }
        if !action.path.is_empty() {
            let covers = |url: &String| {
                url == action.path || (url.ends_with('*') && action.path.starts_with(url.trim_end_matches('*')))
            };
            return self.non_resource_urls.iter().any(covers);
        }
        let covers = |entry: &String| match entry.split_once('/') {
            None => entry == "*" || (entry == action.resource && action.subresource.is_empty()),
            Some((resource, sub)) => {
                !sub.is_empty() && sub == action.subresource && (resource == "*" || resource == action.resource)
            }
        };
        lists(&self.api_groups, action.group)
            && self.resources.iter().any(covers)
            && (self.resource_names.is_empty() || self.resource_names.iter().any(|name| name == action.name))
    }

    /// Each thing that this rule grants. A wildcard stands for itself, so only a wildcard allows it.
    pub(crate) fn actions(&self) -> impl Iterator<Item = Action<'_>> {
        self.verbs.iter().flat_map(move |verb| {
            let paths = self.non_resource_urls.iter().map(move |path| Action { verb, path, ..Action::default() });
            let pairs =
                self.api_groups.iter().flat_map(|group| self.resources.iter().map(move |resource| (group, resource)));
            paths.chain(pairs.flat_map(move |(group, resource)| {
                let (resource, subresource) = resource.split_once('/').unwrap_or((resource, ""));
                let names =
                    self.resource_names.iter().map(String::as_str).chain(self.resource_names.is_empty().then_some(""));
                names.map(move |name| Action { subresource, name, ..Action::on(verb, group, resource) })
            }))
        })
    }

    /// `VERBS GROUPS RESOURCES [NAMES]` or `VERBS /PATHS`, each a list with commas. The core group is `core`.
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
            let held_rule = Rule::from_line(held);
            assert_eq!(
                Rule::from_line(wanted).actions().all(|action| held_rule.allows(&action)),
                allowed,
                "{held} / {wanted}"
            );
        }
    }
}
