//! Runs the handler of a probe or a lifecycle hook: a command, an HTTP request, a TCP connection, a gRPC check or a
//! sleep.

use std::future::ready;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, ensure};
use coracle_agent::runtime::RuntimeFuture;
use coracle_api::{Clock, IntOrString, Version};
use coracle_objects::pod::ContainerPort;
use http::header::{ACCEPT, CONNECTION, HOST, USER_AGENT};
use http::{HeaderValue, Request};
use hyper_util::rt::TokioIo;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::{DigitallySignedStruct, SignatureScheme};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio_util::task::AbortOnDropHandle;
use tonic_health::pb::HealthCheckRequest;
use tonic_health::pb::health_check_response::ServingStatus;
use tonic_health::pb::health_client::HealthClient;

use crate::pod_context::PodContext;
use crate::pod_spec::{Endpoint, Handler};

/// What a runtime does for the probes, the hooks and the stop of one container instance.
pub trait Instance: Send + Sync {
    /// The pod that the instance belongs to.
    fn pod(&self) -> &PodContext;

    /// Runs a command in the container. It fails with the command's output unless the exit code is 0.
    fn run_command(&self, command: Vec<String>) -> RuntimeFuture<'_>;

    /// Like [`Self::run_command`], for the probe of this kind. The command is killed after `timeout`.
    fn run_probe_command(&self, kind: &'static str, command: Vec<String>, timeout: Duration) -> RuntimeFuture<'_>;

    /// Connects to a port of the pod's address, or of the host that a handler names.
    fn connect<'a>(&'a self, host: &'a str, port: u16) -> RuntimeFuture<'a, TcpStream>;

    /// Sends the stop signal.
    fn terminate(&self) -> RuntimeFuture<'_>;

    /// Sends SIGKILL.
    fn kill(&self) -> RuntimeFuture<'_>;
}

/// Runs handlers against one container instance.
pub(crate) struct HandlerRunner {
    pub(crate) instance: Arc<dyn Instance>,
    /// The container's ports, for a handler that names one.
    pub(crate) ports: Vec<ContainerPort>,
}

impl HandlerRunner {
    /// Runs the handler of a probe once.
    pub(crate) async fn run_probe(
        &self,
        kind: &'static str,
        handler: &Handler,
        timeout: Duration,
    ) -> anyhow::Result<()> {
        match &handler.exec {
            Some(exec) => self.instance.run_probe_command(kind, exec.command.clone(), timeout).await,
            None => tokio::time::timeout(timeout, self.run(handler))
                .await
                .context(format!("timed out after {timeout:?}"))?,
        }
    }

    /// Runs a handler without a timeout.
    pub(crate) async fn run(&self, handler: &Handler) -> anyhow::Result<()> {
        if let Some(action) = &handler.exec {
            self.instance.run_command(action.command.clone()).await?;
        } else if let Some(endpoint) = &handler.http_get {
            let address = self.address(endpoint)?;
            http_get(endpoint, self.connect(&address).await?, address, self.instance.pod().node.profile.version())
                .await?;
        } else if let Some(endpoint) = &handler.tcp_socket {
            self.connect(&self.address(endpoint)?).await?;
        } else if let Some(endpoint) = &handler.grpc {
            let address = self.address(endpoint)?;
            let mut stream = Some(TokioIo::new(self.connect(&address).await?));
            let connector = tower::service_fn(move |_| ready(stream.take().context("the connection was lost")));
            let url = format!("http://{}:{}", address.0, address.1);
            let channel = tonic::transport::Endpoint::from_shared(url)?.connect_with_connector(connector).await?;
            let request = HealthCheckRequest { service: endpoint.service.clone() };
            let status = HealthClient::new(channel).check(request).await?.into_inner().status();
            ensure!(status == ServingStatus::Serving, "the service is {}", status.as_str_name());
        } else if let Some(sleep) = &handler.sleep {
            Clock::system().sleep(Duration::from_secs(sleep.seconds)).await;
        }
        Ok(())
    }

    async fn connect(&self, (host, port): &(String, u16)) -> anyhow::Result<TcpStream> {
        self.instance.connect(host, *port).await.with_context(|| format!("cannot connect to {host}:{port}"))
    }

    /// Returns the host and the port that a handler connects to.
    fn address(&self, endpoint: &Endpoint) -> anyhow::Result<(String, u16)> {
        let port = match &endpoint.port {
            IntOrString::Int(number) => *number,
            IntOrString::String(name) => {
                let port = self.ports.iter().find(|port| port.name == *name);
                port.with_context(|| format!("the container has no port named {name:?}"))?.container_port
            }
        };
        let host = if endpoint.host.is_empty() { self.instance.pod().ip.to_string() } else { endpoint.host.clone() };
        Ok((host, port.try_into()?))
    }
}

/// Sends the kubelet's probe request. Any status from 200 to 399 is a success.
async fn http_get(
    endpoint: &Endpoint,
    stream: TcpStream,
    address: (String, u16),
    version: Version,
) -> anyhow::Result<()> {
    let path = format!("/{}", endpoint.path.strip_prefix('/').unwrap_or(&endpoint.path)).replace(' ', "%20");
    let headers = endpoint.http_headers.iter();
    let request = headers.fold(Request::get(path), |request, header| {
        request.header(&header.name, header.value.as_deref().unwrap_or(""))
    });
    let mut request = request.body(String::new())?;
    let host = format!("{}:{}", address.0, address.1);
    let agent = format!("kube-probe/{version}");
    for (name, value) in [(HOST, &*host), (USER_AGENT, &*agent), (ACCEPT, "*/*"), (CONNECTION, "close")] {
        request.headers_mut().entry(name).or_insert(HeaderValue::from_str(value)?);
    }
    let code = if endpoint.scheme == "HTTPS" {
        let server = ServerName::try_from(address.0)?;
        send_http(
            tokio_rustls::TlsConnector::from(Arc::new(NoCertificateVerification::config()?))
                .connect(server, stream)
                .await?,
            request,
        )
        .await?
    } else {
        send_http(stream, request).await?
    };
    ensure!((200..400).contains(&code), "HTTP probe failed with statuscode: {code}");
    Ok(())
}

async fn send_http(
    stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
    request: Request<String>,
) -> anyhow::Result<u16> {
    let (mut sender, connection) = hyper::client::conn::http1::handshake(TokioIo::new(stream)).await?;
    let _connection = AbortOnDropHandle::new(tokio::spawn(connection));
    Ok(sender.send_request(request).await?.status().as_u16())
}

/// Accepts any certificate, as the kubelet does. A probe asks whether the server responds, not who it is.
#[derive(Debug)]
struct NoCertificateVerification(Vec<SignatureScheme>);

impl NoCertificateVerification {
    #[expect(deprecated, reason = "ring lacks post-quantum key exchange, but builds with a C compiler alone")]
    fn config() -> Result<rustls::ClientConfig, rustls::Error> {
        let crypto = rustls::crypto::ring::default_provider();
        let verifier = Arc::new(Self(crypto.signature_verification_algorithms.supported_schemes()));
        let builder =
            rustls::ClientConfig::builder_with_provider(crypto.into()).with_safe_default_protocol_versions()?;
        Ok(builder.dangerous().with_custom_certificate_verifier(verifier).with_no_client_auth())
    }
}

type SignatureResult = Result<HandshakeSignatureValid, rustls::Error>;

impl ServerCertVerifier for NoCertificateVerification {
    fn verify_server_cert(
        &self,
        _: &CertificateDer,
        _: &[CertificateDer],
        _: &ServerName,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(&self, _: &[u8], _: &CertificateDer, _: &DigitallySignedStruct) -> SignatureResult {
        Ok(HandshakeSignatureValid::assertion())
    }

    fn verify_tls13_signature(&self, _: &[u8], _: &CertificateDer, _: &DigitallySignedStruct) -> SignatureResult {
        Ok(HandshakeSignatureValid::assertion())
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.0.clone()
    }
}
