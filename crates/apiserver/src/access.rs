//! Who is calling, and whether they may.

mod certificate;
mod default_roles;
mod escalation;
mod identity;
mod impersonation;
mod policy;
mod reviews;
mod rule;
mod service_account;
mod token;

use std::sync::Arc;

use coracle_api::{Details, Reason, ResourceId, Result, Status};
use coracle_store::Store;
use http::HeaderMap;
use http::header::AUTHORIZATION;
use ring::hmac;

pub(crate) use self::certificate::certificate_user;
pub(crate) use self::default_roles::default_objects;
pub use self::identity::Identity;
pub(crate) use self::identity::User;
use self::policy::Policy;
use self::rule::Action;
use crate::derived::Derived;
use crate::registry::{NAMESPACES, Target, Verb};

pub(crate) struct Access {
    token_key: hmac::Key,
    store: Store,
    policy: Derived<Policy>,
}

impl Access {
    pub(crate) fn new(token_key: hmac::Key, store: Store) -> Self {
        Self { token_key, store, policy: Derived::default() }
    }

    pub(crate) fn token_for(&self, user: &User) -> String {
        token::sign(&self.token_key, token::OWN, user)
    }

    /// A caller who shows nothing is anonymous, and one who shows something wrong is refused. `peer` is whom the
    /// connection's client certificate names.
    pub(crate) fn authenticate(&self, peer: Option<&Arc<User>>, headers: &HeaderMap) -> Result<Arc<User>> {
        let header = headers.get(AUTHORIZATION).and_then(|value| value.to_str().ok()?.trim().split_once(' '));
        let user = match (peer, header.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"))) {
            (Some(peer), _) => peer.clone(),
            (None, Some((_, token))) => Arc::new(self.bearer(token, &[]).ok_or_else(unauthorized)?.0),
            (None, None) => Arc::new(User::anonymous()),
        };
        Ok(self.impersonated(&user, headers)?.map_or(user, Arc::new))
    }

    /// Whom a token names, and for which of `audiences` it holds. No audiences means this server's own.
    fn bearer(&self, token: &str, audiences: &[String]) -> Option<(User, Vec<String>)> {
        let own = [service_account::ISSUER.to_owned()];
        let (user, holds_for) = match token::verify(&self.token_key, token::OWN, token) {
            Some(user) => (user, own.to_vec()),
            None => self.service_account(token)?,
        };
        let wanted = if audiences.is_empty() { &own } else { audiences };
        let shared: Vec<String> = wanted.iter().filter(|audience| holds_for.contains(audience)).cloned().collect();
        (!shared.is_empty()).then(|| (user.authenticated(), shared))
    }

    fn policy(&self) -> Arc<Policy> {
        self.policy.get(&self.store, &policy::COLLECTIONS, || Policy::read(&self.store))
    }

    fn allows(&self, user: &User, action: &Action) -> bool {
        user.is_privileged() || self.policy().grant_of(user, action).is_some()
    }

    fn require(&self, user: &User, action: &Action) -> Result<()> {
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

    pub(crate) fn authorize(&self, user: &User, verb: Verb, target: &Target) -> Result<()> {
        let Target { resource, key, subresource } = target;
        // A role in a namespace can grant access to that namespace itself.
        let namespace = if *resource == NAMESPACES { &key.name } else { &key.namespace };
        let action = Action::on(verb.name(), &resource.group, &resource.plural);
        self.require(user, &Action { subresource, namespace, name: &key.name, ..action })
    }

    /// For what is not a resource: discovery, health and the like. `verb` is the HTTP method in lower case.
    pub(crate) fn authorize_path(&self, user: &User, verb: &str, path: &str) -> Result<()> {
        self.require(user, &Action { verb, path, ..Action::default() })
    }
}

pub(crate) fn unauthorized() -> Status {
    Status::new(Reason::Unauthorized, "Unauthorized")
}
