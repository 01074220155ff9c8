//! What the runtimes of all of a cluster's nodes share.

use std::path::PathBuf;
use std::sync::atomic::Ordering;
use std::sync::{Arc, Weak};

use crate::gate::Gate;
use crate::mapping::Mapping;
use crate::network::Network;

pub(crate) struct Settings {
    pub(crate) mappings: Vec<Mapping>,
    /// Whether the user has asked for the host's network.
    pub(crate) host_network: bool,
    /// The folder in which programs start, unless their container names one.
    pub(crate) working_dir: PathBuf,
    pub(crate) gate: Option<Arc<Gate>>,
    /// The pods' network. It exists only while a pod uses it.
    pub(crate) network: tokio::sync::Mutex<Weak<Network>>,
}

impl Drop for Settings {
    /// A mistyped image would otherwise leave its pods simulated without a word.
    fn drop(&mut self) {
        for mapping in self.mappings.iter().filter(|mapping| !mapping.has_matched.load(Ordering::Relaxed)) {
            tracing::warn!("--exec: no container had the image {}", mapping.image);
        }
    }
}
