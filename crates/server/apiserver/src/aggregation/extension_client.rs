//! Calls extension API servers through their Services.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, anyhow};
use coracle_json::Value;
use coracle_registry::api_services::ServiceReference;
use coracle_registry::attributes::User;
use http::header::{ACCEPT, HOST};
use http::{Request, Response, StatusCode};
use tokio_util::sync::CancellationToken;
use tonic::body::Body;

use super::front_proxy::{self, FrontProxy};
use crate::dialer::{Dialer, ServicePort};
use crate::limits::collect_body;
use crate::reverse_proxy;
use crate::webhook::trust;

/// How long a server has to send a document that this server asks for on its own behalf.
const DOCUMENT_TIMEOUT: Duration = Duration::from_secs(5);
const MAX_DOCUMENT_BYTES: usize = 64 << 20;

/// Sends requests as the front proxy.
pub(crate) struct ExtensionClient {
    pub(crate) dialer: Arc<Dialer>,
    pub(crate) front_proxy: FrontProxy,
    /// Whether the gate `RemoteRequestHeaderUID` is on.
    pub(crate) sends_uid: bool,
    /// This is cancelled when the server stops.
    pub(crate) closing: CancellationToken,
}

pub(super) fn service_port(service: &ServiceReference) -> ServicePort {
    ServicePort { namespace: service.key.namespace.clone(), name: service.key.name.clone(), port: service.port }
}

impl ExtensionClient {
    /// Sends a request on behalf of `user`, and returns once the head of the response has arrived.
    pub(crate) async fn send(
        &self,
        service: &ServiceReference,
        user: &User,
        mut request: Request<Body>,
    ) -> anyhow::Result<Response<Body>> {
        let port = service_port(service);
        let host = port.host();
        request.headers_mut().insert(HOST, format!("{host}:{}", port.port).parse()?);
        front_proxy::set_user(request.headers_mut(), user, self.sends_uid)?;
        let connection = self.dialer.connect_service(&port).await?;
        let mut tls = service.ca_bundle.as_deref().map_or_else(trust::unverified_tls, trust::tls)?;
        tls.client_auth_cert_resolver = self.front_proxy.client_certificate()?;
        reverse_proxy::exchange(connection, Some((tls, &host)), request, &self.closing).await
    }

    /// Reads a path on this server's own behalf, and returns the status code and the body.
    pub(super) async fn get(
        &self,
        service: &ServiceReference,
        path: &str,
        accept: &str,
    ) -> anyhow::Result<(StatusCode, Vec<u8>)> {
        let read = async {
            let request = Request::get(path).header(ACCEPT, accept).body(Body::empty())?;
            let (head, body) = self.send(service, &User::admin("system:kube-aggregator"), request).await?.into_parts();
            let bytes = collect_body(body, MAX_DOCUMENT_BYTES).await.map_err(anyhow::Error::from_boxed)?;
            anyhow::Ok((head.status, bytes))
        };
        let timed_out = |_| Err(anyhow!("no answer in {DOCUMENT_TIMEOUT:?}"));
        tokio::time::timeout(DOCUMENT_TIMEOUT, read).await.unwrap_or_else(timed_out)
    }

    /// Reads a JSON object, such as a discovery or OpenAPI document.
    pub(crate) async fn document(&self, service: &ServiceReference, path: &str, accept: &str) -> anyhow::Result<Value> {
        let (code, bytes) = self.get(service, path, accept).await?;
        anyhow::ensure!(code == StatusCode::OK, "bad status from {path}: {code}");
        serde_json::from_slice(&bytes)
            .ok()
            .filter(Value::is_object)
            .with_context(|| format!("{path} is no JSON object"))
    }
}
