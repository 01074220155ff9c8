//! Finds the webhooks and policies whose rules name a request's resource, so that the others cost a write nothing.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use coracle_api::ObjectKey;
use coracle_json::Value;
use foldhash::HashMap;

use super::match_resources::{MatchResources, Subject};
use crate::storage::Index;

/// A stored object in its compiled form, such as a policy, or a configuration with its webhooks.
pub(super) trait Compiled {
    fn compile(object: &Value) -> Self;

    /// Returns the rules and selectors. The object applies to a request only if one of these matches.
    fn match_resources(&self) -> impl Iterator<Item = &MatchResources>;
}

/// The compiled objects of one collection. A change compiles only the object that has changed.
pub(super) struct RuleIndex<T> {
    by_name: HashMap<String, Arc<T>>,
    /// The names of the objects, by the resource and then the API group of their rules. Either can be `*`.
    by_resource: HashMap<String, BTreeMap<String, BTreeSet<String>>>,
}

impl<T> Default for RuleIndex<T> {
    fn default() -> Self {
        Self { by_name: HashMap::default(), by_resource: HashMap::default() }
    }
}

impl<T: Compiled> Index for RuleIndex<T> {
    fn set(&mut self, ObjectKey { name, .. }: &ObjectKey, object: Option<Value>) {
        if let Some(old) = self.by_name.remove(name) {
            for (resource, group) in old.match_resources().flat_map(MatchResources::resources) {
                let Some(groups) = self.by_resource.get_mut(resource) else { continue };
                if groups.get_mut(group).is_some_and(|names| names.remove(name) && names.is_empty()) {
                    groups.remove(group);
                }
                if groups.is_empty() {
                    self.by_resource.remove(resource);
                }
            }
        }
        let Some(new) = object.as_ref().map(T::compile) else { return };
        for (resource, group) in new.match_resources().flat_map(MatchResources::resources) {
            let groups = self.by_resource.entry(resource.to_owned()).or_default();
            groups.entry(group.to_owned()).or_default().insert(name.clone());
        }
        self.by_name.insert(name.clone(), Arc::new(new));
    }
}

impl<T> RuleIndex<T> {
    /// Returns a superset of the objects that apply to the request, in the order of their names.
    pub(super) fn candidates(&self, subject: &Subject) -> Vec<Arc<T>> {
        if self.by_name.is_empty() { Vec::new() } else { self.naming(subject.resources()) }
    }

    fn naming<'a>(&self, resources: impl Iterator<Item = (&'a str, &'a str)>) -> Vec<Arc<T>> {
        let patterns = resources.flat_map(|(resource, group)| [(resource, group), (resource, "*"), ("*", group)]);
        let sets =
            patterns.chain([("*", "*")]).filter_map(|(resource, group)| self.by_resource.get(resource)?.get(group));
        let mut names: Vec<&String> = sets.flatten().collect();
        names.sort();
        names.dedup();
        names.into_iter().filter_map(|name| self.by_name.get(name).cloned()).collect()
    }
}

#[cfg(test)]
mod tests {
    use coracle_json::json;
    use coracle_kinds::ValueExt;

    use super::*;

    struct Policy(String, MatchResources);

    impl Compiled for Policy {
        fn compile(object: &Value) -> Self {
            Self(object.text("name").to_owned(), MatchResources::parse(object))
        }

        fn match_resources(&self) -> impl Iterator<Item = &MatchResources> {
            std::iter::once(&self.1)
        }
    }

    #[test]
    fn only_the_objects_whose_rules_name_the_resource_are_candidates() {
        let mut index = RuleIndex::<Policy>::default();
        let rules = [
            ("a", "apps", "deployments/scale"),
            ("b", "*", "pods"),
            ("c", "", "*"),
            ("d", "*", "*/*"),
            ("e", "", "pods"),
            ("e", "apps", "*"),
        ];
        for (name, group, resource) in rules {
            let object = json!({"name": name, "resourceRules": [{"apiGroups": [group], "resources": [resource]}]});
            index.set(&ObjectKey::cluster(name), Some(object));
        }
        index.set(&ObjectKey::cluster("f"), Some(json!({"name": "f"})));
        for (resources, expected) in [
            (&[("pods", "")][..], "bcdf"),
            (&[("deployments", "apps")], "adef"),
            (&[("events", "events.k8s.io")], "df"),
            (&[("events", "events.k8s.io"), ("events", "")], "cdf"),
        ] {
            let found: String = index.naming(resources.iter().copied()).iter().map(|policy| &*policy.0).collect();
            assert_eq!(found, expected);
        }
        "abcdef".chars().for_each(|name| index.set(&ObjectKey::cluster(name.to_string()), None));
        assert!(index.by_resource.is_empty());
    }
}
