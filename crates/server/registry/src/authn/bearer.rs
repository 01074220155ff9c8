//! Bearer tokens of every sort, and a memory of those that were found good.

use std::collections::HashMap;
use std::hash::BuildHasher;
use std::sync::Arc;

use coracle_api::{ObjectKey, Result, Revision, Status, Time};
use coracle_json::{Value, json};
use coracle_store::Record;
use foldhash::fast::RandomState;
use parking_lot::RwLock;
use serde::Deserialize;

use super::service_account::{self, invalidated};
use super::{bootstrap_token, node_credential, token};
use crate::attributes::User;
use crate::authn::Authenticator;

/// Room for a token from each node of the largest cluster. Past it, all are forgotten and checked afresh.
const MAX_CACHED_TOKENS: usize = 8192;

/// Whom a token names, and everything that the verdict rests on.
pub(super) struct Proof {
    pub(super) user: Arc<User>,
    /// `None` stands for the API server's own.
    pub(super) audiences: Option<Vec<String>>,
    /// In Unix seconds.
    pub(super) expiry: Option<i64>,
    pub(super) grounds: Vec<Ground>,
}

/// A stored object, as it was when a token was checked against it.
pub(super) struct Ground {
    collection: &'static str,
    key: ObjectKey,
    revision: Revision,
    /// Set while the object is being deleted. It is in cluster time, as the deletion time is.
    pub(super) void_at: Option<Time>,
}

impl Ground {
    pub(super) fn new(collection: &'static str, record: &Record) -> Self {
        Self { collection, key: record.key.clone(), revision: record.revision, void_at: None }
    }
}

impl Proof {
    /// For this server alone, and for ever.
    pub(super) fn of(user: User) -> Self {
        let user = Arc::new(user.authenticated());
        Self { user, audiences: None, expiry: None, grounds: Vec::new() }
    }
}

/// Keyed by a seeded hash, so that a guess is never compared with a real token and its timing tells nothing.
#[derive(Default)]
pub(super) struct Remembered {
    hasher: RandomState,
    proofs: RwLock<HashMap<u64, (String, Proof), RandomState>>,
}

/// Whom a token that is meant for this server names.
pub(super) fn authenticate(authenticator: &Authenticator, token: &str) -> Option<Arc<User>> {
    let Remembered { hasher, proofs } = &authenticator.remembered;
    let hash = hasher.hash_one(token);
    if let Some((known, proof)) = proofs.read().get(&hash)
        && known == token
        && still_holds(authenticator, proof)
    {
        return Some(proof.user.clone());
    }
    let proof = prove(authenticator, token, authenticator.audiences()).ok()?;
    let (user, mut proofs) = (proof.user.clone(), proofs.write());
    if proofs.len() >= MAX_CACHED_TOKENS {
        proofs.clear();
    }
    proofs.insert(hash, (token.to_owned(), proof));
    Some(user)
}

/// Checks in full that a token holds for one of `audiences`. The error is for a TokenReview's status.
pub(super) fn prove(authenticator: &Authenticator, token: &str, audiences: &[String]) -> Result<Proof, String> {
    let proof = token::verify(&authenticator.token_key, token::OWN, token)
        .or_else(|| authenticator.token_file.user(token))
        .map(Proof::of)
        .or_else(|| node_credential::verify(authenticator, token))
        .or_else(|| bootstrap_token::verify(authenticator, token))
        .map(Ok)
        .or_else(|| service_account::verify(authenticator, token))
        .ok_or("it is unknown, or its signature or issuer is not accepted")??;
    let held = audiences_of(authenticator, &proof);
    if !held.iter().any(|audience| audiences.contains(audience)) {
        return Err(format!("token audiences {held:?} is invalid for the target audiences {audiences:?}"));
    }
    check_times(authenticator, &proof).map(|()| proof)
}

pub(super) fn audiences_of<'a>(authenticator: &'a Authenticator, proof: &'a Proof) -> &'a [String] {
    proof.audiences.as_deref().unwrap_or(authenticator.audiences())
}

fn check_times(authenticator: &Authenticator, proof: &Proof) -> Result<(), String> {
    if proof.expiry.is_some_and(|expiry| expiry <= authenticator.real_time.now().unix_seconds()) {
        return Err("token has expired".to_owned());
    }
    let void =
        proof.grounds.iter().find(|ground| ground.void_at.is_some_and(|at| at < authenticator.cluster_time.now()));
    void.map_or(Ok(()), |ground| Err(invalidated(ground.collection, &ground.key.name, "is being deleted")))
}

fn still_holds(authenticator: &Authenticator, proof: &Proof) -> bool {
    let is_unchanged = |ground: &Ground| {
        authenticator
            .reader
            .get(ground.collection, &ground.key)
            .is_some_and(|record| record.revision == ground.revision)
    };
    check_times(authenticator, proof).is_ok() && proof.grounds.iter().all(is_unchanged)
}

/// The status of the TokenReview that has this spec.
pub(crate) fn review_token(authenticator: &Authenticator, spec: &Value) -> Result<Value> {
    let token = spec["token"].as_str().ok_or_else(|| Status::bad_request("spec.token is required"))?;
    let asked = Vec::deserialize(&spec["audiences"]).ok().filter(|all: &Vec<String>| !all.is_empty());
    let asked = asked.as_deref().unwrap_or(authenticator.audiences());
    Ok(match prove(authenticator, token, asked) {
        Ok(proof) => {
            let shared: Vec<_> =
                asked.iter().filter(|asked| audiences_of(authenticator, &proof).contains(asked)).collect();
            json!({"authenticated": true, "user": proof.user, "audiences": shared})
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
    fn a_remembered_token_still_expires() {
        let authenticator = authenticator();
        let expiry = Some(authenticator.real_time.now().unix_seconds() + 600);
        let entry = ("token".to_owned(), Proof { expiry, ..Proof::of(User::admin("a")) });
        authenticator.remembered.proofs.write().insert(authenticator.remembered.hasher.hash_one("token"), entry);
        assert!(authenticator.token_user("token").is_some());
        authenticator.real_time.advance(Duration::from_secs(600));
        assert!(authenticator.token_user("token").is_none());
    }

    #[test]
    fn only_good_tokens_are_remembered_and_they_are_not_checked_twice() {
        let authenticator = authenticator();
        let token = authenticator.token_for(&User::admin("a"));
        assert!(Arc::ptr_eq(&authenticator.token_user(&token).unwrap(), &authenticator.token_user(&token).unwrap()));
        assert!(authenticator.token_user(&format!("{token}A")).is_none());
        assert_eq!(authenticator.remembered.proofs.read().len(), 1);
    }
}
