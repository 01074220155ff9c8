//! Builds a kube-rs client from a kubeconfig in memory.

use coracle_kubeconfig::Kubeconfig;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;

pub(super) fn build(kubeconfig: Kubeconfig) -> anyhow::Result<kube::Client> {
    let mut config = kube::Config::new(kubeconfig.server.parse()?);
    config.root_cert = Some(vec![CertificateDer::from_pem_slice(&kubeconfig.authority)?.to_vec()]);
    config.auth_info.token = Some(kubeconfig.token.into());
    config.tls_server_name = kubeconfig.tls_server_name;
    if let Some(namespace) = kubeconfig.namespace {
        config.default_namespace = namespace;
    }
    Ok(kube::Client::try_from(config)?)
}
