//! Requests to Docker over TLS.
//!
//! bollard's own TLS also trusts the system's certificate authorities, and sends no client certificate if it cannot
//! read one. The `docker` command trusts `ca.pem` alone, and so does this.

use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, ensure};
use bollard::BollardRequest;
use bollard::errors::Error;
use http::header::HOST;
use http::{HeaderValue, Response};
use hyper::body::Incoming;
use hyper_util::rt::TokioIo;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName};
use rustls::{ClientConfig, RootCertStore};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;

/// Sends bollard's requests to one engine.
#[derive(Clone)]
pub(crate) struct TlsTransport {
    connector: TlsConnector,
    name: ServerName<'static>,
    port: u16,
}

impl TlsTransport {
    /// Loads the certificates. `dir` holds `ca.pem`, and also `cert.pem` and `key.pem` if the client has a certificate.
    pub(crate) fn new(host: &str, port: u16, dir: &Path) -> anyhow::Result<Self> {
        let name = ServerName::try_from(host.to_owned()).with_context(|| format!("{host:?} is not a host name"))?;
        Ok(Self { connector: Arc::new(client_config(dir)?).into(), name, port })
    }

    /// Opens a connection to the engine.
    pub(crate) async fn connect(self) -> std::io::Result<TlsStream<TcpStream>> {
        let stream = TcpStream::connect((&*self.name.to_str(), self.port)).await?;
        stream.set_nodelay(true)?;
        self.connector.connect(self.name, stream).await
    }

    /// Sends one request. Each has a connection of its own, because an exec or an attach takes its connection over.
    pub(crate) async fn send(self, mut request: BollardRequest) -> Result<Response<Incoming>, Error> {
        let stream = self.connect().await?;
        let (mut sender, connection) = hyper::client::conn::http1::handshake(TokioIo::new(stream)).await?;
        tokio::spawn(connection.with_upgrades());

        let uri = std::mem::take(request.uri_mut()).into_parts();
        let host = uri.authority.and_then(|authority| HeaderValue::from_str(authority.as_str()).ok());
        request.headers_mut().extend(host.map(|host| (HOST, host)));
        *request.uri_mut() = uri.path_and_query.map(Into::into).unwrap_or_default();
        Ok(sender.send_request(request).await?)
    }
}

#[expect(deprecated, reason = "ring lacks post-quantum key exchange, but builds with a C compiler alone")]
fn client_config(dir: &Path) -> anyhow::Result<ClientConfig> {
    let mut roots = RootCertStore::empty();
    for authority in certificates(&dir.join("ca.pem"))? {
        roots.add(authority).context("ca.pem holds a certificate that is not valid")?;
    }
    let crypto = rustls::crypto::ring::default_provider();
    let builder = ClientConfig::builder_with_provider(crypto.into()).with_safe_default_protocol_versions()?;
    let builder = builder.with_root_certificates(roots);
    let certificate = dir.join("cert.pem");
    let key = dir.join("key.pem");
    if !certificate.exists() && !key.exists() {
        return Ok(builder.with_no_client_auth());
    }
    let key = PrivateKeyDer::from_pem_file(&key).with_context(|| format!("cannot read {}", key.display()))?;
    builder.with_client_auth_cert(certificates(&certificate)?, key).context("cannot use cert.pem with key.pem")
}

fn certificates(path: &Path) -> anyhow::Result<Vec<CertificateDer<'static>>> {
    let read = CertificateDer::pem_file_iter(path).and_then(Iterator::collect);
    let certificates: Vec<_> = read.with_context(|| format!("cannot read {}", path.display()))?;
    ensure!(!certificates.is_empty(), "{} holds no certificate", path.display());
    Ok(certificates)
}
