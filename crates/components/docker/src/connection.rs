//! Connects to the Docker engine that the environment names, with the same variables as the `docker` command.

mod tls;

use std::path::PathBuf;

use anyhow::{Context, ensure};
use bollard::{API_DEFAULT_VERSION, Docker};
use http::header::{CONNECTION, HOST, UPGRADE};
use hyper::upgrade::Upgraded;
use hyper_util::rt::TokioIo;
use tokio::net::{TcpStream, UnixStream};
use tokio_util::either::Either;

use self::tls::TlsTransport;

const DEFAULT_HOST: &str = "unix:///var/run/docker.sock";
/// The port that bollard uses for a plain address without one.
const HTTP_PORT: u16 = 80;
const TLS_PORT: u16 = 2376;
/// The timeout that bollard gives its own transports.
const TIMEOUT_SECONDS: u64 = 120;

/// Reads an environment variable. As for the `docker` command, an empty one counts as unset.
fn environment_variable(name: &str) -> Option<String> {
    std::env::var_os(name).map(|value| value.to_string_lossy().into_owned()).filter(|value| !value.is_empty())
}

/// Returns the engine's address.
pub(crate) fn host() -> String {
    environment_variable("DOCKER_HOST").unwrap_or_else(|| DEFAULT_HOST.to_owned())
}

/// Returns the transport and the URL for an engine that the environment wants reached over TLS.
fn tls_transport(host: &str) -> anyhow::Result<Option<(TlsTransport, String)>> {
    let wants_tls = host.starts_with("https://")
        || environment_variable("DOCKER_TLS_VERIFY").or(environment_variable("DOCKER_TLS")).is_some();
    if host.starts_with("unix://") || !wants_tls {
        return Ok(None);
    }
    let uri: http::Uri = host.parse().context("DOCKER_HOST is not a URL")?;
    ensure!(matches!(uri.scheme_str(), Some("tcp" | "http" | "https")), "TLS needs a tcp:// address in DOCKER_HOST");
    let name = uri.host().context("DOCKER_HOST names no host")?;
    let port = uri.port_u16().unwrap_or(TLS_PORT);
    let transport = TlsTransport::new(name.trim_matches(['[', ']']), port, &certificate_dir()?)?;
    Ok(Some((transport, format!("https://{name}:{port}"))))
}

/// Creates a client, and sends nothing yet. If the environment asks for TLS, the client never falls back to plain TCP.
pub(crate) fn client() -> anyhow::Result<Docker> {
    let host = host();
    let Some((transport, address)) = tls_transport(&host)? else { return Ok(Docker::connect_with_host(&host)?) };
    let send = move |request| transport.clone().send(request);
    Ok(Docker::connect_with_custom_transport(send, Some(address), TIMEOUT_SECONDS, API_DEFAULT_VERSION)?)
}

/// Posts a request that takes its connection over, and returns the connection. bollard gives out no such raw stream.
pub(crate) async fn upgrade(path: &str) -> anyhow::Result<TokioIo<Upgraded>> {
    let host = host();
    let stream = if let Some((transport, _)) = tls_transport(&host)? {
        Either::Left(transport.connect().await?)
    } else if let Some(socket) = host.strip_prefix("unix://") {
        Either::Right(Either::Left(UnixStream::connect(socket).await?))
    } else {
        let uri: http::Uri = host.parse().context("DOCKER_HOST is not a URL")?;
        let name = uri.host().context("DOCKER_HOST names no host")?.trim_matches(['[', ']']);
        let stream = TcpStream::connect((name, uri.port_u16().unwrap_or(HTTP_PORT))).await?;
        stream.set_nodelay(true)?;
        Either::Right(Either::Right(stream))
    };
    let (mut sender, connection) = hyper::client::conn::http1::handshake(TokioIo::new(stream)).await?;
    tokio::spawn(connection.with_upgrades());
    let request = http::Request::post(path).header(HOST, "docker").header(CONNECTION, "Upgrade").header(UPGRADE, "tcp");
    let response = sender.send_request(request.body(String::new())?).await?;
    ensure!(response.status() == http::StatusCode::SWITCHING_PROTOCOLS, "Docker answered {}", response.status());
    Ok(TokioIo::new(hyper::upgrade::on(response).await?))
}

fn certificate_dir() -> anyhow::Result<PathBuf> {
    let named = environment_variable("DOCKER_CERT_PATH").or(environment_variable("DOCKER_CONFIG")).map(PathBuf::from);
    named.or_else(|| Some(std::env::home_dir()?.join(".docker"))).context("TLS needs DOCKER_CERT_PATH")
}
