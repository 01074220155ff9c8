//! The RBAC policy: all roles and bindings, indexed by user and by group.

mod parse_cache;

use std::fmt;
use std::sync::Arc;

use coracle_api::ObjectKey;
use coracle_store::Record;
use foldhash::HashMap;
use serde::Deserialize;

pub(super) use self::parse_cache::ParseCache;
use super::rule::PolicyRule;
use crate::attributes::User;
use crate::authz::AuthorizerAttributes;
use crate::storage::Reader;

pub(crate) const RBAC: &str = "rbac.authorization.k8s.io";
pub(crate) const COLLECTIONS: [&str; 4] = [
    "clusterroles.rbac.authorization.k8s.io",
    "roles.rbac.authorization.k8s.io",
    "clusterrolebindings.rbac.authorization.k8s.io",
    "rolebindings.rbac.authorization.k8s.io",
];

/// The fields of a Role, ClusterRole, RoleBinding or ClusterRoleBinding that authorization uses.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct RbacObject {
    pub(crate) rules: Option<Vec<PolicyRule>>,
    pub(crate) role_ref: Reference,
    subjects: Vec<Reference>,
}

/// A binding's `roleRef`, or one of its subjects.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct Reference {
    pub(crate) kind: String,
    pub(crate) name: String,
    namespace: String,
}

impl Reference {
    /// Returns the key of the role that this `roleRef` names in a binding in `namespace`.
    pub(crate) fn role_key(&self, namespace: &str) -> ObjectKey {
        ObjectKey::new(if self.kind == "ClusterRole" { "" } else { namespace }, &self.name)
    }

    /// Returns the subject's namespace. For a service account, it defaults to the namespace of the binding.
    fn namespace_or_default<'a>(&'a self, binding: &'a ObjectKey) -> &'a str {
        if self.kind == "ServiceAccount" && self.namespace.is_empty() { &binding.namespace } else { &self.namespace }
    }
}

impl RbacObject {
    fn rules(&self) -> &[PolicyRule] {
        self.rules.as_deref().unwrap_or_default()
    }
}

/// The grant of an existing role to one subject of a binding.
pub(crate) struct Grant {
    /// The binding's record, which has its namespace and name.
    record: Arc<Record>,
    binding: Arc<RbacObject>,
    subject: usize,
    role: Arc<RbacObject>,
}

impl fmt::Display for Grant {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let qualified_name = |name: &str, namespace: &str| {
            if namespace.is_empty() { name.to_owned() } else { format!("{name}/{namespace}") }
        };
        let key = &self.record.key;
        let role = &self.binding.role_ref;
        let subject = &self.binding.subjects[self.subject];
        let scope = if key.namespace.is_empty() { "Cluster" } else { "" };
        write!(f, "{scope}RoleBinding {:?} ", qualified_name(&key.name, &key.namespace))?;
        write!(
            f,
            "of {} {:?} to {} {:?}",
            role.kind,
            role.name,
            subject.kind,
            qualified_name(&subject.name, subject.namespace_or_default(key))
        )
    }
}

/// A snapshot of all roles and bindings.
#[derive(Default)]
pub(crate) struct Policy {
    roles: HashMap<ObjectKey, Arc<RbacObject>>,
    grants_by_user: HashMap<String, Vec<Grant>>,
    grants_by_group: HashMap<String, Vec<Grant>>,
}

impl Policy {
    pub(crate) fn read(reader: &Reader, parsed: &mut ParseCache) -> Self {
        let mut policy = Self::default();
        let records: Vec<_> = COLLECTIONS.iter().flat_map(|collection| reader.all(collection, None)).collect();
        // `COLLECTIONS` lists roles before bindings, so a binding's role has already been inserted.
        for (record, stored) in records.iter().zip(parsed.parse_all(&records)) {
            if stored.role_ref.name.is_empty() {
                policy.roles.insert(record.key.clone(), stored);
            } else if let Some(role) = policy.roles.get(&stored.role_ref.role_key(&record.key.namespace)) {
                for (index, subject) in stored.subjects.iter().enumerate() {
                    let grants = match subject.kind.as_str() {
                        "Group" => policy.grants_by_group.entry(subject.name.clone()),
                        "ServiceAccount" => policy.grants_by_user.entry(
                            User::service_account(subject.namespace_or_default(&record.key), &subject.name).name,
                        ),
                        _ => policy.grants_by_user.entry(subject.name.clone()),
                    };
                    let record = record.clone();
                    let binding = stored.clone();
                    let role = role.clone();
                    grants.or_default().push(Grant { record, binding, subject: index, role });
                }
            }
        }
        policy
    }

    pub(crate) fn role(&self, key: &ObjectKey) -> Option<&[PolicyRule]> {
        self.roles.get(key).map(|role| role.rules())
    }

    fn grants<'a>(&'a self, user: &'a User, namespace: &'a str) -> impl Iterator<Item = &'a Grant> {
        let group_grants = user.groups.iter().filter_map(|group| self.grants_by_group.get(group));
        let all = self.grants_by_user.get(&user.name).into_iter().chain(group_grants).flatten();
        all.filter(move |grant| grant.record.key.namespace.is_empty() || grant.record.key.namespace == namespace)
    }

    /// Returns the rules that apply to the user in a namespace, or cluster-wide if `namespace` is empty.
    pub(crate) fn rules_for<'a>(&'a self, user: &'a User, namespace: &'a str) -> impl Iterator<Item = &'a PolicyRule> {
        self.grants(user, namespace).flat_map(|grant| grant.role.rules())
    }

    /// Returns the first grant that allows the user to do this.
    pub(crate) fn find_grant<'a>(&'a self, user: &'a User, attributes: &AuthorizerAttributes<'a>) -> Option<&'a Grant> {
        self.grants(user, attributes.namespace)
            .find(|grant| grant.role.rules().iter().any(|rule| rule.allows(attributes)))
    }
}
