//! Who is calling, and whether they may.

mod bearer;
mod bootstrap_token;
mod certificate;
mod default_roles;
mod escalation;
mod identity;
mod impersonation;
mod join;
mod node;
mod policy;
mod reviews;
mod rule;
mod service_account;
mod system_secret;
mod token;

use std::sync::{Arc, LazyLock};

use coracle_api::{Clock, Details, Reason, ResourceId, Result, Status};
use coracle_store::Store;
use http::HeaderMap;
use http::header::AUTHORIZATION;
use parking_lot::Mutex;
use ring::hmac;

use self::bearer::Remembered;
pub(crate) use self::certificate::certificate_user;
pub(crate) use self::default_roles::default_objects;
pub use self::identity::Identity;
pub(crate) use self::identity::User;
pub(crate) use self::node::{NODE_NAME, is_lease_of, token_audiences};
use self::policy::{Parsed, Policy};
use self::rule::Action;
pub(crate) use self::service_account::ISSUER;
use crate::derived::Derived;
use crate::registry::{NAMESPACES, Target, Verb};

static ANONYMOUS: LazyLock<Arc<User>> = LazyLock::new(|| Arc::new(User::anonymous()));

pub(crate) struct Access {
    token_key: hmac::Key,
    store: Store,
    /// Credentials expire by this, so that advancing the cluster's clock cuts off no client.
    real_time: Clock,
    remembered: Remembered,
    policy: Derived<Policy>,
    parsed: Mutex<Parsed>,
}

impl Access {
    pub(crate) fn new(token_key: hmac::Key, store: Store) -> Self {
        Self {
            token_key,
            store,
            real_time: Clock::system(),
            remembered: Remembered::default(),
            policy: Derived::default(),
            parsed: Mutex::default(),
        }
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
            (None, Some((_, token))) => self.bearer(token).ok_or_else(unauthorized)?,
            (None, None) => ANONYMOUS.clone(),
        };
        Ok(self.impersonated(&user, headers)?.map_or(user, Arc::new))
    }

    fn policy(&self) -> Arc<Policy> {
        self.policy.get(&self.store, &policy::COLLECTIONS, || Policy::read(&self.store, &mut self.parsed.lock()))
    }

    fn needs_no_role(&self, user: &User, action: &Action) -> bool {
        user.is_privileged() || user.as_node().is_some_and(|node| self.node_may(node, action))
    }

    fn allows(&self, user: &User, action: &Action) -> bool {
        self.needs_no_role(user, action) || self.policy().grant_of(user, action).is_some()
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
        let Target { resource, key, subresource, node } = target;
        // A role in a namespace can grant access to that namespace itself.
        let namespace = if *resource == NAMESPACES { &key.name } else { &key.namespace };
        let action = Action::on(verb.name(), &resource.group, &resource.plural);
        self.require(user, &Action { subresource, namespace, name: &key.name, node, ..action })
    }

    /// For what is not a resource: discovery, health and the like. `verb` is the HTTP method in lower case.
    pub(crate) fn authorize_path(&self, user: &User, verb: &str, path: &str) -> Result<()> {
        self.require(user, &Action { verb, path, ..Action::default() })
    }
}

pub(crate) fn unauthorized() -> Status {
    Status::new(Reason::Unauthorized, "Unauthorized")
}
