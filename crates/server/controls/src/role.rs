//! Derives the smallest RBAC role that allows all of a client's requests.

use std::collections::{BTreeMap, BTreeSet};

use coracle_json::{Text, Value, format_text, json};
use coracle_registry::attributes::{Target, Verb};

use crate::client::truncate_name;

/// The permissions that one client's requests have needed.
#[derive(Clone, Default)]
pub(crate) struct Permissions {
    /// The verbs used, by group and `resource/subresource`.
    verbs: BTreeMap<(Text, Text), BTreeSet<&'static str>>,
    /// The namespaces used, with an empty name for cluster scope. Two are enough to know that a ClusterRole is needed.
    namespaces: BTreeSet<Text>,
}

impl Permissions {
    /// Adds the permission that a request needs, and returns whether it is new.
    pub(crate) fn add(&mut self, verb: Verb, target: &Target) -> bool {
        let Target { resource, key, subresource, .. } = target;
        // Every user may create the self-subject reviews, so a role need not allow them.
        if resource.plural.starts_with("selfsubject") && resource.group.ends_with(".k8s.io") {
            return false;
        }
        if self.namespaces.len() < 2 {
            self.namespaces.insert(truncate_name(&key.namespace));
        }
        let name = match subresource.as_str() {
            "" => truncate_name(&resource.plural),
            part => truncate_name(&format_text!("{}/{part}", resource.plural)),
        };
        self.verbs.entry((truncate_name(&resource.group), name)).or_default().insert(verb.name())
    }

    /// Combines the permissions of two clients.
    pub(crate) fn union(mut self, other: Self) -> Self {
        self.namespaces.extend(other.namespaces);
        for (resource, verbs) in other.verbs {
            self.verbs.entry(resource).or_default().extend(verbs);
        }
        self
    }

    /// Returns a Role if every request was in one namespace, and otherwise a ClusterRole. It is named after `client`.
    pub(crate) fn to_role(&self, client: &str) -> Value {
        // Resources of one group that need the same verbs share a rule.
        let mut resources_by_rule: BTreeMap<_, Vec<&Text>> = BTreeMap::new();
        for ((group, resource), verbs) in &self.verbs {
            resources_by_rule.entry((group, verbs)).or_default().push(resource);
        }
        let rule = |((group, verbs), resources)| {
            let resources = Value::of(&resources);
            json!({"apiGroups": [group], "resources": resources, "verbs": Value::of(&verbs)})
        };
        let rules: Vec<Value> = resources_by_rule.into_iter().map(rule).collect();
        let name = client.rsplit(':').find(|part| !part.is_empty()).unwrap_or(client).replace(['/', '%'], "-");
        // Without the suffix, the role for a client such as `admin` would replace the default role of that name.
        let name = format!("{name}-minimal");
        let (kind, metadata) = match Vec::from_iter(&self.namespaces)[..] {
            [namespace] if !namespace.is_empty() => ("Role", json!({"name": name, "namespace": namespace})),
            _ => ("ClusterRole", json!({"name": name})),
        };
        json!({"apiVersion": "rbac.authorization.k8s.io/v1", "kind": kind, "metadata": metadata, "rules": rules})
    }
}
