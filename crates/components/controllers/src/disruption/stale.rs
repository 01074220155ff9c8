//! Takes back the `DisruptionTarget` condition of a pod that was not deleted after all.

use coracle_api::{ObjectKey, Time};
use coracle_client::{Context, Patch, Requeue};
use coracle_objects::{Condition, ConditionStatus, Pod, View};
use serde_json::json;

use super::PATIENCE_SECONDS;
use crate::WORKERS;
use crate::objects::Objects;

const DISRUPTION_TARGET: &str = "DisruptionTarget";

/// A node that is stopping the pod deletes nothing, so its condition never lapses.
fn lapses(pod: &Pod) -> Option<Time> {
    let condition = Condition::find(&pod.status.conditions, DISRUPTION_TARGET)?;
    let is_pending =
        pod.is_active() && condition.status == ConditionStatus::True && condition.reason != "TerminationByKubelet";
    is_pending.then(|| condition.last_transition_time.unwrap_or_default().plus_seconds(PATIENCE_SECONDS))
}

pub(super) async fn run(context: &Context) {
    let (pods, queue) = (&Objects::<Pod>::new(context), context.queue("disruption-controller"));
    let woken = queue.clone();
    let _changes = pods.on_change(move |_, after| {
        after.into_iter().filter(|pod| lapses(pod).is_some()).for_each(|pod| woken.add(pod.key()));
    });
    let reconcile = |key: ObjectKey| async move {
        let (Some(pod), now) = (pods.get(&key), context.clock.now()) else { return Ok(Requeue::OnChange) };
        match lapses(&pod) {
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
