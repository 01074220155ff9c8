//! Creates the claims of pods' generic ephemeral volumes. Each is owned by its pod, and so is deleted with it.

use coracle_api::{ObjectKey, Result};
use coracle_client::{EventRecorder, Requeue};
use coracle_objects::{PersistentVolumeClaim, Pod, Resource, View};
use serde_json::{Value, json};

use super::binder::keys;
use super::{enqueue_related, pods_by_claim};
use crate::cached_client::CachedClient;
use crate::requests::is_namespace_terminating;
use crate::setup::{Setup, WORKERS};

pub(crate) async fn run(Setup { context, .. }: &Setup) {
    let claims = CachedClient::<PersistentVolumeClaim>::new(context);
    let pods = CachedClient::<Pod>::new(context);
    let queue = context.queue("ephemeral-volume");
    let users = pods_by_claim(context);
    let _subscriptions = [
        enqueue_related(&pods, &queue, |pod| {
            Vec::from_iter(pod.claims().any(|(_, is_ephemeral)| is_ephemeral).then(|| pod.key()))
        }),
        enqueue_related(&claims, &queue, move |claim| keys(users.get(&claim.key().to_string()))),
    ];
    claims.wait_for_sync().await;
    let recorder = context.recorder("ephemeral_volume", "");
    queue.run(WORKERS, |key| create_claims(&pods, &claims, &recorder, key)).await;
}

async fn create_claims(
    pods: &CachedClient<Pod>,
    claims: &CachedClient<PersistentVolumeClaim>,
    recorder: &EventRecorder,
    key: ObjectKey,
) -> Result<Requeue> {
    let Some(pod) = pods.get(&key).filter(|pod| !pod.metadata.is_deleting()) else { return Ok(Requeue::OnChange) };
    let templates = pod.spec.volumes.iter().filter_map(|volume| volume.ephemeral.as_ref());
    for ((key, _), source) in pod.claims().filter(|(_, is_ephemeral)| *is_ephemeral).zip(templates) {
        let record_failure = |why: &dyn std::fmt::Display| {
            recorder.warning(pod.reference(), "FailedBinding", format!("cannot create claim {}: {why}", key.name));
        };
        match claims.get(&key) {
            Some(claim) if claim.metadata.controller().is_some_and(|owner| owner.uid == pod.metadata.uid) => {}
            Some(_) => record_failure(&"one of that name exists, and was not created for this pod"),
            None => match claims.create(&key.namespace, &claim(&pod, &key, &source.volume_claim_template)).await {
                Err(error) if !is_namespace_terminating(&error) => {
                    return Err(error).inspect_err(|why| record_failure(why));
                }
                _ => {}
            },
        }
    }
    Ok(Requeue::OnChange)
}

fn claim(pod: &Pod, key: &ObjectKey, template: &Value) -> Value {
    json!({
        "metadata": {
            "name": key.name,
            "labels": template["metadata"]["labels"],
            "annotations": template["metadata"]["annotations"],
            "ownerReferences": [pod.as_controller()],
        },
        "spec": template["spec"],
    })
}
