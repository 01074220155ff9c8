//! Authorization: whether a user may do something, by RBAC and by the node authorizer.

mod default_roles;
mod impersonation;
mod node;
pub(crate) mod policy;
mod rule;

use std::sync::Arc;

use coracle_api::{Details, Reason, ResourceId, Result, Status};
use coracle_cel::{AccessCheck, Decision};
use parking_lot::Mutex;

pub(crate) use self::default_roles::default_objects;
pub(crate) use self::node::{is_lease_of, token_audiences};
use self::policy::{Parsed, Policy};
pub(crate) use self::rule::{Action, Rule};
use crate::attributes::{Target, User, Verb};
use crate::resources::NAMESPACES;
use crate::storage::{Derived, Reader};

/// Decides what each user may do, from the roles and bindings that are stored at that moment.
pub struct Authorizer {
    reader: Reader,
    /// Whether `--authorization-mode` has `Node`, which lets each node reach its own objects without a role.
    authorizes_nodes: bool,
    policy: Derived<Policy>,
    parsed: Mutex<Parsed>,
}

impl Authorizer {
    pub(crate) fn new(reader: Reader, authorizes_nodes: bool) -> Self {
        Self { reader, authorizes_nodes, policy: Derived::default(), parsed: Mutex::default() }
    }

    /// Returns the user whom `caller` asks to be, once it is known that they may impersonate each part of that user.
    pub fn impersonate(&self, caller: &User, requested: User) -> Result<User> {
        impersonation::authorize(self, caller, requested)
    }

    pub(crate) fn policy(&self) -> Arc<Policy> {
        self.policy.get(&self.reader, &policy::COLLECTIONS, || Policy::read(&self.reader, &mut self.parsed.lock()))
    }

    fn needs_no_role(&self, user: &User, action: &Action) -> bool {
        user.is_privileged()
            || user.as_node().is_some_and(|node| self.authorizes_nodes && node::allows(&self.reader, node, action))
    }

    pub(crate) fn allows(&self, user: &User, action: &Action) -> bool {
        self.needs_no_role(user, action) || self.policy().grant_of(user, action).is_some()
    }

    pub(crate) fn require(&self, user: &User, action: &Action) -> Result<()> {
        if self.allows(user, action) {
            return Ok(());
        }
        let why = format!("User {:?} cannot {action}", user.name);
        Err(if action.path.is_empty() {
            Status::forbidden(&ResourceId::new(action.group, "", action.resource), action.name, why)
        } else {
            Status::new(Reason::Forbidden, format_args!("forbidden: {why}")).with_details(Details::default())
        })
    }

    /// Refuses a request for a resource with 403, unless the user may make it.
    pub fn authorize(&self, user: &User, verb: Verb, target: &Target) -> Result<()> {
        let Target { resource, key, subresource, node } = target;
        // A role in a namespace can grant access to that namespace itself.
        let namespace = if *resource == NAMESPACES { &key.name } else { &key.namespace };
        let action = Action::on(verb.name(), &resource.group, &resource.plural);
        self.require(user, &Action { subresource, namespace, name: &key.name, node, ..action })
    }

    /// For what is not a resource: discovery, health and the like. `verb` is the HTTP method in lower case.
    pub fn authorize_path(&self, user: &User, verb: &str, path: &str) -> Result<()> {
        self.require(user, &Action { verb, path, ..Action::default() })
    }

    /// A question that admission asks, about the caller or about a service account.
    pub(crate) fn decide(&self, caller: &User, check: &AccessCheck) -> Decision {
        let AccessCheck { service_account, verb, path, group, resource, subresource, namespace, name } = *check;
        let account = service_account.map(|(namespace, name)| User::service_account(namespace, name));
        let (path, node) = (path.unwrap_or_default(), "");
        let action = Action { verb, group, resource, subresource, namespace, name, path, node };
        self.decision(account.as_ref().unwrap_or(caller), &action)
    }

    pub(crate) fn decision(&self, user: &User, action: &Action) -> Decision {
        if self.needs_no_role(user, action) {
            return Decision { allowed: true, reason: String::new() };
        }
        let reason = self.policy().grant_of(user, action).map(|grant| format!("RBAC: allowed by {grant}"));
        Decision { allowed: reason.is_some(), reason: reason.unwrap_or_default() }
    }
}
