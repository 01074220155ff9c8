//! Runs the handler of a probe or a lifecycle hook: a command, an HTTP request, a TCP connection, a gRPC check or a
//! sleep.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, anyhow, bail, ensure};
use coracle_api::{Clock, IntOrString};
use coracle_objects::pod::ContainerPort;
use coracle_proto::v1::ExecSession;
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

use crate::exec;
use crate::pod_sandbox::PodSandbox;
use crate::pod_spec::{Endpoint, Handler};

/// How long Docker may take to start a probe's command, or to end one that was killed.
const DOCKER_TIMEOUT: Duration = Duration::from_secs(30);

/// Runs handlers against one container instance.
pub(crate) struct HandlerRunner {
    pub(crate) sandbox: Arc<PodSandbox>,
    /// The instance's Docker ID.
    pub(crate) container_id: String,
    /// The container's ports, for a handler that names one.
    pub(crate) ports: Vec<ContainerPort>,
}

impl HandlerRunner {
    /// Runs a probe's handler once.
    ///
    /// `timed_out_exec` holds the ID of the probe's last command for as long as that command has timed out and may
    /// still be running. The next command does not start before it has ended, so that they cannot pile up.
    pub(crate) async fn run_probe(
        &self,
        handler: &Handler,
        timeout: Duration,
        timed_out_exec: &mut Option<String>,
    ) -> anyhow::Result<()> {
        let result = match &handler.exec {
            Some(exec) => self.run_probe_command(exec.command.clone(), timeout, timed_out_exec).await,
            None => tokio::time::timeout(timeout, self.run(handler))
                .await
                .context(format!("timed out after {timeout:?}"))?,
        };
        if let Some(exec_id) = timed_out_exec.clone() {
            let node_state = self.sandbox.node_state.clone();
            let container = self.container_id.clone();
            // In a task of its own, the kill neither delays the probe's result nor is cancelled halfway.
            tokio::spawn(async move {
                if let Err(error) = exec::kill(&node_state, &container, &exec_id).await {
                    tracing::debug!(container, "cannot kill a probe's command: {error:#}");
                }
            });
        }
        result
    }

    /// Runs a probe's command. As under containerd, the timeout counts from when the command has started.
    async fn run_probe_command(
        &self,
        command: Vec<String>,
        timeout: Duration,
        timed_out_exec: &mut Option<String>,
    ) -> anyhow::Result<()> {
        let engine = &self.sandbox.node_state.engine;
        if let Some(last) = timed_out_exec
            && tokio::time::timeout(DOCKER_TIMEOUT, exec::wait_for_exit(engine, last)).await.is_err()
        {
            bail!("the command that last timed out is still running");
        }
        *timed_out_exec = None;
        let mut started =
            exec::start(engine, &self.container_id, ExecSession { command, stdin: false, tty: false }).await?;
        let id = started.id.clone();
        let deadline = async {
            let _ = tokio::time::timeout(DOCKER_TIMEOUT, exec::wait_for_start(engine, &id)).await;
            Clock::system().sleep(timeout).await;
        };
        tokio::select! {
            biased;
            output = started.read_output() => exec::require_success(engine,&id, output?).await.map(drop),
            () = deadline => {
                *timed_out_exec = Some(id.clone());
                Err(anyhow!("command timed out after {timeout:?}"))
            }
        }
    }

    /// Runs a handler without a timeout.
    pub(crate) async fn run(&self, handler: &Handler) -> anyhow::Result<()> {
        if let Some(action) = &handler.exec {
            exec::run(&self.sandbox.node_state.engine, &self.container_id, action.command.clone(), &[]).await?;
        } else if let Some(endpoint) = &handler.http_get {
            http_get(endpoint, self.address(endpoint)?).await?;
        } else if let Some(endpoint) = &handler.tcp_socket {
            connect(&self.address(endpoint)?).await?;
        } else if let Some(endpoint) = &handler.grpc {
            let (host, port) = self.address(endpoint)?;
            let channel = tonic::transport::Endpoint::from_shared(format!("http://{host}:{port}"))?.connect().await?;
            let request = HealthCheckRequest { service: endpoint.service.clone() };
            let status = HealthClient::new(channel).check(request).await?.into_inner().status();
            ensure!(status == ServingStatus::Serving, "the service is {}", status.as_str_name());
        } else if let Some(sleep) = &handler.sleep {
            Clock::system().sleep(Duration::from_secs(sleep.seconds)).await;
        }
        Ok(())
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
        let host = if endpoint.host.is_empty() { self.sandbox.ip.to_string() } else { endpoint.host.clone() };
        Ok((host, port.try_into()?))
    }
}

async fn connect((host, port): &(String, u16)) -> anyhow::Result<TcpStream> {
    TcpStream::connect((host.as_str(), *port)).await.with_context(|| format!("cannot connect to {host}:{port}"))
}

/// Sends the kubelet's probe request. Any status from 200 to 399 is a success.
async fn http_get(endpoint: &Endpoint, address: (String, u16)) -> anyhow::Result<()> {
    let path = format!("/{}", endpoint.path.strip_prefix('/').unwrap_or(&endpoint.path)).replace(' ', "%20");
    let headers = endpoint.http_headers.iter();
    let request = headers.fold(Request::get(path), |request, header| {
        request.header(&header.name, header.value.as_deref().unwrap_or(""))
    });
    let mut request = request.body(String::new())?;
    let host = format!("{}:{}", address.0, address.1);
    for (name, value) in [(HOST, &*host), (USER_AGENT, "kube-probe/1.34"), (ACCEPT, "*/*"), (CONNECTION, "close")] {
        request.headers_mut().entry(name).or_insert(HeaderValue::from_str(value)?);
    }
    let stream = connect(&address).await?;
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
