//! Resets the `DisruptionTarget` condition of a pod that was not deleted after all.

use coracle_api::{ObjectKey, Time};
use coracle_client::{Context, Patch, Requeue};
use coracle_objects::{Condition, ConditionStatus, Pod, View};
use serde_json::json;

use crate::cached_client::CachedClient;
use crate::setup::WORKERS;

/// How long a pod may have the condition without being deleted.
const STALE_CONDITION_SECONDS: i64 = 120;
const DISRUPTION_TARGET: &str = "DisruptionTarget";

/// Returns when the pod's condition becomes stale. One that the agent set never does, because the agent stops the pod
/// without deleting it.
fn expiry(pod: &Pod) -> Option<Time> {
    let condition = Condition::find(&pod.status.conditions, DISRUPTION_TARGET)?;
    let is_pending =
        pod.is_active() && condition.status == ConditionStatus::True && condition.reason != "TerminationByKubelet";
    is_pending.then(|| condition.last_transition_time.unwrap_or_default().plus_seconds(STALE_CONDITION_SECONDS))
}

pub(super) async fn run(context: &Context) {
    let pods = &CachedClient::<Pod>::new(context);
    let queue = context.queue("disruption-controller");
    let handler_queue = queue.clone();
    let _subscription = pods.on_change(move |_, after| {
        after.into_iter().filter(|pod| expiry(pod).is_some()).for_each(|pod| handler_queue.add(pod.key()));
    });
    let reconcile = |key: ObjectKey| async move {
        let Some(pod) = pods.get(&key) else { return Ok(Requeue::OnChange) };
        let now = context.clock.now();
        match expiry(&pod) {
            Some(time) if time <= now => {
                let condition = Condition::new(DISRUPTION_TARGET, false, "", "").with_transition_time(&[], now);
                let patch = Patch::strategic(json!({"status": {"conditions": [condition]}})).to_status();
                pods.patch(&pod, patch.if_revision(pod.metadata.resource_version)).await.map(|_| Requeue::OnChange)
            }
            later => Ok(later.into()),
        }
    };
    queue.run(WORKERS, reconcile).await;
}
