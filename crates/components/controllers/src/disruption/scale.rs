//! Finds how many pods the controllers of a set of pods want.

use std::collections::BTreeMap;
use std::sync::Arc;

use coracle_api::{ObjectKey, Result};
use coracle_client::{Client, Context, Informer};
use coracle_objects::{OwnerReference, ReplicaSet, Resource};

use crate::discovery::resource_of_kind;

pub(super) struct ScaleFinder {
    client: Client,
    replica_sets: Informer<ReplicaSet>,
}

impl ScaleFinder {
    pub(super) fn new(context: &Context) -> Self {
        Self { client: context.client.clone(), replica_sets: context.informers.of() }
    }

    /// Returns the sum of the scales of some controllers. The inner error says why a controller has no scale.
    pub(super) async fn total(&self, namespace: &str, controllers: &[&OwnerReference]) -> Result<Result<i32, String>> {
        let mut scales = BTreeMap::new();
        for &owner in controllers {
            let mut found = None;
            for owner in self.deployment_of(owner, namespace).await?.iter().chain([owner]) {
                if found.is_none() {
                    found = self.scale(owner, namespace).await?.map(|scale| (owner.uid.clone(), scale));
                }
            }
            if found.is_none() {
                return Ok(Err(format!("{} {:?} is gone, or has no scale subresource", owner.kind, owner.name)));
            }
            scales.extend(found);
        }
        Ok(Ok(scales.into_values().fold(0, i32::saturating_add)))
    }

    /// Returns the Deployment that controls `owner`, if that is a ReplicaSet. Its scale then counts once for all its
    /// ReplicaSets.
    async fn deployment_of(&self, owner: &OwnerReference, namespace: &str) -> Result<Option<OwnerReference>> {
        if owner.kind != ReplicaSet::KIND {
            return Ok(None);
        }
        let key = ObjectKey::new(namespace, &owner.name);
        let set = match self.replica_sets.get(&key).filter(|set| set.metadata.uid == owner.uid) {
            None => self.client.get_uncached::<ReplicaSet>(&key).await?.map(Arc::new),
            cached => cached,
        };
        let set = set.filter(|set| set.metadata.uid == owner.uid);
        Ok(set.and_then(|set| set.metadata.controller().filter(|owner| owner.kind == "Deployment").cloned()))
    }

    async fn scale(&self, owner: &OwnerReference, namespace: &str) -> Result<Option<i32>> {
        let Some(resource) = resource_of_kind(&self.client, &owner.api_version, &owner.kind).await? else {
            return Ok(None);
        };
        let scale = match self.client.get_subresource(&resource, &ObjectKey::new(namespace, &owner.name), "scale").await
        {
            Err(error) if error.is_not_found() => return Ok(None),
            scale => scale?.value()?,
        };
        let replicas = scale["spec"]["replicas"].as_i64().and_then(|replicas| replicas.try_into().ok());
        Ok((scale["metadata"]["uid"] == owner.uid).then(|| replicas.unwrap_or_default()))
    }
}
