//! The command-line flags that name an etcd cluster. The doc comments of the fields are their `--help` text.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, ensure};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};

use crate::client::Client;
use crate::endpoints::{Endpoints, TlsConfig};
use crate::keyspace::Keyspace;
use crate::layout::Layout;
use crate::storage::Etcd;

const MAX_PREFIX_BYTES: usize = 256;

/// The flags that say where in etcd a cluster is stored. `coracle restore` has only these.
#[derive(Clone, Debug, clap::Args)]
#[command(next_help_heading = "etcd", about = None, long_about = None)]
pub struct EtcdConnectionFlags {
    /// Keep the cluster's objects and credentials in etcd, where several API servers can share them
    #[arg(long, value_delimiter = ',', value_name = "URL")]
    etcd_servers: Vec<String>,
    /// What all of the cluster's keys begin with
    #[arg(long, default_value = "/coracle", value_name = "PATH", requires = "etcd_servers")]
    #[arg(value_parser = parse_prefix)]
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

/// The etcd flags of an API server.
#[derive(Clone, Debug, clap::Args)]
#[command(next_help_heading = "etcd", about = None, long_about = None)]
pub struct EtcdFlags {
    #[command(flatten)]
    connection: EtcdConnectionFlags,
    /// How often the server that writes compacts etcd's history; 0 never does
    #[arg(long, default_value = "5m", value_name = "DURATION", value_parser = coracle_flags::duration)]
    #[arg(requires = "etcd_servers")]
    etcd_compaction_interval: Duration,
}

impl EtcdConnectionFlags {
    /// Returns a back end that never compacts etcd, or `None` without `--etcd-servers`. This reads the certificate
    /// files, but does not connect. It must be called inside a Tokio runtime.
    pub fn open(&self) -> anyhow::Result<Option<Etcd>> {
        if self.etcd_servers.is_empty() {
            return Ok(None);
        }
        let read_certificate = |path| read_pem::<CertificateDer>(path, "certificate");
        let identity = match (&self.etcd_certfile, &self.etcd_keyfile) {
            (Some(chain), Some(key)) => {
                Some((read_certificate(chain)?, read_pem::<PrivateKeyDer>(key, "private key")?))
            }
            _ => None,
        };
        let ca_certificate = self.etcd_cafile.as_deref().map(read_certificate).transpose()?;
        let tls = ca_certificate.map(|ca_certificate| TlsConfig { ca_certificate, identity });
        let client = Client::new(Endpoints::new(&self.etcd_servers, tls.as_ref())?);
        let keyspace = Arc::new(Keyspace { client, layout: Layout::new(&self.etcd_prefix) });
        Ok(Some(Etcd { keyspace, compaction_interval: Duration::ZERO }))
    }
}

impl EtcdFlags {
    /// Like [`EtcdConnectionFlags::open`], but the back end compacts etcd at `--etcd-compaction-interval`.
    pub fn open(&self) -> anyhow::Result<Option<Etcd>> {
        Ok(self.connection.open()?.map(|etcd| Etcd { compaction_interval: self.etcd_compaction_interval, ..etcd }))
    }
}

fn parse_prefix(text: &str) -> Result<String, String> {
    if (1..=MAX_PREFIX_BYTES).contains(&text.trim_end_matches('/').len()) {
        Ok(text.to_owned())
    } else {
        Err(format!("expected a path such as /coracle, of at most {MAX_PREFIX_BYTES} bytes"))
    }
}

/// Returns the file's text without any byte order mark. It checks that the text holds a `T`, so that the error for a
/// wrong file names that file.
fn read_pem<T: PemObject>(path: &Path, description: &str) -> anyhow::Result<Vec<u8>> {
    let bytes = fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
    let text = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes);
    ensure!(T::from_pem_slice(text).is_ok(), "{} holds no {description} in PEM", path.display());
    Ok(text.to_vec())
}
