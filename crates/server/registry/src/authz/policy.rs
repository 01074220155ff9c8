//! Every role and binding, arranged for answering "may this user do that?".

mod parsed;

use std::fmt;
use std::sync::Arc;

use coracle_api::ObjectKey;
use coracle_store::Record;
use foldhash::HashMap;
use serde::Deserialize;

pub(super) use self::parsed::Parsed;
use super::rule::Rule;
use crate::attributes::User;
use crate::authz::Action;
use crate::storage::Reader;

pub(crate) const RBAC: &str = "rbac.authorization.k8s.io";
pub(crate) const COLLECTIONS: [&str; 4] = [
    "clusterroles.rbac.authorization.k8s.io",
    "roles.rbac.authorization.k8s.io",
    "clusterrolebindings.rbac.authorization.k8s.io",
    "rolebindings.rbac.authorization.k8s.io",
];

/// A role or a binding, of either scope.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Stored {
    pub(crate) rules: Option<Vec<Rule>>,
    pub(crate) role_ref: Named,
    subjects: Vec<Named>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct Named {
    pub(crate) kind: String,
    pub(crate) name: String,
    namespace: String,
}

impl Named {
    /// The role that a binding in `namespace` means by this reference.
    pub(crate) fn role_key(&self, namespace: &str) -> ObjectKey {
        ObjectKey::new(if self.kind == "ClusterRole" { "" } else { namespace }, &self.name)
    }

    /// A service account without a namespace is in that of its binding.
    fn home<'a>(&'a self, binding: &'a ObjectKey) -> &'a str {
        if self.kind == "ServiceAccount" && self.namespace.is_empty() { &binding.namespace } else { &self.namespace }
    }
}

impl Stored {
    fn rules(&self) -> &[Rule] {
        self.rules.as_deref().unwrap_or_default()
    }
}

/// One subject's share of one binding whose role exists.
pub(crate) struct Grant {
    /// Where the binding is.
    record: Arc<Record>,
    binding: Arc<Stored>,
    subject: usize,
    role: Arc<Stored>,
}

impl fmt::Display for Grant {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let place = |name: &str, namespace: &str| {
            if namespace.is_empty() { name.to_owned() } else { format!("{name}/{namespace}") }
        };
        let (key, role, subject) = (&self.record.key, &self.binding.role_ref, &self.binding.subjects[self.subject]);
        let scope = if key.namespace.is_empty() { "Cluster" } else { "" };
        write!(f, "{scope}RoleBinding {:?} ", place(&key.name, &key.namespace))?;
        write!(f, "of {} {:?} to {} {:?}", role.kind, role.name, subject.kind, place(&subject.name, subject.home(key)))
    }
}

#[derive(Default)]
pub(crate) struct Policy {
    roles: HashMap<ObjectKey, Arc<Stored>>,
    of_user: HashMap<String, Vec<Grant>>,
    of_group: HashMap<String, Vec<Grant>>,
}

impl Policy {
    pub(crate) fn read(reader: &Reader, parsed: &mut Parsed) -> Self {
        let mut policy = Self::default();
        let records: Vec<_> = COLLECTIONS.iter().flat_map(|collection| reader.all(collection, None)).collect();
        // Roles come first, so each binding finds its own.
        for (record, stored) in records.iter().zip(parsed.all(&records)) {
            if stored.role_ref.name.is_empty() {
                policy.roles.insert(record.key.clone(), stored);
            } else if let Some(role) = policy.roles.get(&stored.role_ref.role_key(&record.key.namespace)) {
                for (index, subject) in stored.subjects.iter().enumerate() {
                    let grants = match subject.kind.as_str() {
                        "Group" => policy.of_group.entry(subject.name.clone()),
                        "ServiceAccount" => {
                            policy.of_user.entry(User::service_account(subject.home(&record.key), &subject.name).name)
                        }
                        _ => policy.of_user.entry(subject.name.clone()),
                    };
                    let (record, binding, role) = (record.clone(), stored.clone(), role.clone());
                    grants.or_default().push(Grant { record, binding, subject: index, role });
                }
            }
        }
        policy
    }

    pub(crate) fn role(&self, key: &ObjectKey) -> Option<&[Rule]> {
        self.roles.get(key).map(|role| role.rules())
    }

    fn grants<'a>(&'a self, user: &'a User, namespace: &'a str) -> impl Iterator<Item = &'a Grant> {
        let of_groups = user.groups.iter().filter_map(|group| self.of_group.get(group));
        let all = self.of_user.get(&user.name).into_iter().chain(of_groups).flatten();
        all.filter(move |grant| grant.record.key.namespace.is_empty() || grant.record.key.namespace == namespace)
    }

    /// What the user holds in a namespace, or across the cluster if that is empty.
    pub(crate) fn rules_of<'a>(&'a self, user: &'a User, namespace: &'a str) -> impl Iterator<Item = &'a Rule> {
        self.grants(user, namespace).flat_map(|grant| grant.role.rules())
    }

    pub(crate) fn grant_of<'a>(&'a self, user: &'a User, action: &Action<'a>) -> Option<&'a Grant> {
        self.grants(user, action.namespace).find(|grant| grant.role.rules().iter().any(|rule| rule.allows(action)))
    }
}
