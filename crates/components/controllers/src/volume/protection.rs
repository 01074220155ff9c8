//! The protection controllers, whose finalizers keep a deleted claim, volume or attributes class until nothing uses it.

use coracle_api::{ObjectKey, Result};
use coracle_client::Requeue;
use coracle_objects::storage::{
    ATTRIBUTES_PROTECTION, CLAIM_PROTECTION, Phase, VOLUME_PROTECTION, VolumeAttributesClass,
};
use coracle_objects::{ObjectMeta, PersistentVolume, PersistentVolumeClaim, Pod, Resource, View};
use serde_json::json;

use super::{enqueue_related, pods_by_claim};
use crate::cached_client::CachedClient;
use crate::requests::ignore_not_found;
use crate::setup::{Setup, WORKERS};

pub(crate) async fn run_for_claims(Setup { context, .. }: &Setup) {
    let claims = CachedClient::<PersistentVolumeClaim>::new(context);
    let pods = CachedClient::<Pod>::new(context);
    let queue = context.queue("pvc-protection");
    let users = pods_by_claim(context);
    let _subscriptions = [
        claims.enqueue_changes(&queue),
        enqueue_related(&pods, &queue, |pod| pod.claims().map(|(claim, _)| claim).collect()),
    ];
    pods.wait_for_sync().await;
    let is_used = |claim: &_| users.iter(&View::key(claim).to_string()).any(|pod| uses_claim(pod.as_ref(), claim));
    queue.run(WORKERS, |key| protect(&claims, key, CLAIM_PROTECTION, &is_used)).await;
}

pub(crate) async fn run_for_volumes(Setup { context, .. }: &Setup) {
    let volumes = CachedClient::<PersistentVolume>::new(context);
    let queue = context.queue("pv-protection");
    let _subscription = volumes.enqueue_changes(&queue);
    let is_used = |volume: &PersistentVolume| volume.status.phase == Phase::Bound;
    queue.run(WORKERS, |key| protect(&volumes, key, VOLUME_PROTECTION, &is_used)).await;
}

pub(crate) async fn run_for_attributes_classes(Setup { context, .. }: &Setup) {
    let claims = CachedClient::<PersistentVolumeClaim>::new(context);
    let volumes = CachedClient::<PersistentVolume>::new(context);
    let classes = CachedClient::<VolumeAttributesClass>::new(context);
    let queue = context.queue("vac-protection");
    let claims_by_class = claims.index("attributes class", classes_of_claim);
    let volumes_by_class = volumes.index("attributes class", classes_of_volume);
    let keys = |names: Vec<String>| names.into_iter().map(ObjectKey::cluster).collect();
    let _subscriptions = [
        classes.enqueue_changes(&queue),
        enqueue_related(&claims, &queue, move |claim| keys(classes_of_claim(claim))),
        enqueue_related(&volumes, &queue, move |volume| keys(classes_of_volume(volume))),
    ];
    claims.wait_for_sync().await;
    volumes.wait_for_sync().await;
    let is_used = |class: &VolumeAttributesClass| {
        claims_by_class.count(&class.metadata.name) + volumes_by_class.count(&class.metadata.name) > 0
    };
    queue.run(WORKERS, |key| protect(&classes, key, ATTRIBUTES_PROTECTION, &is_used)).await;
}

fn classes_of_claim(claim: &PersistentVolumeClaim) -> Vec<String> {
    let names = [&claim.spec.volume_attributes_class_name, &claim.status.current_volume_attributes_class_name];
    names.into_iter().filter(|name| !name.is_empty()).cloned().collect()
}

fn classes_of_volume(volume: &PersistentVolume) -> Vec<String> {
    Vec::from_iter(Some(&volume.spec.volume_attributes_class_name).filter(|name| !name.is_empty()).cloned())
}

/// A pod uses its claims from when it has a node. Once it has shut down, it stops using its ephemeral ones: a
/// foreground deletion of the pod waits for them, so they would otherwise wait for each other.
fn uses_claim(pod: &Pod, claim: &PersistentVolumeClaim) -> bool {
    let has_shut_down = pod.metadata.is_deleting() && pod.metadata.deletion_grace_period_seconds == Some(0);
    let owns = claim.metadata.controller().is_some_and(|owner| owner.uid == pod.metadata.uid);
    pod.node().is_some()
        && pod.claims().any(|(key, is_ephemeral)| key == claim.key() && (!is_ephemeral || (owns && !has_shut_down)))
}

async fn protect<T: Resource>(
    objects: &CachedClient<T>,
    key: ObjectKey,
    finalizer: &str,
    is_used: &impl Fn(&T) -> bool,
) -> Result<Requeue> {
    if let Some(object) = objects.get(&key)
        && let Some(finalizers) = updated_finalizers(object.meta(), finalizer, || is_used(&object))
    {
        ignore_not_found(objects.merge_patch(&object, json!({"metadata": {"finalizers": finalizers}})).await)?;
    }
    Ok(Requeue::OnChange)
}

/// Returns the finalizers that the object should have, or `None` if it already has them.
fn updated_finalizers<'a>(meta: &'a ObjectMeta, ours: &'a str, is_used: impl Fn() -> bool) -> Option<Vec<&'a str>> {
    let others = meta.finalizers.iter().map(String::as_str).filter(|each| *each != ours);
    match (meta.is_deleting(), meta.has_finalizer(ours)) {
        (false, false) => Some(others.chain([ours]).collect()),
        (true, true) if !is_used() => Some(others.collect()),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::{at, pod};
    use crate::volume::fixtures::claim;

    #[test]
    fn only_a_pod_with_a_node_holds_a_claim() {
        let using = |volume| pod("p").with(json!({"metadata": {"namespace": "ns"}, "spec": {"volumes": [volume]}}));
        let named = using(json!({"persistentVolumeClaim": {"claimName": "p-v"}}));
        let made = using(json!({"name": "v", "ephemeral": {}})).on("n");
        let shut_down = json!({"metadata": {"deletionTimestamp": at(1), "deletionGracePeriodSeconds": 0}});
        let owners = json!([{"uid": "p", "controller": true}]);
        let claim = claim(json!({"metadata": {"name": "p-v", "ownerReferences": owners}}));
        for (pod, held) in [
            (named.clone(), false),
            (named.clone().on("n").phase("Succeeded"), true),
            (named.on("n").with(shut_down.clone()), true),
            (made.clone(), true),
            (made.clone().with(shut_down), false),
            (made.with(json!({"metadata": {"uid": "successor"}})), false),
        ] {
            assert_eq!(uses_claim(&pod.build(), &claim), held);
        }
    }
}
