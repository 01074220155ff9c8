//! Makes the claims of pods' generic ephemeral volumes. Each is owned by its pod, and goes with it.

use coracle_api::{ObjectKey, Result};
use coracle_client::{EventRecorder, Requeue};
use coracle_objects::{PersistentVolumeClaim, Pod, Resource, View};
use serde_json::{Value, json};

use super::binder::keys;
use super::{pods_by_claim, relay};
use crate::objects::{Objects, is_namespace_terminating};
use crate::{Setup, WORKERS};

pub(crate) async fn run(Setup { context, .. }: &Setup) {
    let (claims, pods) = (Objects::<PersistentVolumeClaim>::new(context), Objects::<Pod>::new(context));
    let (queue, users) = (context.queue("ephemeral-volume"), pods_by_claim(context));
    let _changes = [
        relay(&pods, &queue, |pod| Vec::from_iter(pod.claims().any(|(_, is_made)| is_made).then(|| pod.key()))),
        relay(&claims, &queue, move |claim| keys(users.get(&claim.key().to_string()))),
    ];
    claims.wait_for_sync().await;
    let recorder = context.recorder("ephemeral_volume", "");
    queue.run(WORKERS, |key| provide(&pods, &claims, &recorder, key)).await;
}

async fn provide(
    pods: &Objects<Pod>,
    claims: &Objects<PersistentVolumeClaim>,
    recorder: &EventRecorder,
    key: ObjectKey,
) -> Result<Requeue> {
    let Some(pod) = pods.get(&key).filter(|pod| !pod.metadata.is_deleting()) else { return Ok(Requeue::OnChange) };
    let templates = pod.spec.volumes.iter().filter_map(|volume| volume.ephemeral.as_ref());
    for ((key, _), source) in pod.claims().filter(|(_, is_made)| *is_made).zip(templates) {
        let complain = |why: &dyn std::fmt::Display| {
            recorder.warning(pod.reference(), "FailedBinding", format!("cannot create claim {}: {why}", key.name));
        };
        match claims.get(&key) {
            Some(claim) if claim.metadata.controller().is_some_and(|owner| owner.uid == pod.metadata.uid) => {}
            Some(_) => complain(&"one of that name exists, and was not created for this pod"),
            None => match claims.create(&key.namespace, &claim(&pod, &key, &source.volume_claim_template)).await {
                Err(error) if !is_namespace_terminating(&error) => return Err(error).inspect_err(|why| complain(why)),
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
