//! Persistent volumes: binding, provisioning, reclaiming and protection.

pub(crate) mod binder;
pub(crate) mod ephemeral;
mod matching;
pub(crate) mod protection;
mod reclaim;
pub(crate) mod simulated;
#[cfg(test)]
mod tests;

use coracle_api::ObjectKey;
use coracle_client::{Context, Index, Subscription, WorkQueue};
use coracle_objects::{Pod, Resource};

use crate::objects::Objects;

/// On a claim, the provisioner that should make its volume.
const PROVISIONER: &str = "volume.kubernetes.io/storage-provisioner";
/// On a volume, the provisioner that made it and will delete it.
const PROVISIONED_BY: &str = "pv.kubernetes.io/provisioned-by";

/// Pods by `NAMESPACE/CLAIM`.
fn pods_by_claim(context: &Context) -> Index<Pod> {
    context.informers.of().index("claim", |pod: &Pod| pod.claims().map(|(claim, _)| claim.to_string()).collect())
}

/// Queues the keys that `related` gives for an object, as it was before each change and as it is after.
fn relay<T: Resource>(
    objects: &Objects<T>,
    queue: &WorkQueue,
    related: impl Fn(&T) -> Vec<ObjectKey> + Send + 'static,
) -> Subscription {
    let queue = queue.clone();
    objects.on_change(move |before, after| {
        before.into_iter().chain(after).flat_map(|object| related(object)).for_each(|key| queue.add(key));
    })
}

#[cfg(test)]
mod fixture {
    use std::sync::Arc;

    use coracle_objects::{PersistentVolume, PersistentVolumeClaim};
    use serde_json::{Value, json};

    use crate::fixture::view;

    /// `ns/c`, which asks for 2 GiB.
    pub(super) fn claim(changes: Value) -> PersistentVolumeClaim {
        let spec = json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "2Gi"}}});
        view(json!({"metadata": {"namespace": "ns", "name": "c", "uid": "u"}, "spec": spec}), changes)
    }

    /// One that is available, and suits [`claim`] exactly.
    pub(super) fn volume(name: &str, changes: Value) -> Arc<PersistentVolume> {
        let spec = json!({"accessModes": ["ReadWriteOnce"], "capacity": {"storage": "2Gi"}});
        Arc::new(view(json!({"metadata": {"name": name}, "spec": spec, "status": {"phase": "Available"}}), changes))
    }

    pub(super) fn naming(claim: &str, uid: &str) -> Value {
        json!({"spec": {"claimRef": {"namespace": "ns", "name": claim, "uid": uid}}})
    }
}
