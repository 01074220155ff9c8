//! The RBAC policy: all roles and bindings, indexed by user and by group.

mod parse;

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use coracle_api::ObjectKey;
use coracle_store::{Changes, Record};
use foldhash::HashMap;
use serde::Deserialize;

use self::parse::parse;
use super::rule::PolicyRule;
use crate::attributes::User;
use crate::authz::AuthorizerAttributes;
use crate::storage::{Cursor, Reader};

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

/// The grant of a role, which need not exist, to one subject of a binding.
pub(crate) struct Grant {
    /// The binding's record, which has its namespace and name.
    record: Arc<Record>,
    binding: Arc<RbacObject>,
    subject: usize,
    role: ObjectKey,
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

/// The grants to one subject, by the namespace and then the name of their binding.
type Grants = HashMap<String, BTreeMap<String, Grant>>;

/// All roles and bindings. A change to one of them costs the same however many there are.
pub(crate) struct Policy {
    /// In the order of [`COLLECTIONS`].
    cursors: [Cursor; 4],
    roles: HashMap<ObjectKey, Arc<RbacObject>>,
    grants_by_user: HashMap<String, Grants>,
    grants_by_group: HashMap<String, Grants>,
}

impl Policy {
    pub(super) fn new() -> Self {
        Self {
            cursors: COLLECTIONS.map(Cursor::new),
            roles: HashMap::default(),
            grants_by_user: HashMap::default(),
            grants_by_group: HashMap::default(),
        }
    }

    pub(super) fn is_current(&self, reader: &Reader) -> bool {
        self.cursors.iter().all(|cursor| cursor.is_current(reader))
    }

    /// Applies the changes that have been stored since the last call.
    pub(super) fn catch_up(&mut self, reader: &Reader) {
        let mut changes = self.read_changes(reader);
        if changes.iter().any(|each| each.is_reset) && !changes.iter().all(|each| each.is_reset) {
            self.cursors = COLLECTIONS.map(Cursor::new);
            changes = self.read_changes(reader);
        }
        let [cluster_roles, roles, cluster_bindings, bindings] = changes;
        if roles.is_reset {
            self.roles.clear();
            self.grants_by_user.clear();
            self.grants_by_group.clear();
        }
        for transition in cluster_roles.transitions.iter().chain(&roles.transitions) {
            match transition.after() {
                Some(role) => self.roles.insert(role.key.clone(), parse(role)),
                None => self.roles.remove(&transition.record.key),
            };
        }
        for transition in cluster_bindings.transitions.iter().chain(&bindings.transitions) {
            if let Some(before) = &transition.before {
                self.remove_binding(before);
            }
            if let Some(after) = transition.after() {
                self.add_binding(after);
            }
        }
    }

    fn read_changes(&mut self, reader: &Reader) -> [Changes; 4] {
        self.cursors.each_mut().map(|cursor| cursor.advance(reader))
    }

    /// Returns the index that has this subject of a binding, and the subject's name in it.
    fn index_of(&mut self, subject: &Reference, binding: &ObjectKey) -> (&mut HashMap<String, Grants>, String) {
        match subject.kind.as_str() {
            "Group" => (&mut self.grants_by_group, subject.name.clone()),
            "ServiceAccount" => {
                let account = User::service_account(subject.namespace_or_default(binding), &subject.name);
                (&mut self.grants_by_user, account.name)
            }
            _ => (&mut self.grants_by_user, subject.name.clone()),
        }
    }

    fn add_binding(&mut self, record: &Arc<Record>) {
        let binding = parse(record);
        let key = &record.key;
        for (position, subject) in binding.subjects.iter().enumerate() {
            let (index, name) = self.index_of(subject, key);
            let in_namespace = index.entry(name).or_default().entry(key.namespace.clone()).or_default();
            in_namespace.entry(key.name.clone()).or_insert_with(|| Grant {
                record: record.clone(),
                binding: binding.clone(),
                subject: position,
                role: binding.role_ref.role_key(&key.namespace),
            });
        }
    }

    fn remove_binding(&mut self, record: &Record) {
        let key = &record.key;
        for subject in &parse(record).subjects {
            let (index, name) = self.index_of(subject, key);
            let Some(grants) = index.get_mut(&name) else { continue };
            let Some(in_namespace) = grants.get_mut(&key.namespace) else { continue };
            in_namespace.remove(&key.name);
            if in_namespace.is_empty() {
                grants.remove(&key.namespace);
            }
            if grants.is_empty() {
                index.remove(&name);
            }
        }
    }

    pub(super) fn role(&self, key: &ObjectKey) -> Option<&[PolicyRule]> {
        self.roles.get(key).map(|role| role.rules())
    }

    /// Returns the user's grants that hold in a namespace, each with the rules of its role.
    fn grants<'a>(&'a self, user: &'a User, namespace: &'a str) -> impl Iterator<Item = (&'a Grant, &'a [PolicyRule])> {
        let of_groups = user.groups.iter().filter_map(|group| self.grants_by_group.get(group));
        let of_subjects = self.grants_by_user.get(&user.name).into_iter().chain(of_groups);
        let by_scope = of_subjects.flat_map(move |grants| {
            grants.get("").into_iter().chain(grants.get(namespace).filter(|_| !namespace.is_empty()))
        });
        by_scope.flat_map(BTreeMap::values).filter_map(|grant| Some((grant, self.role(&grant.role)?)))
    }

    /// Returns the rules that apply to the user in a namespace, or cluster-wide if `namespace` is empty.
    pub(super) fn rules_for<'a>(&'a self, user: &'a User, namespace: &'a str) -> impl Iterator<Item = &'a PolicyRule> {
        self.grants(user, namespace).flat_map(|(_, rules)| rules)
    }

    /// Returns the first grant that allows the user to do this.
    pub(super) fn find_grant<'a>(&'a self, user: &'a User, attributes: &AuthorizerAttributes<'a>) -> Option<&'a Grant> {
        let mut grants = self.grants(user, attributes.namespace);
        grants.find(|(_, rules)| rules.iter().any(|rule| rule.allows(attributes))).map(|(grant, _)| grant)
    }
}
