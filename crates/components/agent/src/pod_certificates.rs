//! The keys and certificates of a node's pods. The pod workers obtain them, and a runtime writes them into volumes.

use std::collections::HashMap;

use tokio::sync::watch;

/// Names a `podCertificate` projection.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct ProjectionKey {
    pub pod_uid: String,
    pub volume: String,
    /// The projection's position among the volume's sources.
    pub index: usize,
}

/// A private key and the certificate chain that was issued for it, both in PEM.
#[derive(Clone)]
pub struct Credential {
    pub key: String,
    pub chain: String,
}

/// The newest credential of each projection. They are kept only in memory. A clone refers to the same ones.
#[derive(Clone, Default)]
pub struct PodCertificates(watch::Sender<HashMap<ProjectionKey, Credential>>);

impl PodCertificates {
    /// Returns `None` until the projection's first certificate is issued.
    pub fn get(&self, key: &ProjectionKey) -> Option<Credential> {
        self.0.borrow().get(key).cloned()
    }

    /// Returns a receiver that is notified whenever a certificate is issued for any pod of the node.
    pub fn subscribe(&self) -> watch::Receiver<impl Send + Sync + use<>> {
        self.0.subscribe()
    }

    pub(crate) fn insert(&self, key: ProjectionKey, credential: Credential) {
        self.0.send_modify(|all| drop(all.insert(key, credential)));
    }

    pub(crate) fn forget_pod(&self, uid: &str) {
        self.0.send_if_modified(|all| {
            all.retain(|key, _| key.pod_uid != uid);
            false
        });
    }
}
