//! Connects to the Docker engine that the environment names, with the same variables as the `docker` command.

mod tls;

use std::path::PathBuf;

use anyhow::{Context, ensure};
use bollard::{API_DEFAULT_VERSION, Docker};

use self::tls::TlsTransport;

const DEFAULT_HOST: &str = "unix:///var/run/docker.sock";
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

/// Creates a client, and sends nothing yet. If the environment asks for TLS, the client never falls back to plain TCP.
pub(crate) fn client() -> anyhow::Result<Docker> {
    let host = host();
    let wants_tls = host.starts_with("https://")
        || environment_variable("DOCKER_TLS_VERIFY").or(environment_variable("DOCKER_TLS")).is_some();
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
    let named = environment_variable("DOCKER_CERT_PATH").or(environment_variable("DOCKER_CONFIG")).map(PathBuf::from);
    named.or_else(|| Some(std::env::home_dir()?.join(".docker"))).context("TLS needs DOCKER_CERT_PATH")
}
