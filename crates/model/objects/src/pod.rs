//! Pods.

mod affinity;
mod sources;
mod spec;
mod status;

pub use affinity::*;
use coracle_api::ObjectKey;
use serde::Deserialize;
pub use sources::*;
pub use spec::*;
pub use status::*;

use crate::{Condition, ObjectMeta, resource};

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Pod {
    pub metadata: ObjectMeta,
    pub spec: PodSpec,
    pub status: PodStatus,
}

// Parsing leaves room for four items in a list of one. A clone has none to spare, and takes half the memory.
resource!(Pod, "", "v1", "pods", |roomy: Self| roomy.clone());

impl Pod {
    /// It has succeeded or failed, and holds no resources.
    pub fn is_finished(&self) -> bool {
        matches!(self.status.phase, Phase::Succeeded | Phase::Failed)
    }

    /// Neither finished nor being deleted.
    pub fn is_active(&self) -> bool {
        !self.is_finished() && !self.metadata.is_deleting()
    }

    pub fn is_ready(&self) -> bool {
        Condition::is_true(&self.status.conditions, "Ready")
    }

    /// The claims that its volumes use, each with whether it is made for this pod.
    pub fn claims(&self) -> impl Iterator<Item = (ObjectKey, bool)> {
        self.spec.volumes.iter().filter_map(|volume| {
            let named = volume.persistent_volume_claim.as_ref().map(|source| source.claim_name.clone());
            let made = || volume.ephemeral.as_ref().map(|_| format!("{}-{}", self.metadata.name, volume.name));
            Some((ObjectKey::new(&self.metadata.namespace, named.or_else(made)?), volume.ephemeral.is_some()))
        })
    }

    /// The node that it is bound to.
    pub fn node(&self) -> Option<&str> {
        Some(self.spec.node_name.as_str()).filter(|name| !name.is_empty())
    }
}
