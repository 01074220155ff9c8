//! Decides which requests a webhook, a policy or a policy binding applies to.

use std::sync::{Arc, LazyLock, OnceLock};

use coracle_api::selector::LabelSelector;
use coracle_api::{Labels, ObjectKey, ResourceId, Result, Status};
use coracle_json::Value;
use coracle_kinds::ValueExt;
use coracle_store::Record;
use serde::Deserialize;

use crate::admission::{Attributes, ClusterView};
use crate::attributes::User;
use crate::catalog::ResourceInfo;
use crate::object::Metadata;
use crate::resources::NAMESPACES;

/// A rule with more API groups is indexed as if it were for every group.
const MAX_INDEXED_GROUPS: usize = 8;

static API_SERVER: LazyLock<User> = LazyLock::new(User::apiserver);

/// A request as rules and selectors see it. What they read is looked up once, however many of them there are.
pub(super) struct Subject<'a> {
    pub(super) cluster: &'a ClusterView,
    pub(super) attributes: &'a Attributes<'a>,
    /// The new object, or `None` for a deletion.
    pub(super) object: Option<&'a Value>,
    equivalents: OnceLock<Vec<Arc<ResourceInfo>>>,
    labels: OnceLock<[Option<Labels>; 2]>,
    namespace: OnceLock<Option<Arc<Record>>>,
}

impl<'a> Subject<'a> {
    pub(super) fn new(cluster: &'a ClusterView, attributes: &'a Attributes<'a>, object: Option<&'a Value>) -> Self {
        Self {
            cluster,
            attributes,
            object,
            equivalents: OnceLock::new(),
            labels: OnceLock::new(),
            namespace: OnceLock::new(),
        }
    }

    /// Returns the plural name and the API group of the request's resource, and of those that are equivalent to it.
    pub(super) fn resources(&self) -> impl Iterator<Item = (&str, &str)> {
        let others = self.equivalents().iter().map(|other| &other.kind.resource);
        let own = self.attributes.request.resource();
        others.filter(move |other| *other != own).chain([own]).map(|resource| (&*resource.plural, &*resource.group))
    }

    /// Returns the resources that have the same objects as the request's, and its subresource.
    fn equivalents(&self) -> &[Arc<ResourceInfo>] {
        self.equivalents.get_or_init(|| {
            let request = self.attributes.request;
            let subresource = request.subresource_name();
            let has_subresource =
                |other: &&Arc<ResourceInfo>| subresource.is_empty() || other.kind.subresource(subresource).is_some();
            let kinds = self.cluster.catalog.snapshot();
            kinds.of_collection(&request.served.collection).iter().filter(has_subresource).cloned().collect()
        })
    }

    /// Returns the labels of the new object and of the old one.
    fn labels(&self) -> &[Option<Labels>; 2] {
        self.labels.get_or_init(|| [self.object, self.attributes.old].map(|object| object.map(Metadata::labels)))
    }

    fn namespace(&self) -> Result<&Record> {
        let name = self.attributes.namespace();
        let namespace = self.namespace.get_or_init(|| self.cluster.reader.get("namespaces", &ObjectKey::cluster(name)));
        namespace.as_deref().ok_or_else(|| Status::not_found(&NAMESPACES, name))
    }
}

/// The rules and label selectors that a request must match, as in the Kubernetes type of this name.
pub(super) struct MatchResources {
    /// The rules, of which one must match. If this is `None`, every resource matches.
    rules: Option<Vec<Rule>>,
    exclusions: Vec<Rule>,
    /// True for `matchPolicy: Equivalent`, under which a rule also matches other versions and groups of the same
    /// objects.
    matches_equivalent: bool,
    namespaces: LabelSelector,
    objects: LabelSelector,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Rule {
    operations: Vec<String>,
    api_groups: Vec<String>,
    api_versions: Vec<String>,
    resources: Vec<String>,
    resource_names: Vec<String>,
    scope: String,
}

/// The attributes of a request that a rule is compared with.
#[derive(Clone, Copy)]
struct RuleAttributes<'a> {
    operation: &'a str,
    resource: &'a ResourceId,
    subresource: &'a str,
    name: &'a str,
    namespaced: bool,
}

impl Rule {
    fn parse_list(list: &Value) -> Vec<Self> {
        Vec::deserialize(list).unwrap_or_default()
    }

    fn matches(&self, target: RuleAttributes) -> bool {
        let matches_pattern = |pattern: &str, text: &str| pattern == "*" || pattern == text;
        let matches_any =
            |patterns: &[String], text: &str| patterns.iter().any(|pattern| matches_pattern(pattern, text));
        let matches_resource = |pattern: &String| {
            let (resource, subresource) = pattern.split_once('/').unwrap_or((pattern, ""));
            matches_pattern(resource, &target.resource.plural) && matches_pattern(subresource, target.subresource)
        };
        self.resources.iter().any(matches_resource)
            && matches_any(&self.operations, target.operation)
            && matches_any(&self.api_groups, &target.resource.group)
            && matches_any(&self.api_versions, &target.resource.version)
            && matches_pattern(&self.scope, if target.namespaced { "Namespaced" } else { "Cluster" })
            && (self.resource_names.is_empty() || self.resource_names.iter().any(|name| name == target.name))
    }
}

impl MatchResources {
    /// Reads the rules and selectors of a webhook. A webhook without rules matches nothing.
    pub(super) fn from_webhook(webhook: &Value) -> Self {
        Self { rules: Some(Rule::parse_list(&webhook["rules"])), ..Self::parse(webhook) }
    }

    /// Reads a policy's `matchConstraints` or a binding's `matchResources`.
    pub(super) fn parse(matching: &Value) -> Self {
        let selector = |field| LabelSelector::deserialize(&matching[field]).unwrap_or_default();
        Self {
            rules: Some(Rule::parse_list(&matching["resourceRules"])).filter(|rules| !rules.is_empty()),
            exclusions: Rule::parse_list(&matching["excludeResourceRules"]),
            matches_equivalent: matching.text("matchPolicy") != "Exact",
            namespaces: selector("namespaceSelector"),
            objects: selector("objectSelector"),
        }
    }

    /// Returns each resource that a rule names, without its subresource, with each API group of that rule.
    pub(super) fn resources(&self) -> Vec<(&str, &str)> {
        let Some(rules) = &self.rules else { return vec![("*", "*")] };
        let mut pairs = Vec::new();
        for rule in rules {
            // Validation does not limit either list, so one rule could otherwise name a vast number of pairs.
            let has_few_groups = rule.api_groups.len() <= MAX_INDEXED_GROUPS;
            for pattern in &rule.resources {
                let resource = pattern.split_once('/').map_or(pattern.as_str(), |(resource, _)| resource);
                if has_few_groups {
                    pairs.extend(rule.api_groups.iter().map(|group| (resource, group.as_str())));
                } else {
                    pairs.push((resource, "*"));
                }
            }
        }
        pairs
    }

    /// Returns the resource in whose version the request must be presented, or `None` if the request does not match.
    pub(super) fn select<'a>(&self, subject: &'a Subject) -> Result<Option<&'a Arc<ResourceInfo>>> {
        let request = subject.attributes.request;
        // The server's own writes never match. Otherwise a webhook that is down could keep the server from starting,
        // and nobody could then remove the webhook.
        if *request.context.user == *API_SERVER {
            return Ok(None);
        }
        let Some(served) = self.rules.as_deref().map_or(Some(&request.served), |rules| self.find(rules, subject))
        else {
            return Ok(None);
        };
        let matches = self.find(&self.exclusions, subject).is_none()
            && (self.objects.is_empty()
                || subject.labels().iter().flatten().any(|labels| self.objects.matches(labels)))
            && self.selects_namespace(subject)?;
        Ok(matches.then_some(served))
    }

    /// Returns the request's resource if a rule matches it, or else an equivalent resource that a rule matches.
    fn find<'a>(&self, rules: &[Rule], subject: &'a Subject) -> Option<&'a Arc<ResourceInfo>> {
        if rules.is_empty() {
            return None;
        }
        let request = subject.attributes.request;
        let target = RuleAttributes {
            operation: subject.attributes.operation.name(),
            resource: request.resource(),
            subresource: request.subresource_name(),
            name: subject.attributes.name(subject.object),
            namespaced: request.kind().namespaced,
        };
        if rules.iter().any(|rule| rule.matches(target)) {
            return Some(&request.served);
        }
        let others = if self.matches_equivalent { subject.equivalents() } else { &[] };
        let is_match = |rule: &Rule| {
            others.iter().find(|other| rule.matches(RuleAttributes { resource: &other.kind.resource, ..target }))
        };
        rules.iter().find_map(is_match)
    }

    /// Evaluates the namespace selector. A Namespace is matched by its own labels, and any other cluster-scoped object
    /// always matches.
    fn selects_namespace(&self, subject: &Subject) -> Result<bool> {
        let attributes = subject.attributes;
        if self.namespaces.is_empty() {
            return Ok(true);
        }
        if *attributes.request.resource() == NAMESPACES {
            let [new, old] = subject.labels();
            let labels = new.as_ref().filter(|_| attributes.is_for_resource(&NAMESPACES)).or(old.as_ref());
            return Ok(labels.is_some_and(|labels| self.namespaces.matches(labels)));
        }
        Ok(attributes.namespace().is_empty() || self.namespaces.matches(&subject.namespace()?.summary.labels))
    }
}

#[cfg(test)]
mod tests {
    use coracle_json::json;

    use super::*;
    use crate::resources::PODS;

    #[test]
    fn a_rule_matches_only_if_every_field_matches() {
        for (field, value, subresource, is_match) in [
            ("resources", json!(["*"]), "", true),
            ("resources", json!(["*"]), "status", false),
            ("resources", json!(["pods/*"]), "", true),
            ("resources", json!(["*/status"]), "status", true),
            ("resources", json!(["*/status"]), "", false),
            ("resources", json!(["nodes"]), "", false),
            ("operations", json!(["UPDATE", "DELETE"]), "", false),
            ("apiGroups", json!(["apps"]), "", false),
            ("apiVersions", json!(["v2"]), "", false),
            ("scope", json!("Namespaced"), "", true),
            ("scope", json!("Cluster"), "", false),
            ("resourceNames", json!(["p"]), "", true),
            ("resourceNames", json!(["q"]), "", false),
        ] {
            let mut rule = json!({"operations": ["*"], "apiGroups": [""], "apiVersions": ["*"], "resources": ["pods"], "scope": "*"});
            rule[field] = value;
            let target =
                RuleAttributes { operation: "CREATE", resource: &PODS, subresource, name: "p", namespaced: true };
            assert_eq!(Rule::deserialize(&rule).unwrap().matches(target), is_match, "{rule} for {subresource:?}");
        }
    }
}
