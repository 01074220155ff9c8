//! Connects to the Docker engine that the environment names. Internal: see `docs/stability.md`.

mod tls;

use std::path::PathBuf;

use anyhow::{Context, ensure};
use bollard::{API_DEFAULT_VERSION, Docker};

use self::tls::TlsTransport;

const SOCKET: &str = "unix:///var/run/docker.sock";
const TLS_PORT: u16 = 2376;
/// The same as bollard gives its own transports.
const TIMEOUT_SECONDS: u64 = 120;

/// As for the `docker` command, a variable that is empty is not set.
fn variable(name: &str) -> Option<String> {
    std::env::var_os(name).map(|value| value.to_string_lossy().into_owned()).filter(|value| !value.is_empty())
}

/// The engine's address.
pub(crate) fn host() -> String {
    variable("DOCKER_HOST").unwrap_or_else(|| SOCKET.to_owned())
}

/// Makes a client, and sends nothing yet. If the environment asks for TLS, the client never uses plain TCP.
pub(crate) fn client() -> anyhow::Result<Docker> {
    let host = host();
    let wants_tls = host.starts_with("https://") || variable("DOCKER_TLS_VERIFY").or(variable("DOCKER_TLS")).is_some();
    if host.starts_with("unix://") || !wants_tls {
        return Ok(Docker::connect_with_host(&host)?);
    }
    let uri: http::Uri = host.parse().context("DOCKER_HOST is not a URL")?;
    ensure!(matches!(uri.scheme_str(), Some("tcp" | "http" | "https")), "TLS needs a tcp:// address in DOCKER_HOST");
    let name = uri.host().context("DOCKER_HOST names no host")?;
    let port = uri.port_u16().unwrap_or(TLS_PORT);
    let transport = TlsTransport::new(name.trim_matches(['[', ']']), port, &certificate_dir()?)?;
    let send = move |request| transport.clone().send(request);
    let address = Some(format!("https://{name}:{port}"));
    Ok(Docker::connect_with_custom_transport(send, address, TIMEOUT_SECONDS, API_DEFAULT_VERSION)?)
}

fn certificate_dir() -> anyhow::Result<PathBuf> {
    let named = variable("DOCKER_CERT_PATH").or(variable("DOCKER_CONFIG")).map(PathBuf::from);
    named.or_else(|| Some(std::env::home_dir()?.join(".docker"))).context("TLS needs DOCKER_CERT_PATH")
}
