//! How calls reach the API server: over TLS, or directly within one process.

mod failover;
mod trust;

use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use anyhow::Context as _;
use bytes::Bytes;
use coracle_api::{CLOCK_OFFSET_HEADER, Clock};
use coracle_kubeconfig::Kubeconfig;
use http::header::{AUTHORIZATION, USER_AGENT};
use http::{HeaderValue, Request, Response};
use tonic::body::Body;
use tonic::transport::{ClientTlsConfig, Endpoint, Identity};
use tower::util::BoxCloneSyncService;
use tower::{BoxError, Service, ServiceExt};

use self::failover::Failover;
use self::trust::Verifier;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// A connection that a partition left open is noticed after at most twice this.
const KEEP_ALIVE_INTERVAL: Duration = Duration::from_secs(10);

pub(crate) type BoxedService = BoxCloneSyncService<Request<Body>, Response<Body>, BoxError>;

/// A connection to the API server, with the credentials that are sent on each call.
#[derive(Clone)]
pub struct Transport {
    service: BoxedService,
    /// This is `None` for a user who has only a client certificate.
    authorization: Option<HeaderValue>,
    program: Option<HeaderValue>,
}

impl Transport {
    /// Connects to the kubeconfig's server on first use, and again whenever the connection is lost.
    pub fn dial(kubeconfig: &Kubeconfig) -> anyhow::Result<Self> {
        Self::dial_any(kubeconfig, std::slice::from_ref(&kubeconfig.server))
    }

    /// Like [`Self::dial`], but connects to the first of `servers` that answers.
    pub fn dial_any(kubeconfig: &Kubeconfig, servers: &[String]) -> anyhow::Result<Self> {
        let verifier = Arc::new(Verifier::new(&kubeconfig.authority).context("cannot use the certificate authority")?);
        let mut tls = ClientTlsConfig::new();
        if let Some(certificate) = &kubeconfig.client_certificate {
            tls = tls.identity(Identity::from_pem(&certificate.chain, &certificate.key));
        }
        if let Some(name) = &kubeconfig.tls_server_name {
            tls = tls.domain_name(name);
        }
        let endpoint = |server: &String| {
            anyhow::ensure!(server.starts_with("https://"), "the server {server:?} must be an https:// URL");
            Ok(Endpoint::from_shared(server.clone())
                .with_context(|| format!("the server {server:?} is not a URL"))?
                .tls_config_with_verifier(tls.clone(), verifier.clone())
                .context("cannot use the client certificate")?
                .connect_timeout(CONNECT_TIMEOUT)
                .http2_keep_alive_interval(KEEP_ALIVE_INTERVAL)
                .keep_alive_timeout(KEEP_ALIVE_INTERVAL))
        };
        let endpoints: Vec<Endpoint> = servers.iter().map(endpoint).collect::<anyhow::Result<_>>()?;
        if let [only] = &endpoints[..] {
            return Self::direct(only.connect_lazy(), &kubeconfig.token);
        }
        let failover = Failover::new(endpoints);
        Self::direct(tower::service_fn(move |request| failover.clone().call(request)), &kubeconfig.token)
    }

    /// Hands each call to `service`, such as an API server in the same process.
    pub fn direct<S, B>(service: S, token: &str) -> anyhow::Result<Self>
    where
        S: Service<Request<Body>, Response = Response<B>, Future: Send, Error: Into<BoxError>>,
        S: Clone + Send + Sync + 'static,
        B: http_body::Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
    {
        let mut authorization = HeaderValue::try_from(format!("Bearer {token}")).context("the token is malformed")?;
        authorization.set_sensitive(true);
        let service = BoxedService::new(service.map_response(|response| response.map(Body::new)).map_err(Into::into));
        Ok(Self { service, authorization: (!token.is_empty()).then_some(authorization), program: None })
    }

    /// Advances `clock` whenever a response shows that the server's clock was advanced. Otherwise a component in
    /// another process would find timestamps in its future.
    pub fn with_clock_sync(self, clock: Clock) -> Self {
        let sync_clock = move |response: Response<Body>| {
            let micros =
                response.headers().get(CLOCK_OFFSET_HEADER).and_then(|value| value.to_str().ok()?.parse().ok());
            if let Some(offset) = micros.map(Duration::from_micros).filter(|offset| *offset > clock.offset()) {
                drop(clock.jump_to(offset));
            }
            response
        };
        self.wrap(|service| BoxedService::new(service.map_response(sync_clock)))
    }

    /// Replaces the underlying service with one that wraps it.
    pub(crate) fn wrap(self, wrapper: impl FnOnce(BoxedService) -> BoxedService) -> Self {
        Self { service: wrapper(self.service), ..self }
    }

    /// Sends `name` as the user agent, by which the server tells the test kit from the code under test.
    pub fn with_program(self, name: &'static str) -> Self {
        Self { program: Some(HeaderValue::from_static(name)), ..self }
    }
}

impl Service<Request<Body>> for Transport {
    type Response = Response<Body>;
    type Error = BoxError;
    type Future = <BoxedService as Service<Request<Body>>>::Future;

    fn poll_ready(&mut self, context: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        self.service.poll_ready(context)
    }

    fn call(&mut self, mut request: Request<Body>) -> Self::Future {
        if let Some(authorization) = &self.authorization {
            request.headers_mut().insert(AUTHORIZATION, authorization.clone());
        }
        if let Some(program) = &self.program {
            request.headers_mut().insert(USER_AGENT, program.clone());
        }
        self.service.call(request)
    }
}
