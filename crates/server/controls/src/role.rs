//! Derives an RBAC role that allows all of a client's requests, and those that it will make after a restart.

use std::collections::{BTreeMap, BTreeSet};

use coracle_json::{Text, Value, format_text, json};
use coracle_registry::attributes::{Target, Verb};
use coracle_registry::request::ExtraPermission;

use crate::client::truncate_name;

const RBAC: &str = "rbac.authorization.k8s.io";
/// A role that grants more single permissions than this is taken to need `bind` or `escalate`.
const MAX_GRANTED: usize = 10_000;

/// A group, and a `resource` or `resource/subresource`.
type Resource = (Text, Text);

/// The permissions that one client's requests have needed.
#[derive(Clone, Default)]
pub(crate) struct Permissions {
    verbs: BTreeMap<Resource, BTreeSet<&'static str>>,
    /// The permissions that depend on what was written, by resource, verb and name.
    extras: BTreeMap<(Resource, &'static str, Text), Alternative>,
    /// The namespaces used, with an empty name for cluster scope. Two are enough to know that a ClusterRole is needed.
    namespaces: BTreeSet<Text>,
}

/// The verbs on resources that together make an extra permission needless. `None` if nothing does.
type Alternative = Option<BTreeSet<(Resource, Text)>>;

impl Permissions {
    /// Adds the permission that a request needs, and returns whether it is new.
    pub(crate) fn add(&mut self, verb: Verb, target: &Target) -> bool {
        let Target { resource, key, subresource, .. } = target;
        // Every user may create the self-subject reviews, so a role need not allow them.
        if resource.plural.starts_with("selfsubject") && resource.group.ends_with(".k8s.io") {
            return false;
        }
        self.add_namespace(&key.namespace);
        let name = match subresource.as_str() {
            "" => truncate_name(&resource.plural),
            part => truncate_name(&format_text!("{}/{part}", resource.plural)),
        };
        let implied = implied_verbs(verb, &resource.group, &name);
        let verbs = self.verbs.entry((truncate_name(&resource.group), name)).or_default();
        verbs.extend(implied);
        verbs.insert(verb.name())
    }

    /// Notes that the client has created an object under a name of its own choice. After a restart it will find that
    /// object, read it, and bring it up to date by whichever verb it prefers.
    pub(crate) fn add_named_create(&mut self, target: &Target) {
        let Target { resource, subresource, .. } = target;
        if subresource.is_empty() && !is_event(&resource.group, &resource.plural) {
            let verbs = self.verbs.entry((truncate_name(&resource.group), truncate_name(&resource.plural)));
            verbs.or_default().extend(["get", "patch", "update"]);
        }
    }

    /// Adds a permission that depends on what was written, and returns whether it is new.
    pub(crate) fn add_extra(&mut self, permission: ExtraPermission) -> bool {
        let ExtraPermission { verb, group, resource, namespace, name, unless_held } = permission;
        self.add_namespace(namespace);
        let count = self.extras.len();
        let key = ((truncate_name(group), truncate_name(resource)), verb, truncate_name(name));
        self.merge_extra(key, unless_held.and_then(single_permissions));
        self.extras.len() > count
    }

    fn merge_extra(&mut self, key: (Resource, &'static str, Text), alternative: Alternative) {
        let known = self.extras.entry(key).or_insert_with(|| Some(BTreeSet::new()));
        let merged = known.take().zip(alternative).map(|(mut all, more)| {
            all.extend(more);
            all
        });
        *known = merged.filter(|all| all.len() <= MAX_GRANTED);
    }

    fn add_namespace(&mut self, namespace: &str) {
        if self.namespaces.len() < 2 {
            self.namespaces.insert(truncate_name(namespace));
        }
    }

    /// Combines the permissions of two clients.
    pub(crate) fn union(mut self, other: Self) -> Self {
        self.namespaces.extend(other.namespaces);
        for (resource, verbs) in other.verbs {
            self.verbs.entry(resource).or_default().extend(verbs);
        }
        for (key, alternative) in other.extras {
            self.merge_extra(key, alternative);
        }
        self
    }

    fn allows(&self, resource: &Resource, verb: &str) -> bool {
        self.verbs.get(resource).is_some_and(|verbs| verbs.contains(verb))
    }

    fn rules(&self) -> Vec<Value> {
        let mut verbs = self.verbs.clone();
        let mut names: BTreeMap<_, Vec<&Text>> = BTreeMap::new();
        for ((resource, verb, name), alternative) in &self.extras {
            if alternative.as_ref().is_some_and(|all| all.iter().all(|(resource, verb)| self.allows(resource, verb))) {
                continue;
            }
            // A client that makes its own roles names them after objects that the next run may not have.
            let makes_roles = resource.0 == RBAC && self.allows(resource, "create");
            if name.is_empty() || makes_roles {
                verbs.entry(resource.clone()).or_default().insert(*verb);
            } else {
                names.entry((resource, *verb)).or_default().push(name);
            }
        }
        // Resources of one group that need the same verbs share a rule.
        let mut resources_by_rule: BTreeMap<_, Vec<&Text>> = BTreeMap::new();
        for ((group, resource), verbs) in &verbs {
            resources_by_rule.entry((group, verbs)).or_default().push(resource);
        }
        let mut rules = Vec::new();
        for ((group, verbs), resources) in resources_by_rule {
            rules.push(json!({"apiGroups": [group], "resources": Value::of(&resources), "verbs": Value::of(&verbs)}));
        }
        for (((group, resource), verb), names) in names {
            let names = Value::of(&names);
            rules.push(json!({"apiGroups": [group], "resourceNames": names, "resources": [resource], "verbs": [verb]}));
        }
        rules
    }

    /// Returns a Role if every request was in one namespace, and otherwise a ClusterRole. It is named after `client`.
    pub(crate) fn to_role(&self, client: &str) -> Value {
        let rules = self.rules();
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

fn is_event(group: &str, resource: &str) -> bool {
    resource == "events" && matches!(group, "" | "events.k8s.io")
}

/// Returns the verbs that a client library goes on to use by itself, although a short run may not show them.
fn implied_verbs(verb: Verb, group: &str, resource: &str) -> &'static [&'static str] {
    match verb {
        // An informer that starts with a streaming list falls back to a plain one.
        Verb::Watch => &["list"],
        // A recorder counts a repeated event by patching the first.
        Verb::Create if is_event(group, resource) => &["patch"],
        // Leader election reads the Lease, and creates or renews it, depending on who came first.
        Verb::Create | Verb::Update if group == "coordination.k8s.io" && resource == "leases" => {
            &["create", "get", "update"]
        }
        _ => &[],
    }
}

/// Breaks RBAC rules down into verbs on resources. Returns `None` if a derived role could never hold them all.
fn single_permissions(rules: &[Value]) -> Alternative {
    let mut permissions = BTreeSet::new();
    for rule in rules {
        let texts = |field: &str| {
            Vec::from_iter(rule[field].as_array().into_iter().flatten().filter_map(Value::as_str).map(truncate_name))
        };
        let [groups, resources, verbs, paths] = ["apiGroups", "resources", "verbs", "nonResourceURLs"].map(texts);
        let count = groups.len().saturating_mul(resources.len()).saturating_mul(verbs.len());
        if !paths.is_empty() || count.saturating_add(permissions.len()) > MAX_GRANTED {
            return None;
        }
        for group in &groups {
            for resource in &resources {
                permissions.extend(verbs.iter().map(|verb| ((group.clone(), resource.clone()), verb.clone())));
            }
        }
    }
    Some(permissions)
}
