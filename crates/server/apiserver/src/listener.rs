//! The TLS port.

use std::path::Path;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use coracle_api::Clock;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::server::conn::auto;
use parking_lot::Mutex;
use rustls::client::danger::HandshakeSignatureValid;
use rustls::crypto::CryptoProvider;
use rustls::crypto::ring::kx_group;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, UnixTime};
use rustls::server::NoClientAuth;
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{CipherSuite, DigitallySignedStruct, DistinguishedName, ProtocolVersion, SignatureScheme};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio_rustls::TlsAcceptor;
use tower::BoxError;

use crate::access::ClientCertificate;
use crate::credentials::Credentials;
use crate::limits::{Activity, Guarded, Limits, Streams, while_read};
use crate::x509::{self, Roots};
use crate::{Config, Front};

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
/// For a client to hear that its idle connection is closing.
const FAREWELL: Duration = Duration::from_secs(5);
/// Room for the longest URL, which is 64 KiB, and as much again.
const MAX_HEAD_BYTES: u32 = 128 << 10;
const STREAM_WINDOW_BYTES: u32 = 256 << 10;
/// Many streams' worth, so that those which are not being read do not stop the others.
const CONNECTION_WINDOW_BYTES: u32 = 16 << 20;
const KEEP_ALIVE: Duration = Duration::from_secs(30);
/// One connection carries every watch of a client.
const MAX_STREAMS: u32 = 1000;
const PAUSE_AFTER_ERROR: Duration = Duration::from_millis(100);
const OWN_NAMES: [&str; 7] = [
    "localhost",
    "127.0.0.1",
    "::1",
    "kubernetes",
    "kubernetes.default",
    "kubernetes.default.svc",
    "kubernetes.default.svc.cluster.local",
];

#[expect(deprecated, reason = "ring lacks post-quantum key exchange, but builds with a C compiler alone")]
pub(crate) fn crypto() -> Arc<CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}

/// An authority, some names, and a certificate for them.
type Issued = (String, Vec<String>, Arc<CertifiedKey>);

/// The latest that this process issued, which the next server in memory can most often use too.
static ISSUED: Mutex<Option<Issued>> = Mutex::new(None);

fn certificate(credentials: &Credentials, config: &Config) -> anyhow::Result<Arc<CertifiedKey>> {
    let paired = |chain, key| {
        CertifiedKey::from_der(chain, key, &crypto())
            .map(Arc::new)
            .context("cannot serve with this certificate and key")
    };
    if let (Some(chain), Some(key)) = (&config.tls_cert_file, &config.tls_private_key_file) {
        let unreadable = |file: &Path| format!("cannot read {}", file.display());
        return paired(
            CertificateDer::pem_file_iter(chain).and_then(Iterator::collect).with_context(|| unreadable(chain))?,
            PrivateKeyDer::from_pem_file(key).with_context(|| unreadable(key))?,
        );
    }
    let mut names: Vec<String> = OWN_NAMES.map(String::from).into();
    names.push(config.bind_address.to_string());
    names.extend(config.service_cluster_ip_range.hosts().next().map(|address| address.to_string()));
    names.extend(config.tls_san.iter().cloned());
    match &mut *ISSUED.lock() {
        Some((by, of, issued)) if by == credentials.authority() && *of == names => Ok(issued.clone()),
        other => {
            let (leaf, key) = credentials.issue(names.clone()).context("cannot make the server's certificate")?;
            Ok(other.insert((credentials.authority().to_owned(), names, paired(vec![leaf], key)?)).2.clone())
        }
    }
}

#[derive(Clone)]
pub(crate) struct Tls {
    acceptor: TlsAcceptor,
    /// The authorities in `--client-ca-file`.
    client_roots: Option<Arc<Roots>>,
}

pub(crate) fn tls(credentials: &Credentials, config: &Config) -> anyhow::Result<Tls> {
    let client_roots = config.client_ca_file.as_deref().map(client_roots).transpose()?;
    let client_verifier: Arc<dyn ClientCertVerifier> = match &client_roots {
        Some(roots) => Arc::new(AnyClientCertificate { hints: roots.subjects().into_iter().map(Into::into).collect() }),
        None => Arc::new(NoClientAuth),
    };
    // Clients built on rustls offer P-384 first, which takes them and us milliseconds. Every client has one of these.
    let kx_groups = vec![kx_group::X25519, kx_group::SECP256R1];
    let mut provider = CryptoProvider { kx_groups, ..Arc::unwrap_or_clone(crypto()) };
    // The quickest, and the one that Kubernetes picks.
    provider.cipher_suites.sort_by_key(|suite| suite.suite() != CipherSuite::TLS13_AES_128_GCM_SHA256);
    let mut tls = rustls::ServerConfig::builder_with_provider(provider.into())
        .with_safe_default_protocol_versions()?
        .with_client_cert_verifier(client_verifier)
        .with_cert_resolver(Arc::new(SingleCertAndKey::from(certificate(credentials, config)?)));
    tls.ignore_client_order = true;
    tls.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec()];
    Ok(Tls { acceptor: Arc::new(tls).into(), client_roots })
}

fn client_roots(file: &Path) -> anyhow::Result<Arc<Roots>> {
    let read = || Roots::from_pem(&std::fs::read(file)?).map(Arc::new).context("it holds no certificate in PEM");
    read().with_context(|| format!("cannot use the client authorities in {}", file.display()))
}

/// Asks for a certificate, and checks only that the client holds its key. [`ClientCertificate`] judges the chain.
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

/// Serves until it is dropped, which closes every connection.
pub(crate) async fn serve(socket: TcpListener, tls: Tls, front: Front, limits: Limits) {
    let (mut connections, limits) = (JoinSet::new(), Arc::new(limits));
    loop {
        tokio::select! {
            accepted = socket.accept() => match accepted {
                Ok((stream, _)) => {
                    connections.spawn(connection(stream, tls.clone(), front.clone(), limits.clone()));
                }
                Err(error) => {
                    tracing::warn!(%error, "cannot accept a connection");
                    Clock::system().sleep(PAUSE_AFTER_ERROR).await;
                }
            },
            Some(ended) = connections.join_next() => {
                if let Ok(Err(error)) = ended {
                    tracing::debug!(%error, "a connection failed");
                }
            }
        }
    }
}

async fn connection(stream: TcpStream, tls: Tls, front: Front, limits: Arc<Limits>) -> Result<(), BoxError> {
    stream.set_nodelay(true)?;
    let stream = tokio::time::timeout(HANDSHAKE_TIMEOUT, tls.acceptor.accept(stream)).await??;
    let shown = stream.get_ref().1.peer_certificates().zip(tls.client_roots);
    let peer =
        shown.and_then(|(chain, roots)| ClientCertificate::verify(chain, &roots, Clock::system().now().unix_seconds()));
    let (patience, activity) = (limits.idle_timeout, Arc::new(Activity::default()));
    let mut http = auto::Builder::new(Streams { patience });
    // A head that arrives slowly is no request yet, so its connection counts as idle.
    http.http1().header_read_timeout(None).max_buf_size(MAX_HEAD_BYTES as usize);
    http.http2()
        .timer(TokioTimer::new())
        .keep_alive_interval(KEEP_ALIVE)
        .max_concurrent_streams(MAX_STREAMS)
        .max_header_list_size(MAX_HEAD_BYTES)
        .initial_stream_window_size(STREAM_WINDOW_BYTES)
        .initial_connection_window_size(CONNECTION_WINDOW_BYTES);
    let service = Guarded { front: front.for_peer(peer), limits, activity: activity.clone() };
    let mut served = pin!(http.serve_connection_with_upgrades(TokioIo::new(stream), service));
    for quiet in [patience, FAREWELL.min(patience)] {
        tokio::select! {
            biased;
            ended = while_read(patience, served.as_mut()) => return ended.ok_or("the client did not read its reply")?,
            () = activity.idle_for(quiet) => served.as_mut().graceful_shutdown(),
        }
    }
    Ok(())
}
