//! Who is calling, and whether they may.

mod identity;
mod token;

use std::sync::Arc;

use coracle_api::{Reason, Result, Status};
use http::HeaderMap;
use http::header::AUTHORIZATION;
pub use identity::Identity;
pub(crate) use identity::User;
use ring::hmac;

use crate::registry::{Target, Verb};

const PUBLIC_PATHS: [&str; 5] = ["/healthz", "/livez", "/readyz", "/version", "/version/"];

pub(crate) struct Access {
    token_key: hmac::Key,
}

impl Access {
    pub(crate) fn new(token_key: hmac::Key) -> Self {
        Self { token_key }
    }

    pub(crate) fn token_for(&self, user: &User) -> String {
        token::sign(&self.token_key, user)
    }

    /// A caller who shows nothing is anonymous. One who shows something wrong is refused.
    pub(crate) fn authenticate(&self, headers: &HeaderMap) -> Result<Arc<User>> {
        let header = headers.get(AUTHORIZATION).and_then(|value| value.to_str().ok()?.trim().split_once(' '));
        match header.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer")) {
            None => Ok(Arc::new(User::anonymous())),
            Some((_, token)) => token::verify(&self.token_key, token).map(Arc::new).ok_or_else(unauthorized),
        }
    }

    pub(crate) fn authorize(&self, user: &User, verb: Verb, target: &Target) -> Result<()> {
        if user.is_privileged() {
            return Ok(());
        }
        let Target { resource, key, .. } = target;
        let why = format!("User {:?} cannot {} resource {:?}", user.name, verb.name(), resource.plural);
        Err(Status::forbidden(resource, &key.name, why))
    }

    /// For what is not a resource: discovery, health and the like. `verb` is the HTTP method in lower case.
    pub(crate) fn authorize_path(&self, user: &User, verb: &str, path: &str) -> Result<()> {
        if user.is_privileged() || (verb == "get" && PUBLIC_PATHS.contains(&path)) {
            return Ok(());
        }
        let message = format!("forbidden: User {:?} cannot {verb} path {path:?}", user.name);
        Err(Status::new(Reason::Forbidden, message).with_details(Default::default()))
    }
}

pub(crate) fn unauthorized() -> Status {
    Status::new(Reason::Unauthorized, "Unauthorized")
}
