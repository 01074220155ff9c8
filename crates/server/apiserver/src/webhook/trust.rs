//! Verifies the certificate of a webhook or an extension server against its `caBundle`.

use std::sync::Arc;

use anyhow::Context;
use base64::prelude::{BASE64_STANDARD, Engine};
use coracle_api::Result;
use coracle_registry::x509::{self, Roots, Usage};
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::{ClientConfig, DigitallySignedStruct, Error, ProtocolVersion, SignatureScheme};

/// Builds the TLS settings for a webhook. `ca_bundle` is base64-encoded PEM. If it is empty, the host's root
/// certificates are used.
pub(crate) fn tls(ca_bundle: &str) -> anyhow::Result<ClientConfig> {
    let roots = if ca_bundle.is_empty() {
        Roots::new(rustls_native_certs::load_native_certs().certs).context(
            "x509: certificate signed by unknown authority: there is no caBundle, and the host has no authorities",
        )?
    } else {
        let pem = BASE64_STANDARD.decode(ca_bundle).context("the caBundle is not base64")?;
        Roots::from_pem(&pem).context("unable to load root certificates: the caBundle holds no certificate in PEM")?
    };
    with_verifier(Verifier(Some(roots)))
}

/// Builds TLS settings that accept any certificate.
pub(crate) fn unverified_tls() -> anyhow::Result<ClientConfig> {
    with_verifier(Verifier(None))
}

fn with_verifier(verifier: Verifier) -> anyhow::Result<ClientConfig> {
    let mut tls = ClientConfig::builder_with_provider(crate::crypto::provider())
        .with_safe_default_protocol_versions()?
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(verifier))
        .with_no_client_auth();
    tls.alpn_protocols = vec![b"http/1.1".to_vec()];
    Ok(tls)
}

#[derive(Debug)]
struct Verifier(Option<Roots>);

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        leaf: &CertificateDer,
        intermediates: &[CertificateDer],
        name: &ServerName,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let Some(roots) = &self.0 else { return Ok(ServerCertVerified::assertion()) };
        let verify = || {
            let leaf = x509::parse(leaf)?;
            x509::verify_host(&leaf, &name.to_str())?;
            roots.verify(&leaf, intermediates, Usage::Server, now.as_secs().cast_signed())
        };
        match verify() {
            Ok(_) => Ok(ServerCertVerified::assertion()),
            Err(error) => Err(Error::General(format!("failed to verify certificate: {error:#}"))),
        }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        x509::verify_handshake(ProtocolVersion::TLSv1_2, message, leaf, signed)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        x509::verify_handshake(ProtocolVersion::TLSv1_3, message, leaf, signed)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        x509::handshake_schemes()
    }
}
