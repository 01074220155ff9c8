//! The server under test: its address, and the TLS settings and credentials for it.

use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use coracle_kubeconfig::{ClientCertificate, CurrentContext};
use http::{HeaderValue, Uri};
use rustls::crypto::ring;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName};
use rustls::{ClientConfig, RootCertStore};

pub(crate) struct Server {
    /// `HOST:PORT`.
    pub(crate) address: String,
    pub(crate) name: ServerName<'static>,
    pub(crate) tls: Arc<ClientConfig>,
    pub(crate) authorization: Option<HeaderValue>,
}

fn certificates(pem: &[u8]) -> Result<Vec<CertificateDer<'static>>> {
    CertificateDer::pem_slice_iter(pem).collect::<Result<_, _>>().context("a certificate is not in PEM")
}

#[expect(deprecated, reason = "ring builds with a C compiler alone")]
fn crypto_provider() -> Arc<rustls::crypto::CryptoProvider> {
    // X25519 goes first, as in Go's clients. The provider's default key exchange takes milliseconds for each connection.
    let kx_groups = vec![ring::kx_group::X25519, ring::kx_group::SECP256R1];
    Arc::new(rustls::crypto::CryptoProvider { kx_groups, ..ring::default_provider() })
}

impl Server {
    /// Reads any cluster's kubeconfig, whose user has a token or a client certificate.
    pub(crate) fn from_kubeconfig(path: &Path) -> Result<Self> {
        CurrentContext::read_with(path, Self::from_context)
    }

    fn from_context(context: &CurrentContext) -> Result<Self> {
        let url: Uri = context.server().parse().context("the server is not a URL")?;
        ensure!(url.scheme_str() == Some("https") && url.path() == "/", "the server must be https://HOST[:PORT]");
        let host = url.host().unwrap_or_default();
        let name = context.tls_server_name().unwrap_or(host.trim_matches(['[', ']']));

        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(certificates(&context.certificate_authority()?)?);
        let tls = ClientConfig::builder_with_provider(crypto_provider())
            .with_safe_default_protocol_versions()?
            .with_root_certificates(roots);

        let token = context.token()?;
        let tls = match context.client_certificate()? {
            Some(ClientCertificate { chain, key }) => {
                let key = PrivateKeyDer::from_pem_slice(&key).context("the client's key is not in PEM")?;
                tls.with_client_auth_cert(certificates(&chain)?, key)?
            }
            None if token.is_some() => tls.with_no_client_auth(),
            None => bail!("user {:?} has neither a token nor a client certificate", context.user_name()),
        };
        let authorization = token.map(|token| HeaderValue::try_from(format!("Bearer {}", token.trim())));
        Ok(Self {
            address: format!("{host}:{}", url.port_u16().unwrap_or(443)),
            name: ServerName::try_from(name.to_owned())?,
            tls: Arc::new(tls),
            authorization: authorization.transpose().context("the token is malformed")?,
        })
    }
}
