//! Clients of kube-rs.

use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;

use super::Cluster;

impl Cluster {
    /// A client for the user `admin`, in the namespace `default`. It needs the feature `kube`.
    ///
    /// # Panics
    /// Outside a Tokio runtime.
    pub fn client(&self) -> kube::Client {
        self.client_as("admin")
    }

    /// Like [`client`](Self::client), for an administrator named `user`, by which faults and the journal can pick it out.
    pub fn client_as(&self, user: &str) -> kube::Client {
        let kubeconfig = (self.started.admins)(user);
        let build = || {
            let mut config = kube::Config::new(kubeconfig.server.parse()?);
            config.root_cert = Some(vec![CertificateDer::from_pem_slice(&kubeconfig.authority)?.to_vec()]);
            config.auth_info.token = Some(kubeconfig.token.into());
            anyhow::Ok(kube::Client::try_from(config)?)
        };
        build().expect("the cluster's own address and credentials are well formed")
    }
}
