//! The bootstrap token that the server makes for its own `bootstrap.kubeconfig`.

use anyhow::Context;
use coracle_api::Time;
use coracle_json::{Value, json};

use super::{ALPHABET, ID_LENGTH, NAME_PREFIX, SECRET_LENGTH, TYPE};
use crate::authn::Authenticator;
use crate::authn::system_secret::{COLLECTION, NAMESPACE, SystemSecret};

const LABEL: &str = "coracle.dev/bootstrap-kubeconfig";
const LIFETIME_SECONDS: i64 = 24 * 3600;
/// A token that expires sooner than this is not reused.
const MIN_SECONDS_LEFT: i64 = 3600;

fn random_part(length: usize) -> anyhow::Result<String> {
    let source = ring::rand::SystemRandom::new();
    let mut part = String::new();
    while part.len() < length {
        let random = ring::rand::generate::<[u8; 32]>(&source);
        let random = random.ok().context("the system gave no random bytes")?.expose();
        // Six-bit values beyond the alphabet are discarded, so that all characters are equally likely.
        part.extend(
            random
                .iter()
                .filter_map(|byte| ALPHABET.get(usize::from(byte % 64)))
                .map(|character| char::from(*character)),
        );
    }
    part.truncate(length);
    Ok(part)
}

/// The bootstrap tokens that earlier starts of the server created.
#[derive(Default)]
pub struct OwnBootstrapTokens {
    /// A token that is valid for long enough to be handed out again.
    pub reusable: Option<String>,
    /// The names of the Secrets in `kube-system` whose tokens have expired.
    pub expired_secrets: Vec<String>,
}

/// A bootstrap token whose Secret has not been stored yet.
pub struct NewBootstrapToken {
    /// The token, in the form `ID.SECRET`.
    pub token: String,
    /// The Secret to create in `kube-system`.
    pub secret: Value,
}

/// Finds a reusable token and the expired ones among the Secrets that the server created.
pub(crate) fn find(authenticator: &Authenticator) -> OwnBootstrapTokens {
    let now = authenticator.system_clock.now();
    let mut found = OwnBootstrapTokens::default();
    for record in authenticator.reader.all(COLLECTION, Some(NAMESPACE)) {
        let is_own = record.summary.labels.contains_key(LABEL);
        let Some(stored) = SystemSecret::find(&authenticator.reader, &record.key.name, TYPE).filter(|_| is_own) else {
            continue;
        };
        let token = format!("{}.{}", stored.text("token-id"), stored.text("token-secret"));
        let Some(verified) = super::verify(authenticator, &token) else { continue };
        match verified.expiry.map_or(i64::MAX, |expiry| expiry - now.unix_seconds()) {
            MIN_SECONDS_LEFT.. => found.reusable = Some(token),
            1.. => {}
            _ => found.expired_secrets.push(record.key.name.clone()),
        }
    }
    found
}

/// Generates a random token, and the Secret that makes it valid for a day from `now`.
pub(crate) fn generate(now: Time) -> anyhow::Result<NewBootstrapToken> {
    let id = random_part(ID_LENGTH)?;
    let secret = random_part(SECRET_LENGTH)?;
    let expiration = now.plus_seconds(LIFETIME_SECONDS);
    let object = json!({
        "metadata": {"name": format!("{NAME_PREFIX}{id}"), "labels": {LABEL: "true"}},
        "type": TYPE,
        "stringData": {
            "description": "The token in bootstrap.kubeconfig.",
            "token-id": id,
            "token-secret": secret,
            "expiration": expiration,
            "usage-bootstrap-authentication": "true",
        },
    });
    Ok(NewBootstrapToken { token: format!("{id}.{secret}"), secret: object })
}
