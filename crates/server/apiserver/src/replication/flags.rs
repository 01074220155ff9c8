//! The flags for etcd.

use std::fs;
use std::net::{IpAddr, SocketAddr};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, ensure};
use coracle_store::{Etcd, EtcdTls};
use http::uri::Authority;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};

const MAX_PREFIX_BYTES: usize = 256;

/// Where in etcd a cluster is.
#[derive(Clone, Debug, clap::Args)]
#[command(next_help_heading = "etcd", about = None, long_about = None)]
pub struct EtcdConnection {
    /// Keep the cluster's objects and credentials in etcd, where several API servers can share them
    #[arg(long, value_delimiter = ',', value_name = "URL")]
    etcd_servers: Vec<String>,
    /// What all of the cluster's keys begin with
    #[arg(long, default_value = "/coracle", value_name = "PATH", requires = "etcd_servers", value_parser = prefix)]
    etcd_prefix: String,
    /// The authority of etcd's certificates, in PEM. An https:// URL needs it
    #[arg(long, value_name = "FILE", requires = "etcd_servers")]
    etcd_cafile: Option<PathBuf>,
    /// A client certificate to show to etcd, in PEM
    #[arg(long, value_name = "FILE", requires_all = ["etcd_cafile", "etcd_keyfile"])]
    etcd_certfile: Option<PathBuf>,
    /// The key of --etcd-certfile, in PEM
    #[arg(long, value_name = "FILE", requires = "etcd_certfile")]
    etcd_keyfile: Option<PathBuf>,
}

/// How an API server shares a cluster.
#[derive(Clone, Debug, clap::Args)]
#[command(next_help_heading = "etcd", about = None, long_about = None)]
// Faults and the journal are one server's own, and servers know each other by the cluster's authority.
#[command(mut_arg("etcd_servers", |flag| flag.conflicts_with_all(["memory", "enable_controls", "tls_cert_file"])))]
pub struct EtcdFlags {
    #[command(flatten)]
    pub(super) connection: EtcdConnection,
    /// How often the server that writes compacts etcd's history; 0 never does
    #[arg(long, default_value = "5m", value_name = "DURATION", value_parser = coracle_flags::duration)]
    #[arg(requires = "etcd_servers")]
    pub(super) etcd_compaction_interval: Duration,
    /// Where the other API servers reach this one [default: --bind-address and --port]
    #[arg(long, value_name = "HOST[:PORT]", requires = "etcd_servers", value_parser = address)]
    advertise_address: Option<Authority>,
}

fn prefix(text: &str) -> Result<String, String> {
    let is_fit = (1..=MAX_PREFIX_BYTES).contains(&text.trim_end_matches('/').len());
    is_fit
        .then(|| text.to_owned())
        .ok_or(format!("expected a path such as /coracle, of at most {MAX_PREFIX_BYTES} bytes"))
}

fn address(text: &str) -> Result<Authority, &'static str> {
    let bracketed = if let Ok(IpAddr::V6(ip)) = text.parse() { format!("[{ip}]") } else { text.to_owned() };
    let is_plain = |found: &Authority| match found.port_u16() {
        Some(port) => port != 0 && bracketed == format!("{}:{port}", found.host()),
        None => bracketed == found.host(),
    };
    let found = bracketed.parse().ok().filter(|found: &Authority| !found.host().is_empty() && is_plain(found));
    found.ok_or("expected a host name or an IP address, and perhaps a port")
}

/// The file's text, once it is known to hold a `T`.
fn pem<T: PemObject>(path: &Path, what: &str) -> anyhow::Result<Vec<u8>> {
    let bytes = fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
    let text = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes);
    ensure!(T::from_pem_slice(text).is_ok(), "{} holds no {what} in PEM", path.display());
    Ok(text.to_vec())
}

impl EtcdConnection {
    /// `None` without `--etcd-servers`.
    pub fn open(&self) -> anyhow::Result<Option<Etcd>> {
        if self.etcd_servers.is_empty() {
            return Ok(None);
        }
        let certificate = |path| pem::<CertificateDer>(path, "certificate");
        let identity = match (&self.etcd_certfile, &self.etcd_keyfile) {
            (Some(chain), Some(key)) => Some((certificate(chain)?, pem::<PrivateKeyDer>(key, "private key")?)),
            _ => None,
        };
        let authority = self.etcd_cafile.as_deref().map(certificate).transpose()?;
        let tls = authority.map(|authority| EtcdTls { authority, identity });
        Ok(Some(Etcd::new(&self.etcd_servers, tls, &self.etcd_prefix)?))
    }
}

impl EtcdFlags {
    /// The host alone, and with its port.
    pub(super) fn advertised(&self, listening: SocketAddr) -> anyhow::Result<(String, String)> {
        let Some(given) = &self.advertise_address else {
            let ip = listening.ip();
            ensure!(!ip.is_unspecified(), "with --bind-address {ip}, the other servers need --advertise-address");
            return Ok((ip.to_string(), listening.to_string()));
        };
        let (host, port) = (given.host(), given.port_u16().unwrap_or(listening.port()));
        Ok((host.trim_matches(['[', ']']).to_owned(), format!("{host}:{port}")))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_is_a_host_and_perhaps_a_port() {
        for (text, read) in
            [("api1", "api1"), ("10.0.0.1:443", "10.0.0.1:443"), ("::1", "[::1]"), ("[::1]:1", "[::1]:1")]
        {
            assert_eq!(address(text).unwrap(), read);
        }
        for text in ["", ":1", "https://api1", "api1:0", "api1:99999", "me@api1", "api1/"] {
            assert!(address(text).is_err(), "{text}");
        }
    }
}
