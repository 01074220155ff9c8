//! Which writes a webhook, a policy or a binding is about.

use std::sync::Arc;

use coracle_api::selector::LabelSelector;
use coracle_api::{ObjectKey, ResourceId, Result, Status};
use coracle_json::Value;
use coracle_kinds::ValueExt;
use serde::Deserialize;

use crate::admission::{ClusterView, Review};
use crate::attributes::User;
use crate::catalog::ResourceInfo;
use crate::object::Metadata;
use crate::resources::NAMESPACES;

pub(super) struct Criteria {
    /// `None` takes every resource.
    rules: Option<Vec<Rule>>,
    exclusions: Vec<Rule>,
    /// A rule may also name another version or group that shows the same objects.
    equivalent: bool,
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

/// A write, as far as rules look at it.
#[derive(Clone, Copy)]
struct Route<'a> {
    operation: &'a str,
    resource: &'a ResourceId,
    subresource: &'a str,
    name: &'a str,
    namespaced: bool,
}

impl Rule {
    fn all(list: &Value) -> Vec<Self> {
        Vec::deserialize(list).unwrap_or_default()
    }

    fn covers(&self, route: Route) -> bool {
        let fits = |pattern: &str, text: &str| pattern == "*" || pattern == text;
        let lists = |patterns: &[String], text: &str| patterns.iter().any(|pattern| fits(pattern, text));
        let names_resource = |pattern: &String| {
            let (resource, subresource) = pattern.split_once('/').unwrap_or((pattern, ""));
            fits(resource, &route.resource.plural) && fits(subresource, route.subresource)
        };
        self.resources.iter().any(names_resource)
            && lists(&self.operations, route.operation)
            && lists(&self.api_groups, &route.resource.group)
            && lists(&self.api_versions, &route.resource.version)
            && fits(&self.scope, if route.namespaced { "Namespaced" } else { "Cluster" })
            && (self.resource_names.is_empty() || self.resource_names.iter().any(|name| name == route.name))
    }
}

impl Criteria {
    pub(super) fn of_webhook(webhook: &Value) -> Self {
        Self { rules: Some(Rule::all(&webhook["rules"])), ..Self::of(webhook) }
    }

    /// From a policy's `matchConstraints` or a binding's `matchResources`.
    pub(super) fn of(matching: &Value) -> Self {
        let selector = |field| LabelSelector::deserialize(&matching[field]).unwrap_or_default();
        Self {
            rules: Some(Rule::all(&matching["resourceRules"])).filter(|rules| !rules.is_empty()),
            exclusions: Rule::all(&matching["excludeResourceRules"]),
            equivalent: matching.text("matchPolicy") != "Exact",
            namespaces: selector("namespaceSelector"),
            objects: selector("objectSelector"),
        }
    }

    /// The resource as which the write is to be shown, if it matches.
    pub(super) fn select(
        &self,
        cluster: &ClusterView,
        review: &Review,
        object: Option<&Value>,
    ) -> Result<Option<Arc<ResourceInfo>>> {
        // Else a webhook that is down could keep the server from starting, and so from ever being removed.
        if *review.request.context.user == User::apiserver() {
            return Ok(None);
        }
        let find = |rules| self.find(rules, cluster, review, object);
        let Some(served) = self.rules.as_deref().map_or_else(|| Some(review.request.served.clone()), find) else {
            return Ok(None);
        };
        let is_selected = |object: &Value| self.objects.matches(&object.labels());
        let matches = find(&self.exclusions).is_none()
            && (self.objects.is_empty() || object.into_iter().chain(review.old).any(is_selected))
            && self.selects_namespace(cluster, review, object)?;
        Ok(matches.then_some(served))
    }

    fn find(
        &self,
        rules: &[Rule],
        cluster: &ClusterView,
        review: &Review,
        object: Option<&Value>,
    ) -> Option<Arc<ResourceInfo>> {
        let request = review.request;
        let route = Route {
            operation: review.operation.name(),
            resource: request.resource(),
            subresource: request.subresource_name(),
            name: review.name(object),
            namespaced: request.kind().namespaced,
        };
        if rules.iter().any(|rule| rule.covers(route)) {
            return Some(request.served.clone());
        }
        if !self.equivalent || rules.is_empty() {
            return None;
        }
        let kinds = cluster.catalog.snapshot();
        let has_route =
            |other: &ResourceInfo| route.subresource.is_empty() || other.kind.subresource(route.subresource).is_some();
        let others = || kinds.all().filter(|other| other.collection == request.served.collection && has_route(other));
        let covered =
            |rule: &Rule| others().find(|other| rule.covers(Route { resource: &other.kind.resource, ..route }));
        rules.iter().find_map(covered).cloned()
    }

    /// A Namespace is judged by its own labels. Other objects outside namespaces always match.
    fn selects_namespace(&self, cluster: &ClusterView, review: &Review, object: Option<&Value>) -> Result<bool> {
        if self.namespaces.is_empty() {
            return Ok(true);
        }
        if *review.request.resource() == NAMESPACES {
            let namespace = object.filter(|_| review.is_of(&NAMESPACES)).or(review.old);
            return Ok(namespace.is_some_and(|namespace| self.namespaces.matches(&namespace.labels())));
        }
        let name = review.namespace();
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
    fn a_rule_covers_what_each_of_its_lists_names() {
        for (field, value, subresource, covered) in [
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
            let route = Route { operation: "CREATE", resource: &PODS, subresource, name: "p", namespaced: true };
            assert_eq!(Rule::deserialize(&rule).unwrap().covers(route), covered, "{rule} for {subresource:?}");
        }
    }
}
