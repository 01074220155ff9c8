//! What a probe or a hook does: a command, a request, a connection or a wait.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, anyhow, bail, ensure};
use coracle_api::{Clock, IntOrString};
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

use crate::container_worker::Ward;
use crate::pod_spec::{Action, Endpoint};

/// How long Docker may take to start a probe's command, or to end one that was killed.
const DOCKER_TIMEOUT: Duration = Duration::from_secs(30);

impl Ward {
    /// `overdue` is the ID of the probe's last command, for as long as that has timed out and may still be running.
    pub(crate) async fn act_within(
        &self,
        action: &Action,
        timeout: Duration,
        overdue: &mut Option<String>,
    ) -> anyhow::Result<()> {
        let outcome = match &action.exec {
            Some(exec) => self.run_within(exec.command.clone(), timeout, overdue).await,
            None => {
                tokio::time::timeout(timeout, self.act(action)).await.context(format!("timed out after {timeout:?}"))?
            }
        };
        if let Some(exec) = overdue.clone() {
            let shared = self.guest.shared.clone();
            let container = self.id.clone();
            // A task of its own neither holds up the probe's result nor is cancelled half done.
            tokio::spawn(async move {
                if let Err(error) = shared.kill_exec(&container, &exec).await {
                    tracing::debug!(container, "cannot kill a probe's command: {error:#}");
                }
            });
        }
        outcome
    }

    /// As under containerd, the timeout runs from when the command has started.
    async fn run_within(
        &self,
        command: Vec<String>,
        timeout: Duration,
        overdue: &mut Option<String>,
    ) -> anyhow::Result<()> {
        let engine = &self.guest.shared.engine;
        if let Some(last) = overdue
            && tokio::time::timeout(DOCKER_TIMEOUT, engine.exit_code(last)).await.is_err()
        {
            bail!("the command that last timed out is still running");
        }
        *overdue = None;
        let mut exec = engine.start_exec(&self.id, ExecSession { command, stdin: false, tty: false }).await?;
        let id = exec.id.clone();
        let deadline = async {
            let _ = tokio::time::timeout(DOCKER_TIMEOUT, engine.has_started(&id)).await;
            Clock::system().sleep(timeout).await;
        };
        tokio::select! {
            biased;
            output = exec.read_output() => engine.require_success(&id, output?).await.map(drop),
            () = deadline => {
                *overdue = Some(id.clone());
                Err(anyhow!("command timed out after {timeout:?}"))
            }
        }
    }

    pub(crate) async fn act(&self, action: &Action) -> anyhow::Result<()> {
        if let Some(exec) = &action.exec {
            self.guest.shared.engine.run(&self.id, exec.command.clone(), &[]).await?;
        } else if let Some(endpoint) = &action.http_get {
            get(endpoint, self.address(endpoint)?).await?;
        } else if let Some(endpoint) = &action.tcp_socket {
            connect(&self.address(endpoint)?).await?;
        } else if let Some(endpoint) = &action.grpc {
            let (host, port) = self.address(endpoint)?;
            let channel = tonic::transport::Endpoint::from_shared(format!("http://{host}:{port}"))?.connect().await?;
            let request = HealthCheckRequest { service: endpoint.service.clone() };
            let status = HealthClient::new(channel).check(request).await?.into_inner().status();
            ensure!(status == ServingStatus::Serving, "the service is {}", status.as_str_name());
        } else if let Some(sleep) = &action.sleep {
            Clock::system().sleep(Duration::from_secs(sleep.seconds)).await;
        }
        Ok(())
    }

    fn address(&self, endpoint: &Endpoint) -> anyhow::Result<(String, u16)> {
        let port = match &endpoint.port {
            IntOrString::Int(number) => *number,
            IntOrString::String(name) => {
                let port = self.ports.iter().find(|port| port.name == *name);
                port.with_context(|| format!("the container has no port named {name:?}"))?.container_port
            }
        };
        let host = if endpoint.host.is_empty() { self.guest.ip.to_string() } else { endpoint.host.clone() };
        Ok((host, port.try_into()?))
    }
}

async fn connect((host, port): &(String, u16)) -> anyhow::Result<TcpStream> {
    TcpStream::connect((host.as_str(), *port)).await.with_context(|| format!("cannot connect to {host}:{port}"))
}

async fn get(endpoint: &Endpoint, address: (String, u16)) -> anyhow::Result<()> {
    let path = format!("/{}", endpoint.path.strip_prefix('/').unwrap_or(&endpoint.path)).replace(' ', "%20");
    let headers = endpoint.http_headers.iter();
    let request =
        headers.fold(Request::get(path), |it, header| it.header(&header.name, header.value.as_deref().unwrap_or("")));
    let (mut request, host) = (request.body(String::new())?, format!("{}:{}", address.0, address.1));
    for (name, value) in [(HOST, &*host), (USER_AGENT, "kube-probe/1.34"), (ACCEPT, "*/*"), (CONNECTION, "close")] {
        request.headers_mut().entry(name).or_insert(HeaderValue::from_str(value)?);
    }
    let stream = connect(&address).await?;
    let code = if endpoint.scheme == "HTTPS" {
        let server = ServerName::try_from(address.0)?;
        send(tokio_rustls::TlsConnector::from(Arc::new(Trusting::config()?)).connect(server, stream).await?, request)
            .await?
    } else {
        send(stream, request).await?
    };
    ensure!((200..400).contains(&code), "HTTP probe failed with statuscode: {code}");
    Ok(())
}

async fn send(
    stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
    request: Request<String>,
) -> anyhow::Result<u16> {
    let (mut sender, connection) = hyper::client::conn::http1::handshake(TokioIo::new(stream)).await?;
    let _connection = AbortOnDropHandle::new(tokio::spawn(connection));
    Ok(sender.send_request(request).await?.status().as_u16())
}

/// A probe asks whether the server answers, not who it is.
#[derive(Debug)]
struct Trusting(Vec<SignatureScheme>);

impl Trusting {
    #[expect(deprecated, reason = "ring lacks post-quantum key exchange, but builds with a C compiler alone")]
    fn config() -> Result<rustls::ClientConfig, rustls::Error> {
        let crypto = rustls::crypto::ring::default_provider();
        let verifier = Arc::new(Self(crypto.signature_verification_algorithms.supported_schemes()));
        let builder =
            rustls::ClientConfig::builder_with_provider(crypto.into()).with_safe_default_protocol_versions()?;
        Ok(builder.dangerous().with_custom_certificate_verifier(verifier).with_no_client_auth())
    }
}

type Signed = Result<HandshakeSignatureValid, rustls::Error>;

impl ServerCertVerifier for Trusting {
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

    fn verify_tls12_signature(&self, _: &[u8], _: &CertificateDer, _: &DigitallySignedStruct) -> Signed {
        Ok(HandshakeSignatureValid::assertion())
    }

    fn verify_tls13_signature(&self, _: &[u8], _: &CertificateDer, _: &DigitallySignedStruct) -> Signed {
        Ok(HandshakeSignatureValid::assertion())
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.0.clone()
    }
}
