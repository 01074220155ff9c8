//! Opens connections for hyper's pool, and puts TLS on them.

use std::sync::Arc;
use std::task::{Context, Poll};

use anyhow::anyhow;
use futures::future::BoxFuture;
use rustls::pki_types::ServerName;
use tokio_rustls::TlsConnector;

use super::address::{HTTPS_PORT, ServiceRoute};
use super::describe;
use crate::dialer::{Backend, Dialer, Stream};

/// Connects to a webhook, or to the target of its redirect.
#[derive(Clone)]
pub(super) struct Connector {
    route: Option<ServiceRoute>,
    tls: TlsConnector,
    dialer: Arc<Dialer>,
}

impl Connector {
    pub(super) fn new(route: Option<ServiceRoute>, tls: rustls::ClientConfig, dialer: Arc<Dialer>) -> Self {
        Self { route, tls: Arc::new(tls).into(), dialer }
    }

    async fn connect(self, url: http::Uri) -> anyhow::Result<Stream> {
        // Only a redirect can lead to plain HTTP.
        let is_plain = url.scheme_str() == Some("http");
        let host = url.host().unwrap_or_default().trim_matches(['[', ']']);
        let port = url.port_u16().unwrap_or(if is_plain { 80 } else { HTTPS_PORT });
        let backend = match &self.route {
            Some(route) if route.service.host() == host && route.service.port == port => route.backend.clone(),
            _ => Backend::Host { host: host.to_owned(), port },
        };
        let stream = self.dialer.connect(&backend).await.map_err(|error| match &self.route {
            Some(route) => describe(&error, &route.service),
            None => error.into(),
        })?;
        if is_plain {
            return Ok(Stream::new(stream));
        }
        // As in Kubernetes, a Service's name must be in the certificate wherever it redirects to.
        let tls_name = self.route.map_or_else(|| host.to_owned(), |route| route.service.host());
        let stream = self.tls.connect(ServerName::try_from(tls_name)?, stream).await;
        let stream = stream.map_err(|error| match error.get_ref().and_then(|inner| inner.downcast_ref()) {
            // Use the verifier's message directly, because rustls would prefix it with "unexpected error".
            Some(rustls::Error::General(message)) => anyhow!("tls: {message}"),
            _ => anyhow!("tls: {error}"),
        })?;
        Ok(Stream::new(stream))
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
