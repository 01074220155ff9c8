//! Evicts the pods that may not stay on their node, because of a NoExecute taint or a node affinity that is required
//! during execution.

use std::collections::HashMap;
use std::time::Duration;

use coracle_api::{ObjectKey, Result, Time};
use coracle_client::Requeue;
use coracle_objects::{Node, Pod, Resource, View};
use coracle_placement::{matches_during_execution, min_toleration_time};
use parking_lot::Mutex;
use serde_json::json;

use crate::context::{ControllerContext, WORKERS};

#[derive(Clone, Copy, Debug, PartialEq)]
enum EvictionCause {
    Taint,
    Affinity,
}

/// Returns why the pod must be evicted, and how long it may stay after that cause arose.
fn eviction_reason(pod: &Pod, node: &Node) -> Option<(EvictionCause, Duration)> {
    if pod.metadata.is_deleting() {
        None
    } else if !pod.is_finished() && !matches_during_execution(&pod.spec, node) {
        Some((EvictionCause::Affinity, Duration::ZERO))
    } else {
        min_toleration_time(&pod.spec.tolerations, &node.spec.taints).map(|delay| (EvictionCause::Taint, delay))
    }
}

struct Evictor<'a> {
    context: &'a ControllerContext,
    /// For each pod that is to be evicted, its uid and when the cause was first seen.
    pending_since: Mutex<HashMap<ObjectKey, (String, Time)>>,
}

pub(crate) async fn run(context: &ControllerContext) {
    let queue = context.queue("eviction");
    let _nodes = context.nodes.on_change_without_replay(context.enqueue_pods_of_node(&queue, |before, after| {
        match (before, after) {
            (Some(old), Some(new)) => old.spec.taints != new.spec.taints || old.metadata.labels != new.metadata.labels,
            _ => true,
        }
    }));
    let _pods = context.pods.on_change({
        let queue = queue.clone();
        let nodes = context.nodes.clone();
        move |before, after| {
            let reason_to_evict = |pod: &Pod| eviction_reason(pod, &*nodes.get(&ObjectKey::cluster(pod.node()?))?);
            let changed = match (before.filter(|old| old.node().is_some()), after) {
                (Some(old), Some(new)) if old.spec.tolerations == new.spec.tolerations => None,
                (Some(old), _) => Some(old),
                (None, newly_bound) => newly_bound.filter(|pod| reason_to_evict(pod).is_some()),
            };
            changed.iter().for_each(|pod| queue.add(pod.key()));
        }
    });
    let evictor = Evictor { context, pending_since: Mutex::default() };
    queue.run(WORKERS, |key| evictor.reconcile(key)).await;
}

impl Evictor<'_> {
    async fn reconcile(&self, key: ObjectKey) -> Result<Requeue> {
        let context = self.context;
        let now = self.context.clock.now();
        let pod = context.pods.get(&key);
        let delay = pod.as_ref().and_then(|pod| eviction_reason(pod, &*context.node_of(pod)?));
        let (Some(pod), Some((_, delay))) = (&pod, delay) else {
            if let (Some(_), Some(pod)) = (self.pending_since.lock().remove(&key), pod.filter(|pod| pod.is_active())) {
                let message = format!("Cancelling deletion of Pod {key}");
                context.eviction_recorder.normal(pod.reference(), "TaintManagerEviction", message);
            }
            return Ok(Requeue::OnChange);
        };
        let since = self.record_pending(pod, now);
        if now < since + delay {
            return Ok(Requeue::At(since + delay));
        }
        // The scheduler may have placed the pod by a newer version of the node than the cache has, so the node is read
        // from the server. If it has changed, the watch will queue the pod again.
        let node = context.client.get_uncached::<Node>(&ObjectKey::cluster(&pod.spec.node_name)).await?;
        if let Some((cause, _)) =
            node.and_then(|node| eviction_reason(pod, &node)).filter(|(_, delay)| now >= since + *delay)
        {
            self.evict(pod, cause).await?;
            self.pending_since.lock().remove(&key);
        }
        Ok(Requeue::OnChange)
    }

    /// Returns since when the pod's eviction has been pending, which is `now` the first time.
    fn record_pending(&self, pod: &Pod, now: Time) -> Time {
        let mut pending_since = self.pending_since.lock();
        let since =
            pending_since.get(&pod.key()).filter(|(uid, _)| *uid == pod.metadata.uid).map_or(now, |(_, then)| *then);
        pending_since.insert(pod.key(), (pod.metadata.uid.clone(), since));
        since
    }

    async fn evict(&self, pod: &Pod, cause: EvictionCause) -> Result<()> {
        let context = self.context;
        let key = pod.key();
        let node = &pod.spec.node_name;
        let counter = if cause == EvictionCause::Taint {
            &context.metrics.evicted_by_taint
        } else {
            &context.metrics.evicted_by_affinity
        };
        let (reason, why) = match cause {
            EvictionCause::Taint => {
                ("DeletionByTaintManager", format!("it does not tolerate a NoExecute taint of node {node}"))
            }
            EvictionCause::Affinity => {
                ("DeletionByNodeAffinity", format!("node {node} no longer matches its node affinity"))
            }
        };
        let message = format!("Marking for deletion Pod {key}: {why}");
        context
            .patch_pod_status(pod, json!({"conditions": [context.disruption_condition(pod, reason, &message)]}))
            .await?;
        context.delete_pod(pod, None).await?;
        counter.inc();
        tracing::info!(pod = %key, "evicted: {why}");
        match cause {
            EvictionCause::Taint => context.eviction_recorder.normal(pod.reference(), "TaintManagerEviction", message),
            EvictionCause::Affinity => context.recorder.warning(pod.reference(), "NodeAffinityEviction", message),
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::parse;

    #[test]
    fn a_pod_is_evicted_for_a_taint_or_an_affinity_required_during_execution() {
        let node = parse(json!({"spec": {"taints": [{"key": "app", "effect": "NoExecute"}]}}));
        let tolerating = |seconds: Option<i64>| json!([{"operator": "Exists", "tolerationSeconds": seconds}]);
        let needing = |when: &str| {
            let affinity =
                json!({format!("requiredDuringScheduling{when}DuringExecution"): {"nodeSelectorTerms": [{}]}});
            json!({"tolerations": tolerating(None), "affinity": {"nodeAffinity": affinity}})
        };
        for (pod, expected) in [
            (json!({}), Some((EvictionCause::Taint, 0))),
            (json!({"metadata": {"deletionTimestamp": Time::default()}}), None),
            (json!({"spec": {"tolerations": tolerating(Some(30))}}), Some((EvictionCause::Taint, 30))),
            (json!({"spec": needing("Ignored")}), None),
            (json!({"spec": needing("Required")}), Some((EvictionCause::Affinity, 0))),
            (json!({"spec": needing("Required"), "status": {"phase": "Succeeded"}}), None),
        ] {
            let seen = eviction_reason(&parse(pod.clone()), &node).map(|(cause, delay)| (cause, delay.as_secs()));
            assert_eq!(seen, expected, "{pod}");
        }
    }
}
