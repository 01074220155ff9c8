//! Opens connections for hyper's pool. It refuses to connect to the cluster's Service and pod ranges.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use anyhow::{anyhow, ensure};
use futures::future::BoxFuture;
use hyper::rt::{Read, ReadBufCursor, Write};
use hyper_util::client::legacy::connect::{Connected, Connection};
use hyper_util::rt::TokioIo;
use ipnet::Ipv4Net;
use rustls::pki_types::ServerName;
use tokio::net::{TcpStream, lookup_host};
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;
use tokio_util::either::Either;

use super::address::{HTTPS_PORT, ServiceRoute};

/// Connects to a webhook, or to the target of its redirect.
#[derive(Clone)]
pub(super) struct Connector {
    route: Option<ServiceRoute>,
    tls: TlsConnector,
    cluster_ranges: ClusterRanges,
}

/// The cluster's Service and pod ranges. These addresses are virtual, so on the host's network they may belong to an
/// unrelated machine.
#[derive(Clone, Copy)]
pub(super) struct ClusterRanges {
    pub(super) services: Ipv4Net,
    pub(super) pods: Option<Ipv4Net>,
}

impl ClusterRanges {
    /// Fails if `address` is in one of the ranges.
    fn ensure_outside(self, address: &SocketAddr) -> anyhow::Result<()> {
        let IpAddr::V4(ip) = address.ip().to_canonical() else { return Ok(()) };
        ensure!(!self.services.contains(&ip), "a cluster IP is never dialled; see --webhook-service");
        ensure!(
            !self.pods.is_some_and(|pods| pods.contains(&ip)),
            "a pod's address is never dialled, and {ip} is in --cluster-cidr; see --webhook-service"
        );
        Ok(())
    }
}

impl Connector {
    pub(super) fn new(route: Option<ServiceRoute>, tls: rustls::ClientConfig, cluster_ranges: ClusterRanges) -> Self {
        Self { route, tls: Arc::new(tls).into(), cluster_ranges }
    }

    async fn connect(self, url: http::Uri) -> anyhow::Result<Stream> {
        // Only a redirect can lead to plain HTTP.
        let is_plain = url.scheme_str() == Some("http");
        let host = url.host().unwrap_or_default().trim_matches(['[', ']']);
        let port = url.port_u16().unwrap_or(if is_plain { 80 } else { HTTPS_PORT });
        let addresses: Vec<SocketAddr> = match &self.route {
            Some(route) if route.host == host && route.port == port => vec![route.address],
            _ => lookup_host((host, port)).await?.collect(),
        };
        addresses.iter().try_for_each(|address| self.cluster_ranges.ensure_outside(address))?;
        let stream = TcpStream::connect(&*addresses).await.map_err(|error| match error.kind() {
            // The error kind's message is in lower case, which is the wording that clients match on.
            io::ErrorKind::ConnectionRefused => error.kind().into(),
            _ => error,
        })?;
        stream.set_nodelay(true)?;
        if is_plain {
            return Ok(Stream(TokioIo::new(Either::Right(stream))));
        }
        // As in Kubernetes, a Service's name must be in the certificate wherever it redirects to.
        let tls_name = self.route.map_or_else(|| host.to_owned(), |route| route.host);
        let stream = self.tls.connect(ServerName::try_from(tls_name)?, stream).await;
        let stream = stream.map_err(|error| match error.get_ref().and_then(|inner| inner.downcast_ref()) {
            // Use the verifier's message directly, because rustls would prefix it with "unexpected error".
            Some(rustls::Error::General(message)) => anyhow!("tls: {message}"),
            _ => anyhow!("tls: {error}"),
        })?;
        Ok(Stream(TokioIo::new(Either::Left(stream))))
    }
}

impl tower::Service<http::Uri> for Connector {
    type Response = Stream;
    type Error = anyhow::Error;
    type Future = BoxFuture<'static, anyhow::Result<Stream>>;

    fn poll_ready(&mut self, _: &mut Context) -> Poll<anyhow::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, url: http::Uri) -> Self::Future {
        Box::pin(self.clone().connect(url))
    }
}

/// A TLS or plain TCP connection to a webhook.
pub(super) struct Stream(TokioIo<Either<TlsStream<TcpStream>, TcpStream>>);

impl Connection for Stream {
    fn connected(&self) -> Connected {
        Connected::new()
    }
}

impl Read for Stream {
    fn poll_read(mut self: Pin<&mut Self>, context: &mut Context, buffer: ReadBufCursor) -> Poll<io::Result<()>> {
        match Pin::new(&mut self.0).poll_read(context, buffer) {
            // Python's servers close the connection without a TLS close_notify. Ignoring that is safe, because
            // truncated JSON still fails to parse.
            Poll::Ready(Err(error)) if error.kind() == io::ErrorKind::UnexpectedEof => Poll::Ready(Ok(())),
            read => read,
        }
    }
}

impl Write for Stream {
    fn poll_write(mut self: Pin<&mut Self>, context: &mut Context, bytes: &[u8]) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.0).poll_write(context, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_shutdown(context)
    }
}
