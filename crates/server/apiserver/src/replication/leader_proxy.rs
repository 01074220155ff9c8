//! Passing a request on to the writer as it is, and its reply back.

use std::sync::Arc;
use std::time::Duration;

use coracle_store::Peer;
use http::header::{EXPECT, HOST, UPGRADE};
use http::{Request, Response, StatusCode, Uri, Version};
use hyper::client::conn::{http1, http2};
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName};
use tokio::net::TcpStream;
use tokio::sync::Mutex;
use tokio::time::timeout;
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;
use tonic::body::Body;

/// In every server's certificate, whatever its address.
const SERVER_NAME: &str = "kubernetes";
const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
/// For a writer that etcd can still reach and this server cannot. It is given up after twice this.
const KEEP_ALIVE: Duration = Duration::from_secs(4);
const STREAM_WINDOW_BYTES: u32 = 256 << 10;
/// More than all streams' windows together, so that callers who do not read their replies hold up no others.
const CONNECTION_WINDOW_BYTES: u32 = 1 << 30;

pub(super) struct LeaderProxy {
    http1: TlsConnector,
    http2: TlsConnector,
    /// The connection for writes, and the term of the writer at its other end.
    shared: Mutex<Option<(i64, http2::SendRequest<Body>)>>,
}

pub(super) enum Line {
    /// A protocol upgrade needs HTTP/1.
    One(http1::SendRequest<Body>),
    Two(http2::SendRequest<Body>),
}

async fn dial(tls: &TlsConnector, peer: &Peer) -> anyhow::Result<TokioIo<TlsStream<TcpStream>>> {
    let connect = async {
        let stream = TcpStream::connect(&*peer.address).await?;
        stream.set_nodelay(true)?;
        Ok(TokioIo::new(tls.connect(ServerName::try_from(SERVER_NAME)?, stream).await?))
    };
    timeout(CONNECT_TIMEOUT, connect).await.unwrap_or_else(|_| Err(anyhow::anyhow!("timed out")))
}

impl LeaderProxy {
    pub(super) fn new(authority: &str) -> anyhow::Result<Self> {
        let mut roots = rustls::RootCertStore::empty();
        roots.add(CertificateDer::from_pem_slice(authority.as_bytes())?)?;
        let tls = rustls::ClientConfig::builder_with_provider(crate::crypto::provider());
        let tls = tls.with_safe_default_protocol_versions()?.with_root_certificates(roots).with_no_client_auth();
        let speaking = |protocol: &[u8]| {
            let mut tls = tls.clone();
            tls.alpn_protocols = vec![protocol.to_vec()];
            Arc::new(tls).into()
        };
        Ok(Self { http1: speaking(b"http/1.1"), http2: speaking(b"h2"), shared: Mutex::default() })
    }

    pub(super) async fn shared(&self, peer: &Peer) -> anyhow::Result<Line> {
        let mut shared = self.shared.lock().await;
        Ok(Line::Two(match &mut *shared {
            Some((term, sender)) if *term == peer.term && !sender.is_closed() => sender.clone(),
            stale => stale.insert((peer.term, self.connect(peer).await?)).1.clone(),
        }))
    }

    /// For a request that lasts, so that any number of them leave the shared connection's streams to writes.
    pub(super) async fn apart(&self, peer: &Peer, upgrades: bool) -> anyhow::Result<Line> {
        if !upgrades {
            return self.connect(peer).await.map(Line::Two);
        }
        let (sender, connection) = http1::handshake(dial(&self.http1, peer).await?).await?;
        tokio::spawn(connection.with_upgrades());
        Ok(Line::One(sender))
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
        tokio::spawn(connection);
        Ok(sender)
    }
}

pub(super) fn upgrades(request: &Request<Body>) -> bool {
    request.version() == Version::HTTP_11 && request.headers().contains_key(UPGRADE)
}

impl Line {
    pub(super) async fn send(self, peer: &Peer, mut request: Request<Body>) -> anyhow::Result<Response<Body>> {
        let version = request.version();
        request.headers_mut().remove(EXPECT);
        let mut response = match self {
            Self::Two(mut sender) => {
                let host = request.headers_mut().remove(HOST).and_then(|host| host.as_bytes().try_into().ok());
                let host = request.uri().authority().cloned().or(host);
                let uri =
                    Uri::builder().scheme("https").authority(host.as_ref().map_or(SERVER_NAME, |host| host.as_str()));
                let path = request.uri().path_and_query().map_or("/", |path| path.as_str());
                (*request.uri_mut(), *request.version_mut()) = (uri.path_and_query(path).build()?, Version::HTTP_2);
                sender.send_request(request).await?
            }
            Self::One(mut sender) => {
                let caller = hyper::upgrade::on(&mut request);
                let mut response = sender.send_request(request).await?;
                if response.status() == StatusCode::SWITCHING_PROTOCOLS {
                    let writer = hyper::upgrade::on(&mut response);
                    let splice = async move {
                        let (mut caller, mut writer) = (TokioIo::new(caller.await?), TokioIo::new(writer.await?));
                        anyhow::Ok(tokio::io::copy_bidirectional(&mut caller, &mut writer).await?)
                    };
                    tokio::spawn(peer.ended.clone().run_until_cancelled_owned(splice));
                }
                response
            }
        };
        *response.version_mut() = version;
        Ok(response.map(Body::new))
    }
}
