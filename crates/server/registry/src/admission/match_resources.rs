//! Decides which requests a webhook, a policy or a policy binding applies to.

use std::sync::Arc;

use coracle_api::selector::LabelSelector;
use coracle_api::{ObjectKey, ResourceId, Result, Status};
use coracle_json::Value;
use coracle_kinds::ValueExt;
use serde::Deserialize;

use crate::admission::{Attributes, ClusterView};
use crate::attributes::User;
use crate::catalog::ResourceInfo;
use crate::object::Metadata;
use crate::resources::NAMESPACES;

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

    /// Returns the resource in whose version the request must be presented, or `None` if the request does not match.
    pub(super) fn select(
        &self,
        cluster: &ClusterView,
        attributes: &Attributes,
        object: Option<&Value>,
    ) -> Result<Option<Arc<ResourceInfo>>> {
        // The server's own writes never match. Otherwise a webhook that is down could keep the server from starting,
        // and nobody could then remove the webhook.
        if *attributes.request.context.user == User::apiserver() {
            return Ok(None);
        }
        let find = |rules| self.find(rules, cluster, attributes, object);
        let Some(served) = self.rules.as_deref().map_or_else(|| Some(attributes.request.served.clone()), find) else {
            return Ok(None);
        };
        let is_selected = |object: &Value| self.objects.matches(&object.labels());
        let matches = find(&self.exclusions).is_none()
            && (self.objects.is_empty() || object.into_iter().chain(attributes.old).any(is_selected))
            && self.selects_namespace(cluster, attributes, object)?;
        Ok(matches.then_some(served))
    }

    /// Returns the request's resource if a rule matches it, or else an equivalent resource that a rule matches.
    fn find(
        &self,
        rules: &[Rule],
        cluster: &ClusterView,
        attributes: &Attributes,
        object: Option<&Value>,
    ) -> Option<Arc<ResourceInfo>> {
        let request = attributes.request;
        let target = RuleAttributes {
            operation: attributes.operation.name(),
            resource: request.resource(),
            subresource: request.subresource_name(),
            name: attributes.name(object),
            namespaced: request.kind().namespaced,
        };
        if rules.iter().any(|rule| rule.matches(target)) {
            return Some(request.served.clone());
        }
        if !self.matches_equivalent || rules.is_empty() {
            return None;
        }
        let kinds = cluster.catalog.snapshot();
        let has_subresource = |other: &ResourceInfo| {
            target.subresource.is_empty() || other.kind.subresource(target.subresource).is_some()
        };
        let others =
            || kinds.all().filter(|other| other.collection == request.served.collection && has_subresource(other));
        let is_match = |rule: &Rule| {
            others().find(|other| rule.matches(RuleAttributes { resource: &other.kind.resource, ..target }))
        };
        rules.iter().find_map(is_match).cloned()
    }

    /// Evaluates the namespace selector. A Namespace is matched by its own labels, and any other cluster-scoped object
    /// always matches.
    fn selects_namespace(
        &self,
        cluster: &ClusterView,
        attributes: &Attributes,
        object: Option<&Value>,
    ) -> Result<bool> {
        if self.namespaces.is_empty() {
            return Ok(true);
        }
        if *attributes.request.resource() == NAMESPACES {
            let namespace = object.filter(|_| attributes.is_for_resource(&NAMESPACES)).or(attributes.old);
            return Ok(namespace.is_some_and(|namespace| self.namespaces.matches(&namespace.labels())));
        }
        let name = attributes.namespace();
        if name.is_empty() {
            return Ok(true);
        }
        let namespace = cluster.reader.get("namespaces", &ObjectKey::cluster(name));
        Ok(self.namespaces.matches(&namespace.ok_or_else(|| Status::not_found(&NAMESPACES, name))?.summary.labels))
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
