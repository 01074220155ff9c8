//! The controllers of persistent volumes: binding, provisioning, attaching, reclaiming and protection.

pub(crate) mod attach_detach;
pub(crate) mod binder;
pub(crate) mod ephemeral;
#[cfg(test)]
mod fixtures;
mod free_volumes;
mod matching;
pub(crate) mod protection;
mod reclaim;
pub(crate) mod simulated;
mod simulated_attacher;
#[cfg(test)]
mod tests;

use coracle_api::ObjectKey;
use coracle_client::{Context, Index, Subscription, WorkQueue};
use coracle_objects::{Pod, Resource};

use crate::cached_client::CachedClient;

/// The annotation with which a claim names the provisioner that should create its volume.
const PROVISIONER: &str = "volume.kubernetes.io/storage-provisioner";
/// The annotation with which a volume names the provisioner that created it and will delete it.
const PROVISIONED_BY: &str = "pv.kubernetes.io/provisioned-by";

/// Indexes pods by each claim that they use, as `NAMESPACE/NAME`.
fn pods_by_claim(context: &Context) -> Index<Pod> {
    context.informers.of().index("claim", |pod: &Pod| pod.claims().map(|(claim, _)| claim.to_string()).collect())
}

/// Queues the keys that `related` returns for a changed object, both as it was before the change and as it is after.
fn enqueue_related<T: Resource>(
    objects: &CachedClient<T>,
    queue: &WorkQueue,
    related: impl Fn(&T) -> Vec<ObjectKey> + Send + 'static,
) -> Subscription {
    let queue = queue.clone();
    objects.on_change(move |before, after| {
        before.into_iter().chain(after).flat_map(|object| related(object)).for_each(|key| queue.add(key));
    })
}
