//! Takes a ResourceClaim from the pods that have ended, and frees its devices after the last one.

use coracle_api::{ObjectKey, Result};
use coracle_objects::Pod;
use coracle_objects::devices::{Consumer, DELETE_PROTECTION, ResourceClaim};
use serde_json::json;

use crate::cached_client::CachedClient;

/// Returns whether the pod will certainly not run again.
pub(super) fn is_done(pod: &Pod) -> bool {
    pod.is_finished() || (pod.metadata.is_deleting() && pod.node().is_none())
}

pub(super) async fn sync_claim(
    claims: &CachedClient<ResourceClaim>,
    pods: &CachedClient<Pod>,
    key: ObjectKey,
    skips_unknown_consumers: bool,
) -> Result<()> {
    let Some(claim) = claims.get(&key) else { return Ok(()) };
    let consumers = &claim.status.reserved_for;
    let is_unknown = |consumer: &Consumer| !consumer.api_group.is_empty() || consumer.resource != "pods";
    // Before 1.36, Kubernetes leaves the whole claim alone if it cannot tell whether one of the consumers exists.
    if !skips_unknown_consumers && consumers.iter().any(is_unknown) {
        return Ok(());
    }
    let mut remaining = Vec::new();
    for consumer in consumers {
        if is_unknown(consumer) || may_still_run(pods, &key.namespace, consumer).await? {
            remaining.push(consumer);
        }
    }
    let has_lost_consumers = remaining.len() < consumers.len();
    // An allocation without the finalizer is not the scheduler's, and whoever made it must undo it.
    let deallocates = remaining.is_empty()
        && claim.metadata.has_finalizer(DELETE_PROTECTION)
        && (has_lost_consumers || claim.metadata.is_deleting());
    if deallocates {
        let status = json!({"status": {"reservedFor": null, "allocation": null}});
        let deallocated: ResourceClaim = claims.merge_patch_status(&claim, status).await?.parse()?;
        let kept: Vec<_> = deallocated.metadata.finalizers.iter().filter(|name| *name != DELETE_PROTECTION).collect();
        claims.merge_patch(&deallocated, json!({"metadata": {"finalizers": kept}})).await?;
    } else if has_lost_consumers {
        claims.merge_patch_status(&claim, json!({"status": {"reservedFor": remaining}})).await?;
    }
    if remaining.is_empty() && !claim.metadata.is_deleting() && has_owner_ended(&claim, pods) {
        claims.delete(&claim).await?;
    }
    Ok(())
}

async fn may_still_run(pods: &CachedClient<Pod>, namespace: &str, consumer: &Consumer) -> Result<bool> {
    let key = ObjectKey::new(namespace, &consumer.name);
    if let Some(pod) = pods.get(&key).filter(|pod| pod.metadata.uid == consumer.uid) {
        return Ok(!is_done(&pod));
    }
    // The cache may not have the pod yet, and the devices of a running pod must never be given to another.
    let live = pods.client.get_uncached::<Pod>(&key).await?;
    Ok(live.is_some_and(|pod| pod.metadata.uid == consumer.uid && !is_done(&pod)))
}

/// Returns whether the claim belongs to a pod that has ended but still exists. The garbage collector deletes the claims
/// of a pod that is gone.
fn has_owner_ended(claim: &ResourceClaim, pods: &CachedClient<Pod>) -> bool {
    let owner = claim.metadata.controller().filter(|owner| owner.api_version == "v1" && owner.kind == "Pod");
    owner.is_some_and(|owner| {
        let pod = pods.get(&ObjectKey::new(&claim.metadata.namespace, &owner.name));
        pod.is_some_and(|pod| pod.metadata.uid == owner.uid && is_done(&pod))
    })
}
