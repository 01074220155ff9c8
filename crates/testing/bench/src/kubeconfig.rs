//! A server's address and an administrator's credentials, from anybody's kubeconfig.

use std::fs;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use http::{HeaderValue, Uri};
use rustls::crypto::ring;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName};
use rustls::{ClientConfig, RootCertStore};
use serde_json::Value;

pub(crate) struct Server {
    /// `HOST:PORT`.
    pub(crate) address: String,
    pub(crate) name: ServerName<'static>,
    pub(crate) tls: Arc<ClientConfig>,
    pub(crate) authorization: Option<HeaderValue>,
}

/// The body of the entry in `clusters`, `users` or `contexts` that has this name.
fn entry<'a>(file: &'a Value, noun: &str, name: &Value) -> Result<&'a Value> {
    let mut entries = file[format!("{noun}s")].as_array().into_iter().flatten();
    let found = entries.find(|entry| entry["name"] == *name);
    found.map(|entry| &entry[noun]).with_context(|| format!("it has no {noun} named {name}"))
}

/// What `FIELD-data` holds, or else the file that `FIELD` names.
fn contents(kubeconfig: &Path, entry: &Value, field: &str) -> Result<Option<Vec<u8>>> {
    if let Some(data) = entry[format!("{field}-data")].as_str() {
        return BASE64_STANDARD.decode(data).map(Some).with_context(|| format!("{field}-data is not base64"));
    }
    let file = entry[field].as_str().map(|file| kubeconfig.with_file_name("").join(file));
    file.map(|file| fs::read(&file).with_context(|| format!("cannot read {}", file.display()))).transpose()
}

fn certificates(pem: &[u8]) -> Result<Vec<CertificateDer<'static>>> {
    CertificateDer::pem_slice_iter(pem).collect::<Result<_, _>>().context("a certificate is not in PEM")
}

#[expect(deprecated, reason = "ring builds with a C compiler alone")]
fn crypto() -> Arc<rustls::crypto::CryptoProvider> {
    // Go's clients begin with X25519 too. The provider's own first choice takes milliseconds for each connection.
    let kx_groups = vec![ring::kx_group::X25519, ring::kx_group::SECP256R1];
    Arc::new(rustls::crypto::CryptoProvider { kx_groups, ..ring::default_provider() })
}

impl Server {
    pub(crate) fn read(path: &Path) -> Result<Self> {
        Self::current_context(path).with_context(|| format!("cannot use the kubeconfig {}", path.display()))
    }

    fn current_context(path: &Path) -> Result<Self> {
        // A snippet of the file could show a token.
        let options = serde_saphyr::options! { with_snippet: false };
        let file: Value = serde_saphyr::from_slice_with_options(&fs::read(path)?, options)?;
        let context = entry(&file, "context", &file["current-context"])?;
        let (cluster, user) = (entry(&file, "cluster", &context["cluster"])?, entry(&file, "user", &context["user"])?);

        let url: Uri = cluster["server"].as_str().unwrap_or_default().parse().context("the server is not a URL")?;
        ensure!(url.scheme_str() == Some("https") && url.path() == "/", "the server must be https://HOST[:PORT]");
        let host = url.host().unwrap_or_default();
        let name = cluster["tls-server-name"].as_str().unwrap_or(host.trim_matches(['[', ']']));

        let authority = contents(path, cluster, "certificate-authority")?.context("it has no certificate authority")?;
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(certificates(&authority)?);
        let tls = ClientConfig::builder_with_provider(crypto())
            .with_safe_default_protocol_versions()?
            .with_root_certificates(roots);

        let token = match user["token"].as_str() {
            Some(token) => Some(token.as_bytes().to_vec()),
            None => contents(path, user, "tokenFile")?,
        };
        let tls = match contents(path, user, "client-certificate")?.zip(contents(path, user, "client-key")?) {
            Some((chain, key)) => {
                let key = PrivateKeyDer::from_pem_slice(&key).context("the client's key is not in PEM")?;
                tls.with_client_auth_cert(certificates(&chain)?, key)?
            }
            None if token.is_some() => tls.with_no_client_auth(),
            None => anyhow::bail!("user {} has neither a token nor a client certificate", context["user"]),
        };
        let authorization = token.map(|token| HeaderValue::from_bytes(&[b"Bearer ", token.trim_ascii()].concat()));
        Ok(Self {
            address: format!("{host}:{}", url.port_u16().unwrap_or(443)),
            name: ServerName::try_from(name.to_owned())?,
            tls: Arc::new(tls),
            authorization: authorization.transpose().context("the token is malformed")?,
        })
    }
}
