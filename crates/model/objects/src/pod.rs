//! The view of Pod.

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

/// A group of containers that run together on one node.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Pod {
    pub metadata: ObjectMeta,
    pub spec: PodSpec,
    pub status: PodStatus,
}

// Parsing allocates room for four items in each list of one. A clone has no spare capacity, which halves a cached pod's
// memory.
resource!(Pod, "", "v1", "pods", |parsed: Self| parsed.compacted().clone());

impl Pod {
    /// Returns whether the pod has succeeded or failed, and so holds no resources.
    pub fn is_finished(&self) -> bool {
        matches!(self.status.phase, Phase::Succeeded | Phase::Failed)
    }

    /// Returns whether the pod is neither finished nor being deleted.
    pub fn is_active(&self) -> bool {
        !self.is_finished() && !self.metadata.is_deleting()
    }

    /// Returns whether the `Ready` condition is `True`.
    pub fn is_ready(&self) -> bool {
        Condition::is_true(&self.status.conditions, "Ready")
    }

    /// Returns the claims that the pod's volumes use. The flag is true for the claim of an ephemeral volume.
    pub fn claims(&self) -> impl Iterator<Item = (ObjectKey, bool)> {
        self.spec.volumes.iter().filter_map(|volume| {
            let named = volume.persistent_volume_claim.as_ref().map(|source| source.claim_name.clone());
            let generated = || volume.ephemeral.as_ref().map(|_| format!("{}-{}", self.metadata.name, volume.name));
            Some((ObjectKey::new(&self.metadata.namespace, named.or_else(generated)?), volume.ephemeral.is_some()))
        })
    }

    /// Returns each entry of `spec.resourceClaims` that needs a ResourceClaim, with the key of that claim. The key is
    /// `None` while the claim has yet to be created from its template.
    pub fn resource_claims(&self) -> impl Iterator<Item = (&PodResourceClaim, Option<ObjectKey>)> {
        self.spec.resource_claims.iter().filter_map(|entry| {
            let generated = self.status.resource_claim_statuses.iter().find(|status| status.name == entry.name);
            let name = match (&entry.resource_claim_name, generated) {
                (Some(name), _) => Some(name),
                (None, Some(status)) => Some(status.resource_claim_name.as_ref()?),
                (None, None) => None,
            };
            Some((entry, name.map(|name| ObjectKey::new(&self.metadata.namespace, name))))
        })
    }

    /// Returns whether the pod uses the ResourceClaim with this key.
    pub fn uses_resource_claim(&self, claim: &ObjectKey) -> bool {
        self.metadata.namespace == claim.namespace
            && (self.resource_claims().any(|(_, key)| key.as_ref() == Some(claim))
                || self.extended_resource_claim().as_ref() == Some(claim))
    }

    /// Returns the key of the ResourceClaim that the scheduler made for the pod's extended resources.
    pub fn extended_resource_claim(&self) -> Option<ObjectKey> {
        let status = self.status.extended_resource_claim_status.as_ref()?;
        Some(ObjectKey::new(&self.metadata.namespace, &status.resource_claim_name))
    }

    /// Returns whether that claim, and not the node, provides this resource.
    pub fn has_claim_for(&self, resource: &str) -> bool {
        let mut mappings = self.status.extended_resource_claim_status.iter().flat_map(|it| &it.request_mappings);
        mappings.any(|mapping| mapping.resource_name == resource)
    }

    /// Drops what no component reads, and what only repeats the spec.
    fn compacted(mut self) -> Self {
        let PodSpec { init_containers, containers, ephemeral_containers, volumes, .. } = &mut self.spec;
        let is_image = |name: &str| volumes.iter().any(|volume| volume.image.is_some() && volume.name == name);
        for container in init_containers.iter_mut().chain(containers).chain(ephemeral_containers) {
            container.volume_mounts.retain(|mount| is_image(&mount.name));
        }
        self.without_repeated_resources().without_repeated_pod_level_resources()
    }

    /// The status has totals for every pod. Only those that differ from `spec.resources` say something new.
    fn without_repeated_pod_level_resources(mut self) -> Self {
        let wanted = &self.spec.resources;
        let allocated = self.status.allocated_resources.take();
        let Some(mut actual) = self.status.resources.take() else { return self };
        actual.requests.retain(|name, _| wanted.requests.contains_key(name));
        actual.limits.retain(|name, _| wanted.limits.contains_key(name));
        let mut allocated = allocated.unwrap_or_else(|| actual.requests.clone().into());
        allocated.retain(|name, _| wanted.requests.contains_key(name));
        for (name, overhead) in &self.spec.overhead {
            allocated.entry(name.clone()).and_modify(|amount| *amount = *amount - *overhead);
        }
        if *actual != *wanted || *allocated != wanted.requests {
            self.status.resources = Some(actual);
            self.status.allocated_resources = Some(allocated);
        }
        self
    }

    /// Drops the resources from each container's status if they only repeat its spec, as they do except during a
    /// resize. They would otherwise take more of a cache's memory than the rest of the pod.
    fn without_repeated_resources(mut self) -> Self {
        let PodStatus { init_container_statuses, container_statuses, .. } = &mut self.status;
        for status in init_container_statuses.iter_mut().chain(container_statuses) {
            let mut containers = self.spec.containers.iter().chain(&self.spec.init_containers);
            if containers.find(|each| each.name == status.name).is_none_or(|each| !status.differs_from(&each.resources))
            {
                status.resources = None;
                status.allocated_resources = None;
            }
        }
        self
    }

    /// Returns the name of the node that the pod is bound to.
    pub fn node(&self) -> Option<&str> {
        Some(self.spec.node_name.as_str()).filter(|name| !name.is_empty())
    }
}
