//! Authenticates users by their X.509 client certificates.

use std::sync::Arc;

use anyhow::{Context, bail};
use ring::digest::{SHA256, digest};
use rustls::pki_types::CertificateDer;
use x509_parser::der_parser::oid;
use x509_parser::prelude::{AttributeTypeAndValue, X509Certificate};

use crate::attributes::{CREDENTIAL_ID, User};
use crate::x509::{self, Roots, Usage};

/// The result of verifying a connection's client certificate.
#[derive(Clone)]
pub enum ClientCertificate {
    /// The certificate is valid until `expiry`, in Unix seconds. A connection can stay open for longer, so each request
    /// checks it.
    Verified { user: Arc<User>, expiry: i64 },
    /// The certificate is invalid. The handshake still succeeds, so that the client can present a token or receive a
    /// 401.
    Rejected,
}

impl ClientCertificate {
    /// Verifies a chain at the Unix time `now`. Returns `None` if the chain is empty, or is valid but has no common
    /// name. Without `reads_uid`, a uid in the certificate is ignored.
    pub fn verify(chain: &[CertificateDer], roots: &Roots, now: i64, reads_uid: bool) -> Option<Self> {
        let (leaf, intermediates) = chain.split_first()?;
        let verify = || {
            let leaf = x509::parse(leaf)?;
            let expiry = roots.verify(&leaf, intermediates, Usage::Client, now)?;
            anyhow::Ok(user(&leaf, reads_uid)?.map(|user| Self::Verified { user: Arc::new(user), expiry }))
        };
        verify().unwrap_or_else(|error| {
            tracing::debug!("a client certificate is not accepted: {error:#}");
            Some(Self::Rejected)
        })
    }
}

/// Reads the user from a certificate's subject. The common name is the user name, and the organizations are the groups.
fn user(certificate: &X509Certificate, reads_uid: bool) -> anyhow::Result<Option<User>> {
    let subject = certificate.subject();
    let name = subject.iter_common_name().flat_map(AttributeTypeAndValue::as_str).last();
    let Some(name) = name.filter(|name| !name.is_empty()) else { return Ok(None) };
    let groups: Vec<&str> = subject.iter_organization().flat_map(AttributeTypeAndValue::as_str).collect();
    let mut user = User::new(name, &groups);
    // Kubernetes defines this attribute for a user's uid.
    match subject.iter_by_oid(&oid!(1.3.6.1.4.1.57683.2)).filter(|_| reads_uid).collect::<Vec<_>>()[..] {
        [] => {}
        [uid] => user.uid = uid.as_str().ok().filter(|uid| !uid.is_empty()).context("its uid is not text")?.to_owned(),
        _ => bail!("it has more than one uid"),
    }
    let fingerprint: String =
        digest(&SHA256, certificate.as_raw()).as_ref().iter().map(|byte| format!("{byte:02x}")).collect();
    user.extra.insert(CREDENTIAL_ID.to_owned(), vec![format!("X509SHA256={fingerprint}")]);
    Ok(Some(user.authenticated()))
}
