//! Authenticates bearer tokens of every type, and caches the valid ones.

use std::collections::HashMap;
use std::hash::BuildHasher;
use std::sync::Arc;

use coracle_api::{ObjectKey, Result, Revision, Status, Time};
use coracle_json::{Value, json};
use coracle_store::Record;
use foldhash::fast::RandomState;
use parking_lot::RwLock;
use serde::Deserialize;

use super::service_account::{self, invalidated_error};
use super::{bootstrap_token, node_credential, token};
use crate::attributes::User;
use crate::authn::Authenticator;

/// The cache has room for a token from each node of the largest supported cluster. It is cleared when it is full.
const MAX_CACHED_TOKENS: usize = 8192;

/// The user of a valid token, and the conditions under which the token stays valid.
pub(super) struct VerifiedToken {
    pub(super) user: Arc<User>,
    /// The token's audiences. `None` means those of the API server.
    pub(super) audiences: Option<Vec<String>>,
    /// When the token expires, in Unix seconds.
    pub(super) expiry: Option<i64>,
    pub(super) dependencies: Vec<ObjectDependency>,
}

/// A stored object that a token's validity depends on. If its revision changes, the token is verified again.
pub(super) struct ObjectDependency {
    collection: &'static str,
    key: ObjectKey,
    revision: Revision,
    /// When the token becomes invalid because the object is being deleted. It is in cluster time, like the deletion
    /// timestamp.
    pub(super) invalid_after: Option<Time>,
}

impl ObjectDependency {
    pub(super) fn new(collection: &'static str, record: &Record) -> Self {
        Self { collection, key: record.key.clone(), revision: record.revision, invalid_after: None }
    }
}

impl VerifiedToken {
    /// Returns a token that is meant for this API server only, never expires and depends on no object.
    pub(super) fn new(user: User) -> Self {
        let user = Arc::new(user.authenticated());
        Self { user, audiences: None, expiry: None, dependencies: Vec::new() }
    }
}

/// The cache of valid tokens. Its keys are seeded hashes, so that a guess is not compared with a real token and the
/// time that a lookup takes reveals nothing.
#[derive(Default)]
pub(super) struct TokenCache {
    hasher: RandomState,
    tokens: RwLock<HashMap<u64, (String, VerifiedToken), RandomState>>,
}

/// Returns the user of a token that is meant for this server, from the cache if possible.
pub(super) fn authenticate(authenticator: &Authenticator, token: &str) -> Option<Arc<User>> {
    let TokenCache { hasher, tokens } = &authenticator.token_cache;
    let hash = hasher.hash_one(token);
    if let Some((cached_token, verified)) = tokens.read().get(&hash)
        && cached_token == token
        && is_still_valid(authenticator, verified)
    {
        return Some(verified.user.clone());
    }
    let verified = verify(authenticator, token, authenticator.audiences()).ok()?;
    let user = verified.user.clone();
    let mut tokens = tokens.write();
    if tokens.len() >= MAX_CACHED_TOKENS {
        tokens.clear();
    }
    tokens.insert(hash, (token.to_owned(), verified));
    Some(user)
}

/// Verifies a token for one of `audiences`, without the cache. The error is the text for a TokenReview's status.
pub(super) fn verify(
    authenticator: &Authenticator,
    token: &str,
    audiences: &[String],
) -> Result<VerifiedToken, String> {
    let verified = token::verify(&authenticator.token_key, token::KUBECONFIG, token)
        .or_else(|| authenticator.token_file.user(token))
        .map(VerifiedToken::new)
        .or_else(|| node_credential::verify(authenticator, token))
        .or_else(|| bootstrap_token::verify(authenticator, token))
        .map(Ok)
        .or_else(|| service_account::verify(authenticator, token))
        .ok_or("it is unknown, or its signature or issuer is not accepted")??;
    let token_audiences = audiences_of(authenticator, &verified);
    if !token_audiences.iter().any(|audience| audiences.contains(audience)) {
        return Err(format!("token audiences {token_audiences:?} is invalid for the target audiences {audiences:?}"));
    }
    check_times(authenticator, &verified).map(|()| verified)
}

pub(super) fn audiences_of<'a>(authenticator: &'a Authenticator, verified: &'a VerifiedToken) -> &'a [String] {
    verified.audiences.as_deref().unwrap_or(authenticator.audiences())
}

fn check_times(authenticator: &Authenticator, verified: &VerifiedToken) -> Result<(), String> {
    if verified.expiry.is_some_and(|expiry| expiry <= authenticator.system_clock.now().unix_seconds()) {
        return Err("token has expired".to_owned());
    }
    let deleted = verified
        .dependencies
        .iter()
        .find(|dependency| dependency.invalid_after.is_some_and(|at| at < authenticator.cluster_clock.now()));
    deleted.map_or(Ok(()), |dependency| {
        Err(invalidated_error(dependency.collection, &dependency.key.name, "is being deleted"))
    })
}

/// Whether a cached token has not expired and none of the objects that it depends on has changed.
fn is_still_valid(authenticator: &Authenticator, verified: &VerifiedToken) -> bool {
    let is_unchanged = |dependency: &ObjectDependency| {
        authenticator
            .reader
            .get(dependency.collection, &dependency.key)
            .is_some_and(|record| record.revision == dependency.revision)
    };
    check_times(authenticator, verified).is_ok() && verified.dependencies.iter().all(is_unchanged)
}

/// Returns the status for a TokenReview with this spec.
pub(crate) fn review_token(authenticator: &Authenticator, spec: &Value) -> Result<Value> {
    let token = spec["token"].as_str().ok_or_else(|| Status::bad_request("spec.token is required"))?;
    let requested = Vec::deserialize(&spec["audiences"]).ok().filter(|all: &Vec<String>| !all.is_empty());
    let requested = requested.as_deref().unwrap_or(authenticator.audiences());
    Ok(match verify(authenticator, token, requested) {
        Ok(verified) => {
            let shared: Vec<_> = requested
                .iter()
                .filter(|requested| audiences_of(authenticator, &verified).contains(requested))
                .collect();
            json!({"authenticated": true, "user": verified.user, "audiences": shared})
        }
        Err(why) => json!({"user": {}, "error": format!("[invalid bearer token, {why}]")}),
    })
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use coracle_api::Clock;
    use coracle_store::Store;
    use ring::hmac;

    use super::*;
    use crate::authn::AuthenticationConfig;
    use crate::storage::Reader;

    fn authenticator() -> Authenticator {
        let key = hmac::Key::new(hmac::HMAC_SHA256, b"key");
        let config = AuthenticationConfig { api_audiences: vec!["test".to_owned()], ..Default::default() };
        Authenticator::new(config, key, Reader::new(Store::memory(Default::default())), Clock::system()).unwrap()
    }

    #[test]
    fn a_cached_token_still_expires() {
        let authenticator = authenticator();
        let expiry = Some(authenticator.system_clock.now().unix_seconds() + 600);
        let entry = ("token".to_owned(), VerifiedToken { expiry, ..VerifiedToken::new(User::admin("a")) });
        authenticator.token_cache.tokens.write().insert(authenticator.token_cache.hasher.hash_one("token"), entry);
        assert!(authenticator.token_user("token").is_some());
        authenticator.system_clock.advance(Duration::from_secs(600));
        assert!(authenticator.token_user("token").is_none());
    }

    #[test]
    fn only_valid_tokens_are_cached_and_they_are_verified_once() {
        let authenticator = authenticator();
        let token = authenticator.token_for(&User::admin("a"));
        assert!(Arc::ptr_eq(&authenticator.token_user(&token).unwrap(), &authenticator.token_user(&token).unwrap()));
        assert!(authenticator.token_user(&format!("{token}A")).is_none());
        assert_eq!(authenticator.token_cache.tokens.read().len(), 1);
    }
}
