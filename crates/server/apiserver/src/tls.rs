//! The server's side of TLS: its certificate, and the certificates of its clients.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use base64::prelude::{BASE64_STANDARD, Engine};
use coracle_api::{Clock, Gate, Profile, Result};
use coracle_registry::authn::ClientCertificate;
use coracle_registry::x509::{self, Roots};
use parking_lot::Mutex;
use ring::hmac;
use rustls::client::danger::HandshakeSignatureValid;
use rustls::crypto::CryptoProvider;
use rustls::crypto::ring::kx_group;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, UnixTime};
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{CipherSuite, DigitallySignedStruct, DistinguishedName, ProtocolVersion, SignatureScheme};
use tokio::net::TcpStream;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::server::TlsStream;
use tower::BoxError;

use crate::config::Config;
use crate::credentials::Credentials;
use crate::signer;

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
const DEFAULT_SERVER_NAMES: [&str; 7] = [
    "localhost",
    "127.0.0.1",
    "::1",
    "kubernetes",
    "kubernetes.default",
    "kubernetes.default.svc",
    "kubernetes.default.svc.cluster.local",
];

/// A cached server certificate: the authority that signed it, the names that it covers, and the certificate with its
/// key.
type CachedCertificate = (String, Vec<String>, Arc<CertifiedKey>);

/// The certificate that this process issued last. The next in-memory server can usually reuse it, which speeds up its
/// start.
static LAST_ISSUED: Mutex<Option<CachedCertificate>> = Mutex::new(None);

/// Returns the server's certificate: the one that the flags name, or else one that the cluster's authority issues.
fn certificate(credentials: &Credentials, config: &Config) -> anyhow::Result<Arc<CertifiedKey>> {
    let certified_key = |chain, key| {
        CertifiedKey::from_der(chain, key, &crate::crypto::provider())
            .map(Arc::new)
            .context("cannot serve with this certificate and key")
    };
    if let (Some(chain), Some(key)) = (&config.tls_cert_file, &config.tls_private_key_file) {
        let read_error = |file: &Path| format!("cannot read {}", file.display());
        return certified_key(
            CertificateDer::pem_file_iter(chain).and_then(Iterator::collect).with_context(|| read_error(chain))?,
            PrivateKeyDer::from_pem_file(key).with_context(|| read_error(key))?,
        );
    }
    let mut names: Vec<String> = DEFAULT_SERVER_NAMES.map(String::from).into();
    names.push(config.bind_address.to_string());
    names.extend(config.service_cluster_ip_range.first_host().map(|address| address.to_string()));
    names.extend(config.tls_san.iter().cloned());
    match &mut *LAST_ISSUED.lock() {
        Some((issuer, issued_names, issued)) if issuer == credentials.authority() && *issued_names == names => {
            Ok(issued.clone())
        }
        other => {
            let (leaf, key) = credentials.issue(names.clone()).context("cannot make the server's certificate")?;
            Ok(other.insert((credentials.authority().to_owned(), names, certified_key(vec![leaf], key)?)).2.clone())
        }
    }
}

/// Returns what a kubeconfig must trust, in PEM: the cluster's authority, and the certificates of `--tls-cert-file`.
/// The server is not told who has signed those, so clients must trust them directly.
pub(crate) fn trusted_certificates(credentials: &Credentials, config: &Config) -> anyhow::Result<String> {
    let mut bundle = credentials.authority().to_owned();
    let Some(file) = &config.tls_cert_file else { return Ok(bundle) };
    // The file is not copied as it is, because it may hold the private key too.
    for certificate in CertificateDer::pem_file_iter(file)? {
        let lines = Vec::from_iter(certificate?.chunks(48).map(|line| BASE64_STANDARD.encode(line)));
        bundle += &format!("-----BEGIN CERTIFICATE-----\n{}\n-----END CERTIFICATE-----\n", lines.join("\n"));
    }
    Ok(bundle)
}

/// Accepts TLS connections.
#[derive(Clone)]
pub(crate) struct Tls {
    acceptor: TlsAcceptor,
    /// The authorities in `--client-ca-file`.
    client_roots: Option<Arc<Roots>>,
    /// The cluster's own authority, which signs for CertificateSigningRequests.
    own_roots: Arc<Roots>,
    token_key: hmac::Key,
    /// Whether a client certificate can give its user a uid.
    reads_uid: bool,
}

impl Tls {
    /// Completes the handshake, and verifies the client's certificate if it presented one.
    pub(crate) async fn accept(
        &self,
        stream: TcpStream,
    ) -> Result<(TlsStream<TcpStream>, Option<ClientCertificate>), BoxError> {
        let stream = tokio::time::timeout(HANDSHAKE_TIMEOUT, self.acceptor.accept(stream)).await??;
        let peer = stream.get_ref().1.peer_certificates().and_then(|chain| self.verify_client(chain));
        Ok((stream, peer))
    }

    fn verify_client(&self, chain: &[CertificateDer]) -> Option<ClientCertificate> {
        let is_own = signer::has_own_serial_number(&self.token_key, chain.first()?);
        match if is_own { Some(&self.own_roots) } else { self.client_roots.as_ref() } {
            Some(roots) => {
                ClientCertificate::verify(chain, roots, Clock::system().now().unix_seconds(), self.reads_uid)
            }
            None => Some(ClientCertificate::Rejected),
        }
    }
}

/// Builds the TLS settings from the flags, issuing a certificate unless they name one.
pub(crate) fn configure(credentials: &Credentials, config: &Config, profile: Profile) -> anyhow::Result<Tls> {
    let client_roots = config.client_ca_file.as_deref().map(client_roots).transpose()?;
    let own_roots = Roots::from_pem(credentials.authority().as_bytes()).map(Arc::new);
    let own_roots = own_roots.context("the credentials hold no certificate authority")?;
    let hints = client_roots.iter().chain([&own_roots]).flat_map(|roots| roots.subjects()).map(Into::into).collect();
    let client_verifier = Arc::new(AnyClientCertificate { hints });
    // Clients built on rustls offer P-384 first, which costs both sides milliseconds. Every client supports one of
    // these faster groups.
    let kx_groups = vec![kx_group::X25519, kx_group::SECP256R1];
    let mut provider = CryptoProvider { kx_groups, ..Arc::unwrap_or_clone(crate::crypto::provider()) };
    // Prefer AES-128-GCM, which is the fastest suite and the one that Kubernetes selects.
    provider.cipher_suites.sort_by_key(|suite| suite.suite() != CipherSuite::TLS13_AES_128_GCM_SHA256);
    let mut tls = rustls::ServerConfig::builder_with_provider(provider.into())
        .with_safe_default_protocol_versions()?
        .with_client_cert_verifier(client_verifier)
        .with_cert_resolver(Arc::new(SingleCertAndKey::from(certificate(credentials, config)?)));
    tls.ignore_client_order = true;
    tls.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec()];
    Ok(Tls {
        acceptor: Arc::new(tls).into(),
        client_roots,
        own_roots,
        token_key: credentials.token_key(),
        reads_uid: profile.has(Gate::AllowParsingUserUIDFromCertAuth),
    })
}

fn client_roots(file: &Path) -> anyhow::Result<Arc<Roots>> {
    let read = || Roots::from_pem(&std::fs::read(file)?).map(Arc::new).context("it holds no certificate in PEM");
    read().with_context(|| format!("cannot use the client authorities in {}", file.display()))
}

/// Requests a client certificate, and checks only that the client holds its key. [`ClientCertificate`] verifies the
/// chain afterwards, so that an untrusted certificate gets a 401 rather than a failed handshake.
#[derive(Debug)]
struct AnyClientCertificate {
    hints: Vec<DistinguishedName>,
}

impl ClientCertVerifier for AnyClientCertificate {
    fn client_auth_mandatory(&self) -> bool {
        false
    }

    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        &self.hints
    }

    fn verify_client_cert(
        &self,
        _: &CertificateDer,
        _: &[CertificateDer],
        _: UnixTime,
    ) -> Result<ClientCertVerified, rustls::Error> {
        Ok(ClientCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        x509::verify_handshake(ProtocolVersion::TLSv1_2, message, leaf, signed)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        x509::verify_handshake(ProtocolVersion::TLSv1_3, message, leaf, signed)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        x509::handshake_schemes()
    }
}
