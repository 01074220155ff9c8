//! Tokens that are signed with the cluster's secret. The form is `HEADER.CLAIMS.SIGNATURE`, and the header keeps one
//! type of token from being accepted as another.

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use ring::hmac;
use serde::Serialize;
use serde::de::DeserializeOwned;

/// The header of the tokens in the kubeconfigs that the server writes. They stay valid until the cluster's secret
/// changes.
pub(super) const KUBECONFIG: &str = "coracle1";
/// The header of the tokens that nodes get when they join.
pub(super) const NODE: &str = "coracle-node1";
/// The encoded header `{"alg":"HS256","typ":"JWT"}` of the service account tokens that Coracle 0.1 issued. They are
/// accepted until they expire.
pub(super) const HS256: &str = "eyJhbGciOiJIUzI1NiIsInR5cCI6IkpXVCJ9";

/// Returns a token with this header and these claims.
pub(super) fn sign(key: &hmac::Key, header: &str, claims: &impl Serialize) -> String {
    let signed = format!("{header}.{}", BASE64_URL_SAFE_NO_PAD.encode(coracle_json::json!(claims).to_string()));
    format!("{signed}.{}", BASE64_URL_SAFE_NO_PAD.encode(hmac::sign(key, signed.as_bytes())))
}

/// Returns the claims of a token, if it has this header and a valid signature.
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
    fn a_token_is_valid_only_with_its_own_claims_header_and_key() {
        let [ours, theirs] = [b"ours", b"else"].map(|secret| hmac::Key::new(hmac::HMAC_SHA256, secret));
        let [nobody, root] = ["nobody", "root"].map(|name| sign(&ours, KUBECONFIG, &name));
        assert_eq!(verify(&ours, KUBECONFIG, &root), Some("root".to_owned()));
        let spliced = format!("{}.{}", root.rsplit_once('.').unwrap().0, nobody.rsplit_once('.').unwrap().1);
        for (key, header, token) in [
            (&theirs, KUBECONFIG, &root),
            (&ours, HS256, &root.replace(KUBECONFIG, HS256)),
            (&ours, KUBECONFIG, &spliced),
        ] {
            assert_eq!(verify::<String>(key, header, token), None);
        }
    }
}
