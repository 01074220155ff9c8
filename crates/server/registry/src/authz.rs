//! Authorization: whether a user may do something, by RBAC and by the node authorizer.

mod default_roles;
mod impersonation;
mod node;
pub(crate) mod policy;
mod rule;
mod signer;

use coracle_api::{Details, ObjectKey, Reason, ResourceId, Result, Status};
use coracle_cel::{AccessCheck, Decision};
use parking_lot::{RwLock, RwLockReadGuard, RwLockWriteGuard};

pub use self::default_roles::DEFAULT_RBAC_LABEL;
pub(crate) use self::default_roles::default_objects;
pub use self::impersonation::RequestInfo;
pub(crate) use self::node::{is_node_lease, token_audiences};
use self::policy::Policy;
pub(crate) use self::rule::{AuthorizerAttributes, PolicyRule};
pub(crate) use self::signer::may_act_for_signer;
use crate::attributes::{Target, User, Verb};
use crate::storage::Reader;

/// Decides what each user may do, from the roles and bindings that are stored at that moment.
pub struct Authorizer {
    reader: Reader,
    /// Whether `--authorization-mode` has `Node`, which lets each node reach its own objects without a role.
    authorizes_nodes: bool,
    policy: RwLock<Policy>,
}

impl Authorizer {
    pub(crate) fn new(reader: Reader, authorizes_nodes: bool) -> Self {
        Self { reader, authorizes_nodes, policy: RwLock::new(Policy::new()) }
    }

    /// Checks that `caller` may impersonate the name, groups, uid and extras of `requested`, and returns the
    /// impersonated user. With `request`, a constrained permission to impersonate for that request is enough.
    pub fn impersonate(&self, caller: &User, requested: User, request: Option<&RequestInfo>) -> Result<User> {
        impersonation::authorize(self, caller, requested, request)
    }

    /// Returns the RBAC policy as it is stored now. A second call while the guard is held can deadlock.
    fn policy(&self) -> RwLockReadGuard<'_, Policy> {
        let policy = self.policy.read();
        if policy.is_current(&self.reader) {
            return policy;
        }
        drop(policy);
        let mut policy = self.policy.write();
        policy.catch_up(&self.reader);
        RwLockWriteGuard::downgrade(policy)
    }

    /// Returns the rules of a Role, or of a ClusterRole if the key has no namespace.
    pub(crate) fn role(&self, key: &ObjectKey) -> Option<Vec<PolicyRule>> {
        self.policy().role(key).map(<[_]>::to_vec)
    }

    /// Returns the rules that apply to the user in a namespace, or cluster-wide if `namespace` is empty.
    pub(crate) fn rules_for(&self, user: &User, namespace: &str) -> Vec<PolicyRule> {
        self.policy().rules_for(user, namespace).cloned().collect()
    }

    fn allows_without_rbac(&self, user: &User, attributes: &AuthorizerAttributes) -> bool {
        user.is_privileged()
            || user.as_node().is_some_and(|node| self.authorizes_nodes && node::allows(&self.reader, node, attributes))
    }

    pub(crate) fn allows(&self, user: &User, attributes: &AuthorizerAttributes) -> bool {
        self.allows_without_rbac(user, attributes) || self.policy().find_grant(user, attributes).is_some()
    }

    /// Fails with 403 unless the user is allowed to do this.
    pub(crate) fn require(&self, user: &User, attributes: &AuthorizerAttributes) -> Result<()> {
        if self.allows(user, attributes) {
            return Ok(());
        }
        let why = format!("User {:?} cannot {attributes}", user.name);
        Err(if attributes.path.is_empty() {
            Status::forbidden(&ResourceId::new(attributes.group, "", attributes.resource), attributes.name, why)
        } else {
            Status::new(Reason::Forbidden, format_args!("forbidden: {why}")).with_details(Details::default())
        })
    }

    /// Refuses a request for a resource with 403, unless the user may make it.
    pub fn authorize(&self, user: &User, verb: Verb, target: &Target) -> Result<()> {
        self.require(user, &AuthorizerAttributes::of(verb, target))
    }

    /// Authorizes a non-resource request, such as discovery or a health check. `verb` is the HTTP method in lower case.
    pub fn authorize_path(&self, user: &User, verb: &str, path: &str) -> Result<()> {
        self.require(user, &AuthorizerAttributes { verb, path, ..AuthorizerAttributes::default() })
    }

    /// Answers an access check from admission, which is about either the caller or a service account.
    pub(crate) fn decide(&self, caller: &User, check: &AccessCheck) -> Decision {
        let AccessCheck { service_account, verb, path, group, resource, subresource, namespace, name } = *check;
        let account = service_account.map(|(namespace, name)| User::service_account(namespace, name));
        let path = path.unwrap_or_default();
        let node = "";
        let attributes = AuthorizerAttributes { verb, group, resource, subresource, namespace, name, path, node };
        self.decision(account.as_ref().unwrap_or(caller), &attributes)
    }

    /// Returns whether the user is allowed to do this, and names the binding if RBAC allows it.
    pub(crate) fn decision(&self, user: &User, attributes: &AuthorizerAttributes) -> Decision {
        if self.allows_without_rbac(user, attributes) {
            return Decision { allowed: true, reason: String::new() };
        }
        let reason = self.policy().find_grant(user, attributes).map(|grant| format!("RBAC: allowed by {grant}"));
        Decision { allowed: reason.is_some(), reason: reason.unwrap_or_default() }
    }
}
