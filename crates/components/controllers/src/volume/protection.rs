//! Keeps a deleted claim, volume or attributes class until nothing uses it.

use coracle_api::{ObjectKey, Result};
use coracle_client::Requeue;
use coracle_objects::storage::{
    ATTRIBUTES_PROTECTION, CLAIM_PROTECTION, Phase, VOLUME_PROTECTION, VolumeAttributesClass,
};
use coracle_objects::{ObjectMeta, PersistentVolume, PersistentVolumeClaim, Pod, Resource, View};
use serde_json::json;

use super::{pods_by_claim, relay};
use crate::objects::{Objects, unless_gone};
use crate::{Setup, WORKERS};

pub(crate) async fn of_claims(Setup { context, .. }: &Setup) {
    let (claims, pods) = (Objects::<PersistentVolumeClaim>::new(context), Objects::<Pod>::new(context));
    let (queue, users) = (context.queue("pvc-protection"), pods_by_claim(context));
    let _changes = [claims.feed(&queue), relay(&pods, &queue, |pod| pod.claims().map(|(claim, _)| claim).collect())];
    pods.wait_for_sync().await;
    let is_used = |claim: &_| users.get(&View::key(claim).to_string()).iter().any(|pod| holds(pod, claim));
    queue.run(WORKERS, |key| protect(&claims, key, CLAIM_PROTECTION, &is_used)).await;
}

pub(crate) async fn of_volumes(Setup { context, .. }: &Setup) {
    let (volumes, queue) = (Objects::<PersistentVolume>::new(context), context.queue("pv-protection"));
    let _changes = volumes.feed(&queue);
    let is_used = |volume: &PersistentVolume| volume.status.phase == Phase::Bound;
    queue.run(WORKERS, |key| protect(&volumes, key, VOLUME_PROTECTION, &is_used)).await;
}

pub(crate) async fn of_attributes(Setup { context, .. }: &Setup) {
    let (claims, volumes) = (Objects::<PersistentVolumeClaim>::new(context), Objects::<PersistentVolume>::new(context));
    let (classes, queue) = (Objects::<VolumeAttributesClass>::new(context), context.queue("vac-protection"));
    let keys = |names: &[&String]| {
        names.iter().filter(|name| !name.is_empty()).map(|name| ObjectKey::cluster(*name)).collect()
    };
    let of_claim = move |claim: &PersistentVolumeClaim| -> Vec<_> {
        keys(&[&claim.spec.volume_attributes_class_name, &claim.status.current_volume_attributes_class_name])
    };
    let of_volume = move |volume: &PersistentVolume| keys(&[&volume.spec.volume_attributes_class_name]);
    let _changes = [classes.feed(&queue), relay(&claims, &queue, of_claim), relay(&volumes, &queue, of_volume)];
    claims.wait_for_sync().await;
    volumes.wait_for_sync().await;
    let is_used = |class: &VolumeAttributesClass| {
        claims.all().iter().any(|claim| of_claim(claim).contains(&class.key()))
            || volumes.all().iter().any(|volume| of_volume(volume).contains(&class.key()))
    };
    queue.run(WORKERS, |key| protect(&classes, key, ATTRIBUTES_PROTECTION, &is_used)).await;
}

/// A pod holds its claims from when it has a node. One that has shut down lets go of those that were made for it,
/// since a foreground deletion waits for them.
fn holds(pod: &Pod, claim: &PersistentVolumeClaim) -> bool {
    let has_shut_down = pod.metadata.is_deleting() && pod.metadata.deletion_grace_period_seconds == Some(0);
    let owns = claim.metadata.controller().is_some_and(|owner| owner.uid == pod.metadata.uid);
    pod.node().is_some()
        && pod.claims().any(|(key, is_ephemeral)| key == claim.key() && (!is_ephemeral || (owns && !has_shut_down)))
}

async fn protect<T: Resource>(
    objects: &Objects<T>,
    key: ObjectKey,
    finalizer: &str,
    is_used: &impl Fn(&T) -> bool,
) -> Result<Requeue> {
    if let Some(object) = objects.get(&key)
        && let Some(finalizers) = due_finalizers(object.meta(), finalizer, || is_used(&object))
    {
        unless_gone(objects.amend(&object, json!({"metadata": {"finalizers": finalizers}})).await)?;
    }
    Ok(Requeue::OnChange)
}

/// `None` if they are right as they are.
fn due_finalizers<'a>(meta: &'a ObjectMeta, ours: &'a str, is_used: impl Fn() -> bool) -> Option<Vec<&'a str>> {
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
    use crate::fixture::{at, pod};
    use crate::volume::fixture::claim;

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
            assert_eq!(holds(&pod.build(), &claim), held);
        }
    }
}
