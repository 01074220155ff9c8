//! Kubernetes' bootstrap tokens. A token has the form `ID.SECRET`, and is valid while it matches the Secret
//! `bootstrap-token-ID`.

pub(super) mod own;

use coracle_api::Time;
use ring::digest::{SHA256, digest};

use super::bearer::VerifiedToken;
use super::system_secret::SystemSecret;
use crate::attributes::User;
use crate::authn::Authenticator;

const TYPE: &str = "bootstrap.kubernetes.io/token";
const NAME_PREFIX: &str = "bootstrap-token-";
const GROUP: &str = "system:bootstrappers";
const ID_LENGTH: usize = 6;
const SECRET_LENGTH: usize = 16;
const ALPHABET: &[u8] = b"abcdefghijklmnopqrstuvwxyz0123456789";

fn is_valid_part(text: &str, length: usize) -> bool {
    text.len() == length && text.bytes().all(|byte| ALPHABET.contains(&byte))
}

fn is_extra_group(group: &str) -> bool {
    let rest = group.strip_prefix(GROUP).and_then(|rest| rest.strip_prefix(':')).unwrap_or_default();
    rest.len() <= 256
        && rest.bytes().all(|byte| ALPHABET.contains(&byte) || b":-".contains(&byte))
        && rest.bytes().last().is_some_and(|byte| ALPHABET.contains(&byte))
}

/// Returns the token's optional expiry in Unix seconds. The outer `None` means that the expiration cannot be parsed,
/// which makes the token invalid.
fn expiry(stored: &SystemSecret) -> Option<Option<i64>> {
    match stored.text("expiration").as_str() {
        "" => Some(None),
        text => text.parse().ok().map(|time: Time| Some(time.unix_seconds())),
    }
}

/// Checks a token against its Secret. The caller checks the expiry.
pub(super) fn verify(authenticator: &Authenticator, token: &str) -> Option<VerifiedToken> {
    let (id, secret) = token
        .split_once('.')
        .filter(|(id, secret)| is_valid_part(id, ID_LENGTH) && is_valid_part(secret, SECRET_LENGTH))?;
    let stored = SystemSecret::find(&authenticator.reader, &format!("{NAME_PREFIX}{id}"), TYPE)?;
    // Comparing digests keeps the time taken from revealing anything about the secret.
    let [presented, expected] = [secret, &stored.text("token-secret")].map(|text| digest(&SHA256, text.as_bytes()));
    let extra_groups = stored.text("auth-extra-groups");
    let mut groups: Vec<&str> = extra_groups.split(',').filter(|_| !extra_groups.is_empty()).collect();
    let is_valid = presented.as_ref() == expected.as_ref()
        && stored.text("token-id") == id
        && stored.text("usage-bootstrap-authentication") == "true"
        && groups.iter().all(|group| is_extra_group(group));
    groups.push(GROUP);
    groups.sort_unstable();
    groups.dedup();
    let user = User::new(&format!("system:bootstrap:{id}"), &groups);
    is_valid.then_some(VerifiedToken {
        expiry: expiry(&stored)?,
        dependencies: vec![stored.dependency],
        ..VerifiedToken::new(user)
    })
}
