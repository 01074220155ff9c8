//! Signed tokens: `HEADER.CLAIMS.SIGNATURE`, where the header keeps one sort from passing as another.

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use ring::hmac;
use serde::Serialize;
use serde::de::DeserializeOwned;

/// The tokens in the kubeconfigs that the server writes. They hold for as long as its credentials do.
pub(super) const OWN: &str = "coracle1";
/// The tokens that nodes get when they join.
pub(super) const NODE: &str = "coracle-node1";
/// `{"alg":"HS256","typ":"JWT"}`: the service-account tokens that Coracle 0.1 issued, which hold until they expire.
pub(super) const HS256: &str = "eyJhbGciOiJIUzI1NiIsInR5cCI6IkpXVCJ9";

pub(super) fn sign(key: &hmac::Key, header: &str, claims: &impl Serialize) -> String {
    let signed = format!("{header}.{}", BASE64_URL_SAFE_NO_PAD.encode(coracle_json::json!(claims).to_string()));
    format!("{signed}.{}", BASE64_URL_SAFE_NO_PAD.encode(hmac::sign(key, signed.as_bytes())))
}

pub(super) fn verify<T: DeserializeOwned>(key: &hmac::Key, header: &str, token: &str) -> Option<T> {
    let (signed, signature) = token.rsplit_once('.')?;
    let claims = signed.strip_prefix(header)?.strip_prefix('.')?;
    hmac::verify(key, signed.as_bytes(), &BASE64_URL_SAFE_NO_PAD.decode(signature).ok()?).ok()?;
    serde_json::from_slice(&BASE64_URL_SAFE_NO_PAD.decode(claims).ok()?).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_token_holds_only_for_its_own_claims_sort_and_cluster() {
        let [ours, theirs] = [b"ours", b"else"].map(|secret| hmac::Key::new(hmac::HMAC_SHA256, secret));
        let [nobody, root] = ["nobody", "root"].map(|name| sign(&ours, OWN, &name));
        assert_eq!(verify(&ours, OWN, &root), Some("root".to_owned()));
        let spliced = format!("{}.{}", root.rsplit_once('.').unwrap().0, nobody.rsplit_once('.').unwrap().1);
        for (key, header, token) in
            [(&theirs, OWN, &root), (&ours, HS256, &root.replace(OWN, HS256)), (&ours, OWN, &spliced)]
        {
            assert_eq!(verify::<String>(key, header, token), None);
        }
    }
}
