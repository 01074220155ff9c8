//! The ResourceClaim controller. It creates the claims of pods from their templates, and takes claims away from pods
//! that have ended. The scheduler allocates them.

mod release;
mod templates;

use coracle_api::{ObjectKey, Profile, Result, Version};
use coracle_client::{EventRecorder, Index, Patch, Requeue};
use coracle_objects::devices::ResourceClaim;
use coracle_objects::pod::Container;
use coracle_objects::{Pod, Resource, View};
use serde_json::json;

use self::release::is_done;
use self::templates::ResourceClaimTemplate;
use crate::cached_client::CachedClient;
use crate::requests::{ignore_not_found, is_namespace_terminating};
use crate::setup::{Setup, WORKERS};

struct ResourceClaimController {
    pods: CachedClient<Pod>,
    claims: CachedClient<ResourceClaim>,
    templates: CachedClient<ResourceClaimTemplate>,
    /// The claims by the uid of their controller.
    by_owner: Index<ResourceClaim>,
    recorder: EventRecorder,
    profile: Profile,
}

pub(crate) async fn run(Setup { context, .. }: &Setup) {
    let pods = CachedClient::<Pod>::new(context);
    let claims = CachedClient::<ResourceClaim>::new(context);
    let templates = CachedClient::<ResourceClaimTemplate>::new(context);
    let [pod_queue, claim_queue] = ["resource_claim_pods", "resource_claim"].map(|name| context.queue(name));
    let users = pods.index("resource claim", |pod: &Pod| {
        pod.resource_claims().filter_map(|(_, claim)| Some(claim?.to_string())).collect()
    });
    let waiting = pods.index("awaited resource claim template", |pod: &Pod| {
        templates::missing_claims(pod).map(|(_, template)| template.to_string()).collect()
    });
    let by_owner = claims.index("controller", |claim: &ResourceClaim| {
        Vec::from_iter(claim.metadata.controller().map(|owner| owner.uid.clone()))
    });
    let by_consumer = claims.index("consumer", |claim: &ResourceClaim| {
        claim.status.reserved_for.iter().map(|consumer| consumer.uid.clone()).collect()
    });
    let _subscriptions = [
        claims.enqueue_changes(&claim_queue),
        pods.on_change({
            let pod_queue = pod_queue.clone();
            let claim_queue = claim_queue.clone();
            let by_owner = by_owner.clone();
            move |before, after| {
                let Some(pod) = after.or(before) else { return };
                if pod.spec.resource_claims.is_empty() && !pod.spec.all_containers().any(has_extended_resource) {
                    return;
                }
                if after.is_some() && !is_done(pod) {
                    return pod_queue.add(pod.key());
                }
                let uid = &pod.metadata.uid;
                by_consumer.get(uid).iter().chain(&by_owner.get(uid)).for_each(|claim| claim_queue.add(claim.key()));
            }
        }),
        claims.on_change({
            let pod_queue = pod_queue.clone();
            move |_, after| {
                let Some(claim) = after.filter(|claim| claim.status.allocation.is_some()) else { return };
                let users = users.get(&claim.key().to_string());
                let unreserved = users.iter().filter(|pod| pod.node().is_some() && !claim.is_reserved_for(pod));
                unreserved.for_each(|pod| pod_queue.add(pod.key()));
            }
        }),
        templates.on_change({
            let pod_queue = pod_queue.clone();
            move |_, after| {
                let pods = after.map(|template| waiting.get(&template.key().to_string())).unwrap_or_default();
                pods.iter().for_each(|pod| pod_queue.add(pod.key()));
            }
        }),
    ];
    tokio::join!(pods.wait_for_sync(), claims.wait_for_sync(), templates.wait_for_sync());
    let recorder = context.recorder("resource_claim", "");
    let skips_unknown_consumers = context.profile.is_at_least(Version::V1_36);
    let controller = ResourceClaimController { pods, claims, templates, by_owner, recorder, profile: context.profile };
    tokio::join!(
        pod_queue
            .run(WORKERS, async |key| ignore_not_found(controller.sync_pod(key).await).map(|()| Requeue::OnChange)),
        claim_queue.run(WORKERS, async |key| {
            ignore_not_found(
                release::sync_claim(&controller.claims, &controller.pods, key, skips_unknown_consumers).await,
            )
            .map(|()| Requeue::OnChange)
        }),
    );
}

/// Returns whether the scheduler may have made a claim for the container.
fn has_extended_resource(container: &Container) -> bool {
    container.resources.requests.keys().any(|name| name.contains('/'))
}

impl ResourceClaimController {
    async fn sync_pod(&self, key: ObjectKey) -> Result<()> {
        let Some(pod) = self.pods.get(&key).filter(|pod| pod.is_active()) else { return Ok(()) };
        self.create_claims(&pod).await?;
        self.reserve_claims(&pod).await
    }

    /// Creates the claims that the pod lacks, and names them in its status.
    async fn create_claims(&self, pod: &Pod) -> Result<()> {
        let record_failure = |message| self.recorder.warning(pod.reference(), "FailedResourceClaimCreation", message);
        let mut statuses = Vec::new();
        for (entry, template) in templates::missing_claims(pod) {
            // An earlier try may have created the claim and failed to name it.
            self.claims.wait_for_own_writes().await?;
            let owned = self.by_owner.get(&pod.metadata.uid);
            let name = match (owned.iter().find(|claim| templates::is_for(claim, entry)), self.templates.get(&template))
            {
                (Some(claim), _) => claim.metadata.name.clone(),
                (None, Some(template)) => {
                    match self
                        .claims
                        .create(&pod.metadata.namespace, &template.claim_for(pod, entry, self.profile))
                        .await
                    {
                        Ok(created) => created.key.name,
                        Err(error) if is_namespace_terminating(&error) => return Ok(()),
                        Err(error) => {
                            record_failure(format!("cannot create the claim for {entry:?}: {error}"));
                            return Err(error);
                        }
                    }
                }
                (None, None) => {
                    record_failure(format!("resource claim template {:?} not found", template.name));
                    return Ok(());
                }
            };
            statuses.push(json!({"name": entry, "resourceClaimName": name}));
        }
        if !statuses.is_empty() {
            let status = json!({"status": {"resourceClaimStatuses": statuses}});
            self.pods.patch(pod, Patch::strategic(status).to_status()).await?;
        }
        Ok(())
    }

    /// Reserves the allocated claims of a pod that got its node without the scheduler, which would have done so.
    async fn reserve_claims(&self, pod: &Pod) -> Result<()> {
        for (entry, key) in pod.resource_claims().filter(|_| pod.node().is_some()) {
            let Some(claim) = key.and_then(|key| self.claims.get(&key)) else { continue };
            let is_usable = entry.resource_claim_name.is_some()
                || claim.metadata.controller().is_some_and(|owner| owner.uid == pod.metadata.uid);
            let is_open = claim.status.allocation.is_some() && !claim.metadata.is_deleting();
            if is_usable && is_open && !claim.is_reserved_for(pod) {
                let status = json!({"status": {"reservedFor": claim.consumers_with(pod)}});
                self.claims.merge_patch_status(&claim, status).await?;
            }
        }
        Ok(())
    }
}
