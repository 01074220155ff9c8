//! Who is calling, and whether they may.

mod bearer;
mod bootstrap_token;
mod certificate;
mod default_roles;
mod escalation;
mod flags;
mod identity;
mod impersonation;
mod join;
mod jwt;
mod node;
mod policy;
mod reviews;
mod rule;
mod service_account;
mod system_secret;
mod token;
mod token_file;
mod token_request;

use std::sync::{Arc, LazyLock};

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use coracle_api::{Clock, Details, Reason, ResourceId, Result, Status};
use coracle_store::Store;
use http::HeaderMap;
use http::header::{AUTHORIZATION, SEC_WEBSOCKET_PROTOCOL, UPGRADE};
use parking_lot::Mutex;
use ring::hmac;

use self::bearer::Remembered;
pub(crate) use self::certificate::ClientCertificate;
pub(crate) use self::default_roles::default_objects;
pub use self::flags::AuthenticationFlags;
pub use self::identity::Identity;
pub(crate) use self::identity::User;
pub(crate) use self::node::{NODE_NAME, is_lease_of, token_audiences};
use self::policy::{Parsed, Policy};
use self::rule::Action;
use self::token_file::TokenFile;
use crate::derived::Derived;
use crate::registry::{NAMESPACES, Target, Verb};

/// A browser cannot set headers on a WebSocket, so it offers its token as a subprotocol that begins with this.
pub(crate) const TOKEN_PROTOCOL: &str = "base64url.bearer.authorization.k8s.io.";

static ANONYMOUS: LazyLock<Arc<User>> = LazyLock::new(|| Arc::new(User::anonymous()));

pub(crate) struct Access {
    flags: AuthenticationFlags,
    token_key: hmac::Key,
    token_file: TokenFile,
    keys: jwt::Keys,
    store: Store,
    cluster_time: Clock,
    /// Credentials expire by this, so that advancing the cluster's clock cuts off no client.
    real_time: Clock,
    remembered: Remembered,
    policy: Derived<Policy>,
    parsed: Mutex<Parsed>,
}

impl Access {
    pub(crate) fn new(
        flags: &AuthenticationFlags,
        token_key: hmac::Key,
        store: Store,
        cluster_time: Clock,
    ) -> anyhow::Result<Self> {
        anyhow::ensure!(flags.authorization_mode.iter().any(|mode| mode == "RBAC"), "--authorization-mode needs RBAC");
        Ok(Self {
            flags: flags.clone(),
            token_file: flags.token_auth_file.as_deref().map(TokenFile::read).transpose()?.unwrap_or_default(),
            keys: jwt::Keys::new(flags, token_key.clone())?,
            token_key,
            store,
            cluster_time,
            real_time: Clock::system(),
            remembered: Remembered::default(),
            policy: Derived::default(),
            parsed: Mutex::default(),
        })
    }

    /// The names of this API server. A token needs one of them to be used here.
    pub(crate) fn audiences(&self) -> &[String] {
        let AuthenticationFlags { api_audiences, service_account_issuer, .. } = &self.flags;
        if api_audiences.is_empty() { service_account_issuer } else { api_audiences }
    }

    pub(crate) fn token_for(&self, user: &User) -> String {
        token::sign(&self.token_key, token::OWN, user)
    }

    /// The first credential that holds names the caller. One who shows none is anonymous, and one who shows only
    /// wrong ones is refused.
    pub(crate) fn authenticate(&self, peer: Option<&ClientCertificate>, headers: &HeaderMap) -> Result<Arc<User>> {
        let header = header_token(headers);
        let known = self.certificate_user(peer).cloned().or_else(|| self.bearer(header?));
        let user = match known {
            Some(user) => user,
            None => match protocol_token(headers)? {
                Some(token) => self.bearer(&token).ok_or_else(unauthorized)?,
                None if peer.is_none() && header.is_none() && self.flags.anonymous_auth => ANONYMOUS.clone(),
                None => return Err(unauthorized()),
            },
        };
        Ok(self.impersonated(&user, headers)?.map_or(user, Arc::new))
    }

    pub(crate) fn certificate_user<'a>(&self, peer: Option<&'a ClientCertificate>) -> Option<&'a Arc<User>> {
        let ClientCertificate::Verified { user, expiry } = peer? else { return None };
        (self.real_time.now().unix_seconds() <= *expiry).then_some(user)
    }

    fn policy(&self) -> Arc<Policy> {
        self.policy.get(&self.store, &policy::COLLECTIONS, || Policy::read(&self.store, &mut self.parsed.lock()))
    }

    fn needs_no_role(&self, user: &User, action: &Action) -> bool {
        let authorizes_nodes = || self.flags.authorization_mode.iter().any(|mode| mode == "Node");
        user.is_privileged() || user.as_node().is_some_and(|node| authorizes_nodes() && self.node_may(node, action))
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

fn header_token(headers: &HeaderMap) -> Option<&str> {
    let mut words = headers.get(AUTHORIZATION)?.to_str().ok()?.trim().split(' ');
    words.next().filter(|scheme| scheme.eq_ignore_ascii_case("bearer"))?;
    words.next().filter(|token| !token.is_empty())
}

pub(crate) fn websocket_protocols(headers: &HeaderMap) -> impl Iterator<Item = &str> {
    let lines = headers.get_all(SEC_WEBSOCKET_PROTOCOL).iter().flat_map(|value| value.to_str());
    lines.flat_map(|line| line.split(',')).map(str::trim).filter(|protocol| !protocol.is_empty())
}

/// The token among a WebSocket's subprotocols. There must be another for the server to choose.
fn protocol_token(headers: &HeaderMap) -> Result<Option<String>> {
    if !headers.get(UPGRADE).is_some_and(|value| value.as_bytes().eq_ignore_ascii_case(b"websocket")) {
        return Ok(None);
    }
    let offered: Vec<&str> = websocket_protocols(headers).collect();
    match offered.iter().filter_map(|protocol| protocol.strip_prefix(TOKEN_PROTOCOL)).collect::<Vec<_>>()[..] {
        [] => Ok(None),
        [encoded] if offered.len() > 1 => {
            let token = BASE64_URL_SAFE_NO_PAD.decode(encoded).ok().and_then(|bytes| String::from_utf8(bytes).ok());
            token.map(Some).ok_or_else(unauthorized)
        }
        _ => Err(unauthorized()),
    }
}

pub(crate) fn unauthorized() -> Status {
    Status::new(Reason::Unauthorized, "Unauthorized")
}
