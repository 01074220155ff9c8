//! The cluster's own bearer tokens: `coracle1.USER.SIGNATURE`. They hold for as long as its credentials do.

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use ring::hmac;

use super::User;

const PREFIX: &str = "coracle1.";

pub(super) fn sign(key: &hmac::Key, user: &User) -> String {
    let claims = format!("{PREFIX}{}", BASE64_URL_SAFE_NO_PAD.encode(serde_json::json!(user).to_string()));
    format!("{claims}.{}", BASE64_URL_SAFE_NO_PAD.encode(hmac::sign(key, claims.as_bytes())))
}

pub(super) fn verify(key: &hmac::Key, token: &str) -> Option<User> {
    let (claims, signature) = token.rsplit_once('.')?;
    hmac::verify(key, claims.as_bytes(), &BASE64_URL_SAFE_NO_PAD.decode(signature).ok()?).ok()?;
    serde_json::from_slice(&BASE64_URL_SAFE_NO_PAD.decode(claims.strip_prefix(PREFIX)?).ok()?).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_token_holds_only_for_its_own_user_and_cluster() {
        let [ours, theirs] = [b"ours", b"else"].map(|secret| hmac::Key::new(hmac::HMAC_SHA256, secret));
        let [nobody, root] = [User::anonymous(), User::apiserver()].map(|user| sign(&ours, &user));
        assert_eq!(verify(&ours, &root), Some(User::apiserver()));
        assert_eq!(verify(&theirs, &root), None);
        let spliced = format!("{}.{}", root.rsplit_once('.').unwrap().0, nobody.rsplit_once('.').unwrap().1);
        assert_eq!(verify(&ours, &spliced), None);
    }
}
