//! Every role and binding, arranged for answering "may this user do that?".

use std::collections::HashMap;
use std::fmt;

use coracle_api::ObjectKey;
use coracle_store::Store;
use serde::Deserialize;

use super::User;
use super::rule::{Action, Rule};

pub(super) const RBAC: &str = "rbac.authorization.k8s.io";
pub(super) const COLLECTIONS: [&str; 4] = [
    "clusterroles.rbac.authorization.k8s.io",
    "roles.rbac.authorization.k8s.io",
    "clusterrolebindings.rbac.authorization.k8s.io",
    "rolebindings.rbac.authorization.k8s.io",
];

/// A role or a binding, of either scope.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Stored {
    pub(super) rules: Option<Vec<Rule>>,
    pub(super) role_ref: Named,
    subjects: Vec<Named>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub(super) struct Named {
    pub(super) kind: String,
    pub(super) name: String,
    namespace: String,
}

impl Named {
    /// The role that a binding in `namespace` means by this reference.
    pub(super) fn role_key(&self, namespace: &str) -> ObjectKey {
        ObjectKey::new(if self.kind == "ClusterRole" { "" } else { namespace }, &self.name)
    }
}

/// One subject's share of one binding.
pub(super) struct Grant {
    binding: ObjectKey,
    role: ObjectKey,
    subject: Named,
}

impl fmt::Display for Grant {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let scope = |key: &ObjectKey| if key.namespace.is_empty() { "Cluster" } else { "" };
        let place = |name: &str, namespace: &str| {
            if namespace.is_empty() { name.to_owned() } else { format!("{name}/{namespace}") }
        };
        let Self { binding, role, subject } = self;
        write!(f, "{}RoleBinding {:?} ", scope(binding), place(&binding.name, &binding.namespace))?;
        write!(
            f,
            "of {}Role {:?} to {} {:?}",
            scope(role),
            role.name,
            subject.kind,
            place(&subject.name, &subject.namespace)
        )
    }
}

#[derive(Default)]
pub(super) struct Policy {
    roles: HashMap<ObjectKey, Vec<Rule>>,
    of_user: HashMap<String, Vec<Grant>>,
    of_group: HashMap<String, Vec<Grant>>,
}

impl Policy {
    pub(super) fn read(store: &Store) -> Self {
        let mut policy = Self::default();
        for record in COLLECTIONS.iter().flat_map(|collection| store.all(collection, None)) {
            let Stored { rules, role_ref, subjects } = serde_json::from_slice(&record.body).unwrap_or_default();
            if role_ref.name.is_empty() {
                policy.roles.insert(record.key.clone(), rules.unwrap_or_default());
            }
            for mut subject in subjects {
                let grants = match subject.kind.as_str() {
                    "Group" => policy.of_group.entry(subject.name.clone()),
                    "ServiceAccount" => {
                        if subject.namespace.is_empty() {
                            subject.namespace.clone_from(&record.key.namespace);
                        }
                        policy.of_user.entry(User::service_account(&subject.namespace, &subject.name).name)
                    }
                    _ => policy.of_user.entry(subject.name.clone()),
                };
                grants.or_default().push(Grant {
                    binding: record.key.clone(),
                    role: role_ref.role_key(&record.key.namespace),
                    subject,
                });
            }
        }
        policy
    }

    pub(super) fn role(&self, key: &ObjectKey) -> Option<&[Rule]> {
        self.roles.get(key).map(Vec::as_slice)
    }

    fn grants<'a>(&'a self, user: &'a User, namespace: &'a str) -> impl Iterator<Item = &'a Grant> {
        let of_groups = user.groups.iter().filter_map(|group| self.of_group.get(group));
        let all = self.of_user.get(&user.name).into_iter().chain(of_groups).flatten();
        all.filter(move |grant| grant.binding.namespace.is_empty() || grant.binding.namespace == namespace)
    }

    /// What the user holds in a namespace, or across the cluster if that is empty.
    pub(super) fn rules_of<'a>(&'a self, user: &'a User, namespace: &'a str) -> impl Iterator<Item = &'a Rule> {
        self.grants(user, namespace).filter_map(|grant| self.role(&grant.role)).flatten()
    }

    pub(super) fn grant_of<'a>(&'a self, user: &'a User, action: &Action<'a>) -> Option<&'a Grant> {
        let allows =
            |grant: &&Grant| self.role(&grant.role).is_some_and(|rules| rules.iter().any(|rule| rule.allows(action)));
        self.grants(user, action.namespace).find(allows)
    }
}
