//! The identity with which this server vouches for a request's user to an extension server.
//!
//! An extension server believes the `X-Remote-*` headers of any client whose certificate the front proxy's authority
//! has signed. So that authority is not the cluster's own, which also signs certificates for users.

use std::sync::{Arc, OnceLock};

use coracle_registry::attributes::User;
use coracle_registry::controllers::bootstrap::FRONT_PROXY_NAME;
use http::{HeaderMap, HeaderName, HeaderValue};
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};
use rcgen::{
    BasicConstraints, CertificateParams, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair, KeyUsagePurpose,
};
use rustls::pki_types::{PrivateKeyDer, PrivatePkcs8KeyDer};
use rustls::sign::{CertifiedKey, SingleCertAndKey};

use crate::credentials::Credentials;
use crate::reverse_proxy::remove_headers;

/// What precedes the seed of an Ed25519 key in PKCS #8.
const ED25519_PREFIX: [u8; 16] = [0x30, 0x2e, 2, 1, 0, 0x30, 5, 6, 3, 0x2b, 0x65, 0x70, 4, 0x22, 4, 0x20];
/// The characters that a header's name cannot hold, and the escape character itself.
const NOT_IN_HEADER_NAME: &AsciiSet = &{
    let mut set = CONTROLS.add(b'%');
    let mut rest: &[u8] = b" \"(),/:;<=>?@[\\]{}";
    while let [byte, tail @ ..] = rest {
        set = set.add(*byte);
        rest = tail;
    }
    set
};

/// The front proxy's certificate authority, and its client certificate.
pub(crate) struct FrontProxy {
    issuer: Issuer<'static, KeyPair>,
    /// The authority's certificate, in PEM.
    pub(crate) authority: String,
    /// This is issued when the first extension server is called.
    client: OnceLock<Arc<SingleCertAndKey>>,
}

impl FrontProxy {
    /// Derives the authority from the cluster's credentials. Ed25519 signs without randomness, so each start and each
    /// server of a cluster gets the very same certificate, and nothing needs to be stored.
    pub(crate) fn derive(credentials: &Credentials) -> anyhow::Result<Self> {
        let pkcs8 = [&ED25519_PREFIX[..], credentials.derive_secret("front-proxy-ca").as_ref()].concat();
        let key = KeyPair::from_pkcs8_der_and_sign_algo(&PrivatePkcs8KeyDer::from(pkcs8), &rcgen::PKCS_ED25519)?;
        let mut params = CertificateParams::default();
        params.distinguished_name.push(DnType::CommonName, "front-proxy-ca");
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::DigitalSignature];
        let authority = params.self_signed(&key)?.pem();
        Ok(Self { issuer: Issuer::new(params, key), authority, client: OnceLock::new() })
    }

    /// Returns the client certificate with its key.
    pub(super) fn client_certificate(&self) -> anyhow::Result<Arc<SingleCertAndKey>> {
        if let Some(issued) = self.client.get() {
            return Ok(issued.clone());
        }
        let key = KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)?;
        let mut params = CertificateParams::default();
        params.distinguished_name.push(DnType::CommonName, FRONT_PROXY_NAME);
        params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ClientAuth];
        params.use_authority_key_identifier_extension = true;
        let chain = vec![params.signed_by(&key, &self.issuer)?.into()];
        let key = PrivateKeyDer::Pkcs8(key.serialize_der().into());
        let certified = CertifiedKey::from_der(chain, key, &crate::crypto::provider())?;
        Ok(self.client.get_or_init(|| Arc::new(certified.into())).clone())
    }
}

/// Names `user` in the headers, in place of whatever the client has claimed there.
pub(super) fn set_user(headers: &mut HeaderMap, user: &User, sends_uid: bool) -> anyhow::Result<()> {
    remove_headers(headers, "x-remote-");
    let value = |text: &String| HeaderValue::from_bytes(text.as_bytes());
    headers.insert("x-remote-user", value(&user.name)?);
    if sends_uid && !user.uid.is_empty() {
        headers.insert("x-remote-uid", value(&user.uid)?);
    }
    for group in &user.groups {
        headers.append("x-remote-group", value(group)?);
    }
    for (key, values) in &user.extra {
        let name = HeaderName::try_from(format!("x-remote-extra-{}", utf8_percent_encode(key, NOT_IN_HEADER_NAME)))?;
        for each in values {
            headers.append(&name, value(each)?);
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cluster_always_derives_the_same_authority_and_no_other_cluster_does() {
        let [ours, theirs] = [(); 2].map(|()| Credentials::generate().unwrap());
        let [first, again, other] = [&ours, &ours, &theirs].map(|each| FrontProxy::derive(each).unwrap().authority);
        assert_eq!(first, again);
        assert_ne!(first, other);
    }
}
