//! Verifies certificates by the rules of Go's `crypto/x509`, which is what Kubernetes uses.
//!
//! rustls' own verifier follows the rules of the public web, and disagrees with Go in both directions. It refuses
//! version 1, a leaf that is an authority, and `anyExtendedKeyUsage`. It takes a root that has expired or is no
//! authority. The errors here keep Go's phrases, because tests look for them.

mod curve;
mod key;
mod names;
mod signature;

use std::collections::HashSet;

use anyhow::{Context, anyhow, bail, ensure};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use x509_parser::prelude::{ParsedExtension, X509Certificate, X509Extension, X509Version};

pub use self::curve::Curve;
pub use self::key::{PublicKey, integers_to_der};
pub use self::names::verify_host;
pub use self::signature::{Hash, Scheme, handshake_schemes, verify_handshake};
pub(crate) use self::signature::{verify_pss_with_any_salt, verify_signature};

/// Bounds the work that a peer can cause with a long or circular chain.
const MAX_SIGNATURE_CHECKS: usize = 32;

/// The extended key usage that a certificate chain must allow.
#[derive(Clone, Copy)]
pub enum Usage {
    /// TLS server authentication.
    Server,
    /// TLS client authentication.
    Client,
}

/// The certificates that a chain may end in.
#[derive(Debug)]
pub struct Roots(Vec<CertificateDer<'static>>);

impl Roots {
    /// Builds a pool, skipping the certificates that cannot be parsed, as Go does. Returns `None` if none is left.
    pub fn new(certificates: impl IntoIterator<Item = CertificateDer<'static>>) -> Option<Self> {
        let parsable: Vec<_> = certificates.into_iter().filter(|der| parse(der).is_ok()).collect();
        (!parsable.is_empty()).then_some(Self(parsable))
    }

    /// Like [`Self::new`], for the certificates in PEM text.
    pub fn from_pem(pem: &[u8]) -> Option<Self> {
        Self::new(CertificateDer::pem_slice_iter(pem).flatten())
    }

    /// Returns the subject of each root, in DER.
    pub fn subjects(&self) -> Vec<Vec<u8>> {
        self.0.iter().flat_map(|der| parse(der)).map(|root| root.subject().as_raw().to_vec()).collect()
    }

    /// Finds a chain from `leaf` to a root, and returns when the first of its certificates expires. Times are in Unix
    /// seconds.
    pub fn verify(
        &self,
        leaf: &X509Certificate,
        intermediates: &[CertificateDer],
        usage: Usage,
        now: i64,
    ) -> anyhow::Result<i64> {
        let intermediates = intermediates.iter().map(|der| parse(der)).collect::<anyhow::Result<Vec<_>>>()?;
        check_validity(leaf, now)?;
        if self.0.iter().any(|root| root.as_ref() == leaf.as_raw()) {
            return check_chain(&[leaf], usage);
        }
        let roots: Vec<_> = self.0.iter().flat_map(|der| parse(der)).collect();
        ChainBuilder { roots: &roots, intermediates: &intermediates, usage, now, signature_checks: 0 }.extend(&[leaf])
    }
}

/// Parses a DER certificate. Like Go, it rejects a negative serial number and duplicate or malformed extensions.
pub fn parse(der: &[u8]) -> anyhow::Result<X509Certificate<'_>> {
    let (_, certificate) = x509_parser::parse_x509_certificate(der).context("x509: malformed certificate")?;
    ensure!(certificate.raw_serial().first().is_none_or(|byte| *byte < 0x80), "x509: negative serial number");
    let mut seen = HashSet::new();
    for extension in certificate.extensions() {
        ensure!(seen.insert(&extension.oid), "x509: certificate contains duplicate extension {}", extension.oid);
    }
    // Later code treats an accessor's error as an absent extension, so a malformed restriction has to be rejected here.
    let restrictions = [
        certificate.basic_constraints().err(),
        certificate.key_usage().err(),
        certificate.extended_key_usage().err(),
        certificate.name_constraints().err(),
    ];
    ensure!(restrictions.iter().all(Option::is_none), "x509: malformed extension");
    Ok(certificate)
}

/// A depth-first search for the issuers of a chain.
struct ChainBuilder<'a> {
    roots: &'a [X509Certificate<'a>],
    intermediates: &'a [X509Certificate<'a>],
    usage: Usage,
    now: i64,
    signature_checks: usize,
}

impl<'a> ChainBuilder<'a> {
    /// Tries to extend `chain`, which begins with the leaf, to a root. Returns the earliest expiry in the completed
    /// chain.
    fn extend(&mut self, chain: &[&'a X509Certificate<'a>]) -> anyhow::Result<i64> {
        let child = chain[chain.len() - 1];
        let roots = self.roots.iter().map(|root| (root, true));
        let candidates = roots.chain(self.intermediates.iter().map(|intermediate| (intermediate, false)));
        let mut first_error = None;
        for (issuer, is_root) in candidates {
            let is_used = chain.iter().any(|used| used.as_raw() == issuer.as_raw());
            if is_used || issuer.subject().as_raw() != child.issuer().as_raw() {
                continue;
            }
            self.signature_checks += 1;
            ensure!(self.signature_checks <= MAX_SIGNATURE_CHECKS, "x509: the chain needs too many signature checks");
            let longer = [chain, &[issuer]].concat();
            let outcome = check_signed_by(child, issuer, is_root)
                .context("x509: certificate signed by unknown authority")
                .and_then(|()| check_validity(issuer, self.now))
                .and_then(|()| if is_root { check_chain(&longer, self.usage) } else { self.extend(&longer) });
            match outcome {
                Ok(expiry) => return Ok(expiry),
                Err(error) => first_error.get_or_insert(error),
            };
        }
        Err(first_error.unwrap_or_else(|| anyhow!("x509: certificate signed by unknown authority")))
    }
}

fn check_signed_by(child: &X509Certificate, issuer: &X509Certificate, is_root: bool) -> anyhow::Result<()> {
    // A version 1 certificate has no way to say that it is an authority, so only a root may be one.
    let is_authority = issuer.is_ca() || (is_root && issuer.version() != X509Version::V3);
    let key_usage = issuer.key_usage().ok().flatten();
    let may_sign = key_usage.is_none_or(|usage| usage.value.flags == 0 || usage.value.key_cert_sign());
    ensure!(is_authority && may_sign, "parent certificate cannot sign this kind of certificate");
    let scheme = Scheme::from_certificate_algorithm(&child.signature_algorithm)?;
    let key = PublicKey::from_info(issuer.public_key())?;
    verify_signature(&key, scheme, child.tbs_certificate.as_ref(), &child.signature_value.data)
}

fn check_validity(certificate: &X509Certificate, now: i64) -> anyhow::Result<()> {
    if let Some(extension) = certificate.extensions().iter().find(|each| each.critical && !is_handled(each)) {
        bail!("x509: unhandled critical extension {}", extension.oid);
    }
    let validity = certificate.validity();
    ensure!(
        (validity.not_before.timestamp()..=validity.not_after.timestamp()).contains(&now),
        "x509: certificate has expired or is not yet valid: {:?} holds from {} to {}",
        certificate.subject().to_string(),
        validity.not_before,
        validity.not_after,
    );
    Ok(())
}

fn is_handled(extension: &X509Extension) -> bool {
    match extension.parsed_extension() {
        ParsedExtension::NameConstraints(constraints) => names::are_all_supported(constraints),
        ParsedExtension::BasicConstraints(_)
        | ParsedExtension::CertificatePolicies(_)
        | ParsedExtension::CRLDistributionPoints(_)
        | ParsedExtension::ExtendedKeyUsage(_)
        | ParsedExtension::InhibitAnyPolicy(_)
        | ParsedExtension::KeyUsage(_)
        | ParsedExtension::PolicyConstraints(_)
        | ParsedExtension::PolicyMappings(_)
        | ParsedExtension::SubjectAlternativeName(_) => true,
        _ => false,
    }
}

/// Applies each certificate's limits to those below it, and returns the earliest expiry.
fn check_chain(chain: &[&X509Certificate], usage: Usage) -> anyhow::Result<i64> {
    let mut expiry = i64::MAX;
    for (depth, certificate) in chain.iter().enumerate() {
        let constraints = certificate.basic_constraints().ok().flatten();
        let max_intermediates = constraints.and_then(|constraints| constraints.value.path_len_constraint);
        ensure!(
            max_intermediates.is_none_or(|max| depth.saturating_sub(1) <= max as usize),
            "x509: too many intermediates for path length constraint"
        );
        let allows_usage = certificate.extended_key_usage().ok().flatten().is_none_or(|allowed| match usage {
            Usage::Server => allowed.value.any || allowed.value.server_auth,
            Usage::Client => allowed.value.any || allowed.value.client_auth,
        });
        ensure!(allows_usage, "x509: certificate specifies an incompatible key usage");
        if let Ok(Some(constraints)) = certificate.name_constraints() {
            chain[..depth].iter().try_for_each(|below| names::check_constraints(constraints.value, below))?;
        }
        expiry = expiry.min(certificate.validity().not_after.timestamp());
    }
    Ok(expiry)
}
