//! Bearer tokens of every sort, and a memory of those that were found good.

use std::collections::HashMap;
use std::hash::BuildHasher;
use std::sync::Arc;

use coracle_api::{ObjectKey, Revision, Time};
use coracle_store::Record;
use foldhash::fast::RandomState;
use parking_lot::RwLock;

use super::service_account::invalidated;
use super::{Access, User, token};

/// Room for a token from each node of the largest cluster. Past it, all are forgotten and checked afresh.
const MOST_REMEMBERED: usize = 8192;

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

impl Access {
    /// Whom a token that is meant for this server names.
    pub(super) fn bearer(&self, token: &str) -> Option<Arc<User>> {
        let Remembered { hasher, proofs } = &self.remembered;
        let hash = hasher.hash_one(token);
        if let Some((known, proof)) = proofs.read().get(&hash)
            && known == token
            && self.still_holds(proof)
        {
            return Some(proof.user.clone());
        }
        let proof = self.prove(token, self.audiences()).ok()?;
        let (user, mut proofs) = (proof.user.clone(), proofs.write());
        if proofs.len() >= MOST_REMEMBERED {
            proofs.clear();
        }
        proofs.insert(hash, (token.to_owned(), proof));
        Some(user)
    }

    /// Checks in full that a token holds for one of `audiences`. The error is for a TokenReview's status.
    pub(super) fn prove(&self, token: &str, audiences: &[String]) -> Result<Proof, String> {
        let proof = token::verify(&self.token_key, token::OWN, token)
            .or_else(|| self.token_file.user(token))
            .map(Proof::of)
            .or_else(|| self.node_credential(token))
            .or_else(|| self.bootstrap_token(token))
            .map(Ok)
            .or_else(|| self.service_account(token))
            .ok_or("it is unknown, or its signature or issuer is not accepted")??;
        let held = self.audiences_of(&proof);
        if !held.iter().any(|audience| audiences.contains(audience)) {
            return Err(format!("token audiences {held:?} is invalid for the target audiences {audiences:?}"));
        }
        self.check_times(&proof).map(|()| proof)
    }

    pub(super) fn audiences_of<'a>(&'a self, proof: &'a Proof) -> &'a [String] {
        proof.audiences.as_deref().unwrap_or(self.audiences())
    }

    fn check_times(&self, proof: &Proof) -> Result<(), String> {
        if proof.expiry.is_some_and(|expiry| expiry <= self.real_time.now().unix_seconds()) {
            return Err("token has expired".to_owned());
        }
        let void = proof.grounds.iter().find(|ground| ground.void_at.is_some_and(|at| at < self.cluster_time.now()));
        void.map_or(Ok(()), |ground| Err(invalidated(ground.collection, &ground.key.name, "is being deleted")))
    }

    fn still_holds(&self, proof: &Proof) -> bool {
        let is_unchanged = |ground: &Ground| {
            self.store.get(ground.collection, &ground.key).is_some_and(|record| record.revision == ground.revision)
        };
        self.check_times(proof).is_ok() && proof.grounds.iter().all(is_unchanged)
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use coracle_api::Clock;
    use coracle_store::Store;
    use ring::hmac;

    use super::*;

    fn access() -> Access {
        let key = hmac::Key::new(hmac::HMAC_SHA256, b"key");
        Access::new(&coracle_flags::defaults(), key, Store::memory(Default::default()), Clock::system()).unwrap()
    }

    #[test]
    fn a_remembered_token_still_expires() {
        let access = access();
        let expiry = Some(access.real_time.now().unix_seconds() + 600);
        let entry = ("token".to_owned(), Proof { expiry, ..Proof::of(User::admin("a")) });
        access.remembered.proofs.write().insert(access.remembered.hasher.hash_one("token"), entry);
        assert!(access.bearer("token").is_some());
        access.real_time.advance(Duration::from_secs(600));
        assert!(access.bearer("token").is_none());
    }

    #[test]
    fn only_good_tokens_are_remembered_and_they_are_not_checked_twice() {
        let access = access();
        let token = access.token_for(&User::admin("a"));
        assert!(Arc::ptr_eq(&access.bearer(&token).unwrap(), &access.bearer(&token).unwrap()));
        assert!(access.bearer(&format!("{token}A")).is_none());
        assert_eq!(access.remembered.proofs.read().len(), 1);
    }
}
