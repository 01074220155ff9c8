//! Evicts pods that may not stay on their node: for a NoExecute taint, or for an affinity that it no longer meets.

use std::collections::HashMap;
use std::time::Duration;

use coracle_api::{ObjectKey, Result, Time};
use coracle_client::Requeue;
use coracle_objects::{Node, Pod, Resource, View};
use coracle_placement::{matches_during_execution, min_toleration_time};
use parking_lot::Mutex;
use serde_json::json;

use crate::cluster::{Cluster, WORKERS};

#[derive(Clone, Copy, Debug, PartialEq)]
enum Cause {
    Taint,
    Affinity,
}

/// Why the pod must leave, and how long after that became so.
fn notice(pod: &Pod, node: &Node) -> Option<(Cause, Duration)> {
    if pod.metadata.is_deleting() {
        None
    } else if !pod.is_finished() && !matches_during_execution(&pod.spec, node) {
        Some((Cause::Affinity, Duration::ZERO))
    } else {
        min_toleration_time(&pod.spec.tolerations, &node.spec.taints).map(|stay| (Cause::Taint, stay))
    }
}

struct Evictor<'a> {
    cluster: &'a Cluster,
    /// Each pod that is under notice, with its uid, and since when.
    noticed: Mutex<HashMap<ObjectKey, (String, Time)>>,
}

pub(crate) async fn run(cluster: &Cluster) {
    let queue = cluster.queue("eviction");
    let _nodes =
        cluster.nodes.on_change_without_replay(cluster.queue_pods(&queue, |before, after| match (before, after) {
            (Some(old), Some(new)) => old.spec.taints != new.spec.taints || old.metadata.labels != new.metadata.labels,
            _ => true,
        }));
    let _pods = cluster.pods.on_change({
        let (queue, nodes) = (queue.clone(), cluster.nodes.clone());
        move |before, after| {
            let must_leave = |pod: &Pod| notice(pod, &*nodes.get(&ObjectKey::cluster(pod.node()?))?);
            let changed = match (before.filter(|old| old.node().is_some()), after) {
                (Some(old), Some(new)) if old.spec.tolerations == new.spec.tolerations => None,
                (Some(old), _) => Some(old),
                (None, arrived) => arrived.filter(|pod| must_leave(pod).is_some()),
            };
            changed.iter().for_each(|pod| queue.add(pod.key()));
        }
    });
    let evictor = Evictor { cluster, noticed: Mutex::default() };
    queue.run(WORKERS, |key| evictor.reconcile(key)).await;
}

impl Evictor<'_> {
    async fn reconcile(&self, key: ObjectKey) -> Result<Requeue> {
        let (cluster, now) = (self.cluster, self.cluster.clock.now());
        let pod = cluster.pods.get(&key);
        let stay = pod.as_ref().and_then(|pod| notice(pod, &*cluster.node_of(pod)?));
        let (Some(pod), Some((_, stay))) = (&pod, stay) else {
            if let (Some(_), Some(pod)) = (self.noticed.lock().remove(&key), pod.filter(|pod| pod.is_active())) {
                let message = format!("Cancelling deletion of Pod {key}");
                cluster.evictions.normal(pod.reference(), "TaintManagerEviction", message);
            }
            return Ok(Requeue::OnChange);
        };
        let since = self.since(pod, now);
        if now < since + stay {
            return Ok(Requeue::At(since + stay));
        }
        // The scheduler may have acted on a newer node than the cache has. If so, the change is on its way here.
        let node = cluster.client.get_uncached::<Node>(&ObjectKey::cluster(&pod.spec.node_name)).await?;
        if let Some((cause, _)) = node.and_then(|node| notice(pod, &node)).filter(|(_, stay)| now >= since + *stay) {
            self.evict(pod, cause).await?;
            self.noticed.lock().remove(&key);
        }
        Ok(Requeue::OnChange)
    }

    fn since(&self, pod: &Pod, now: Time) -> Time {
        let mut noticed = self.noticed.lock();
        let since = noticed.get(&pod.key()).filter(|(uid, _)| *uid == pod.metadata.uid).map_or(now, |(_, then)| *then);
        noticed.insert(pod.key(), (pod.metadata.uid.clone(), since));
        since
    }

    async fn evict(&self, pod: &Pod, cause: Cause) -> Result<()> {
        let (cluster, key, node) = (self.cluster, pod.key(), &pod.spec.node_name);
        let meter =
            if cause == Cause::Taint { &cluster.meters.evicted_by_taint } else { &cluster.meters.evicted_by_affinity };
        let (reason, why) = match cause {
            Cause::Taint => {
                ("DeletionByTaintManager", format!("it does not tolerate a NoExecute taint of node {node}"))
            }
            Cause::Affinity => ("DeletionByNodeAffinity", format!("node {node} no longer matches its node affinity")),
        };
        let message = format!("Marking for deletion Pod {key}: {why}");
        cluster.patch_pod_status(pod, json!({"conditions": [cluster.disruption(pod, reason, &message)]})).await?;
        cluster.delete_pod(pod, None).await?;
        meter.inc();
        tracing::info!(pod = %key, "evicted: {why}");
        match cause {
            Cause::Taint => cluster.evictions.normal(pod.reference(), "TaintManagerEviction", message),
            Cause::Affinity => cluster.recorder.warning(pod.reference(), "NodeAffinityEviction", message),
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::parse;

    #[test]
    fn a_pod_gets_notice_for_a_taint_or_a_lasting_affinity() {
        let node = parse(json!({"spec": {"taints": [{"key": "app", "effect": "NoExecute"}]}}));
        let tolerating = |seconds: Option<i64>| json!([{"operator": "Exists", "tolerationSeconds": seconds}]);
        let needing = |when: &str| {
            let affinity =
                json!({format!("requiredDuringScheduling{when}DuringExecution"): {"nodeSelectorTerms": [{}]}});
            json!({"tolerations": tolerating(None), "affinity": {"nodeAffinity": affinity}})
        };
        for (pod, expected) in [
            (json!({}), Some((Cause::Taint, 0))),
            (json!({"metadata": {"deletionTimestamp": Time::default()}}), None),
            (json!({"spec": {"tolerations": tolerating(Some(30))}}), Some((Cause::Taint, 30))),
            (json!({"spec": needing("Ignored")}), None),
            (json!({"spec": needing("Required")}), Some((Cause::Affinity, 0))),
            (json!({"spec": needing("Required"), "status": {"phase": "Succeeded"}}), None),
        ] {
            let seen = notice(&parse(pod.clone()), &node).map(|(cause, stay)| (cause, stay.as_secs()));
            assert_eq!(seen, expected, "{pod}");
        }
    }
}
