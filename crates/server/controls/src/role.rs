//! From what a client asked for to the smallest role that allows it.

use std::collections::{BTreeMap, BTreeSet};

use coracle_json::{Text, Value, format_text, json};
use coracle_registry::attributes::{Target, Verb};

use crate::client::clipped;

#[derive(Clone, Default)]
pub(crate) struct Needs {
    /// By group and `resource/subresource`.
    verbs: BTreeMap<(Text, Text), BTreeSet<&'static str>>,
    /// Empty stands for the cluster. Two are enough to know that a Role will not do.
    namespaces: BTreeSet<Text>,
}

impl Needs {
    /// Whether the permission is new.
    pub(crate) fn add(&mut self, verb: Verb, target: &Target) -> bool {
        let Target { resource, key, subresource, .. } = target;
        // Everyone may ask about themselves.
        if resource.plural.starts_with("selfsubject") && resource.group.ends_with(".k8s.io") {
            return false;
        }
        if self.namespaces.len() < 2 {
            self.namespaces.insert(clipped(&key.namespace));
        }
        let name = match subresource.as_str() {
            "" => clipped(&resource.plural),
            part => clipped(&format_text!("{}/{part}", resource.plural)),
        };
        self.verbs.entry((clipped(&resource.group), name)).or_default().insert(verb.name())
    }

    pub(crate) fn join(mut self, other: Self) -> Self {
        self.namespaces.extend(other.namespaces);
        for (resource, verbs) in other.verbs {
            self.verbs.entry(resource).or_default().extend(verbs);
        }
        self
    }

    pub(crate) fn role(&self, client: &str) -> Value {
        let mut alike: BTreeMap<_, Vec<&Text>> = BTreeMap::new();
        for ((group, resource), verbs) in &self.verbs {
            alike.entry((group, verbs)).or_default().push(resource);
        }
        let rule = |((group, verbs), resources)| json!({"apiGroups": [group], "resources": Value::of(&resources), "verbs": Value::of(&verbs)});
        let rules: Vec<Value> = alike.into_iter().map(rule).collect();
        let name = client.rsplit(':').find(|part| !part.is_empty()).unwrap_or(client).replace(['/', '%'], "-");
        // A role that took a default one's name would replace it.
        let name = format!("{name}-minimal");
        let (kind, metadata) = match Vec::from_iter(&self.namespaces)[..] {
            [namespace] if !namespace.is_empty() => ("Role", json!({"name": name, "namespace": namespace})),
            _ => ("ClusterRole", json!({"name": name})),
        };
        json!({"apiVersion": "rbac.authorization.k8s.io/v1", "kind": kind, "metadata": metadata, "rules": rules})
    }
}
