//! Sends a request to the leader unchanged, and returns the leader's response.

use std::sync::Arc;
use std::time::Duration;

use coracle_store::Peer;
use http::header::{EXPECT, HOST, UPGRADE};
use http::{Request, Response, StatusCode, Uri, Version};
use hyper::client::conn::{http1, http2};
use hyper_util::rt::{TokioExecutor, TokioTimer};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName};
use tokio::net::TcpStream;
use tokio::sync::Mutex;
use tokio::time::timeout;
use tokio_rustls::TlsConnector;
use tonic::body::Body;

use crate::dialer::{Connection, Stream};
use crate::reverse_proxy::copy_after_upgrade;
use crate::task;

/// The name that the leader's certificate is verified against. Every server's certificate has it.
const SERVER_NAME: &str = "kubernetes";
const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
/// Both the interval and the timeout of HTTP/2 pings. They detect a leader that keeps its lease but that this server
/// cannot reach, whose connection is then closed after twice this time.
const KEEP_ALIVE: Duration = Duration::from_secs(4);
const STREAM_WINDOW_BYTES: u32 = 256 << 10;
/// This exceeds the windows of all streams together, so that clients that do not read their responses cannot block
/// other requests on the shared connection.
const CONNECTION_WINDOW_BYTES: u32 = 1 << 30;

/// Opens connections to the leader.
pub(super) struct LeaderProxy {
    http1: TlsConnector,
    http2: TlsConnector,
    /// The connection that all forwarded writes share, with the term of the leader at its other end.
    shared: Mutex<Option<(i64, http2::SendRequest<Body>)>>,
}

/// A connection to the leader, on which one request can be sent.
pub(super) enum LeaderConnection {
    /// This is used only for protocol upgrades, which HTTP/2 does not have.
    Http1(http1::SendRequest<Body>),
    Http2(http2::SendRequest<Body>),
}

async fn dial(tls: &TlsConnector, peer: &Peer) -> anyhow::Result<Stream> {
    let connect = async {
        let stream = TcpStream::connect(&*peer.address).await?;
        stream.set_nodelay(true)?;
        let stream = tls.connect(ServerName::try_from(SERVER_NAME)?, Box::new(stream) as Connection).await?;
        Ok(Stream::new(stream))
    };
    timeout(CONNECT_TIMEOUT, connect).await.unwrap_or_else(|_| Err(anyhow::anyhow!("timed out")))
}

impl LeaderProxy {
    /// `authority` is the certificate of the cluster's certificate authority, in PEM.
    pub(super) fn new(authority: &str) -> anyhow::Result<Self> {
        let mut roots = rustls::RootCertStore::empty();
        roots.add(CertificateDer::from_pem_slice(authority.as_bytes())?)?;
        let tls = rustls::ClientConfig::builder_with_provider(crate::crypto::provider());
        let tls = tls.with_safe_default_protocol_versions()?.with_root_certificates(roots).with_no_client_auth();
        let connector_for = |protocol: &[u8]| {
            let mut tls = tls.clone();
            tls.alpn_protocols = vec![protocol.to_vec()];
            Arc::new(tls).into()
        };
        Ok(Self { http1: connector_for(b"http/1.1"), http2: connector_for(b"h2"), shared: Mutex::default() })
    }

    /// Returns the shared connection. It is replaced if it has closed or the leader has changed.
    pub(super) async fn shared_connection(&self, peer: &Peer) -> anyhow::Result<LeaderConnection> {
        let mut shared = self.shared.lock().await;
        Ok(LeaderConnection::Http2(match &mut *shared {
            Some((term, sender)) if *term == peer.term && !sender.is_closed() => sender.clone(),
            stale => stale.insert((peer.term, self.connect(peer).await?)).1.clone(),
        }))
    }

    /// Opens a connection for one long-running request. On the shared connection, enough such requests would use up
    /// the limit on concurrent streams, and block all writes.
    pub(super) async fn dedicated_connection(&self, peer: &Peer, is_upgrade: bool) -> anyhow::Result<LeaderConnection> {
        if !is_upgrade {
            return self.connect(peer).await.map(LeaderConnection::Http2);
        }
        let (sender, connection) = http1::handshake(dial(&self.http1, peer).await?).await?;
        task::spawn(connection.with_upgrades());
        Ok(LeaderConnection::Http1(sender))
    }

    async fn connect(&self, peer: &Peer) -> anyhow::Result<http2::SendRequest<Body>> {
        let (sender, connection) = http2::Builder::new(TokioExecutor::new())
            .timer(TokioTimer::new())
            .keep_alive_interval(KEEP_ALIVE)
            .keep_alive_timeout(KEEP_ALIVE)
            .keep_alive_while_idle(true)
            .initial_stream_window_size(STREAM_WINDOW_BYTES)
            .initial_connection_window_size(CONNECTION_WINDOW_BYTES)
            .handshake(dial(&self.http2, peer).await?)
            .await?;
        task::spawn(connection);
        Ok(sender)
    }
}

/// Returns whether the request asks to switch to another protocol, such as WebSocket or SPDY.
pub(super) fn is_upgrade(request: &Request<Body>) -> bool {
    request.version() == Version::HTTP_11 && request.headers().contains_key(UPGRADE)
}

impl LeaderConnection {
    /// Forwards the request. After a protocol upgrade, it copies bytes both ways until the leader's term ends.
    pub(super) async fn send(self, peer: &Peer, mut request: Request<Body>) -> anyhow::Result<Response<Body>> {
        let version = request.version();
        request.headers_mut().remove(EXPECT);
        let mut response = match self {
            Self::Http2(mut sender) => {
                let host = request.headers_mut().remove(HOST).and_then(|host| host.as_bytes().try_into().ok());
                let host = request.uri().authority().cloned().or(host);
                let uri =
                    Uri::builder().scheme("https").authority(host.as_ref().map_or(SERVER_NAME, |host| host.as_str()));
                let path = request.uri().path_and_query().map_or("/", |path| path.as_str());
                *request.uri_mut() = uri.path_and_query(path).build()?;
                *request.version_mut() = Version::HTTP_2;
                sender.send_request(request).await?
            }
            Self::Http1(mut sender) => {
                let client = hyper::upgrade::on(&mut request);
                let mut response = sender.send_request(request).await?;
                if response.status() == StatusCode::SWITCHING_PROTOCOLS {
                    copy_after_upgrade(client, hyper::upgrade::on(&mut response), peer.ended.clone());
                }
                response
            }
        };
        *response.version_mut() = version;
        Ok(response.map(Body::new))
    }
}
