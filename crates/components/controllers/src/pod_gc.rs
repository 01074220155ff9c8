//! The pod garbage collector. It fails the pods that were deleted before they got a node, and deletes the oldest
//! finished pods when there are too many.

use std::sync::Arc;

use coracle_api::{ObjectKey, Result};
use coracle_client::{DeleteOptions, Propagation, Requeue};
use coracle_objects::{Pod, View};
use futures::{StreamExt, TryStreamExt};
use serde_json::json;

use crate::cached_client::CachedClient;
use crate::requests::delete_options;
use crate::setup::{Setup, WORKERS};
use crate::workload::creation_order;

const NAME: &str = "pod-garbage-collector-controller";
const FINISHED: &str = "finished";
/// A sweep waits this long, so that the pods which finish meanwhile share it.
const SWEEP_DELAY_SECONDS: i64 = 20;

/// Only a finalizer can keep such a pod, and whoever set it is waiting for the pod to finish. No agent will report
/// that.
fn is_unscheduled_and_terminating(pod: &Pod) -> bool {
    pod.metadata.is_deleting() && pod.node().is_none() && !pod.is_finished()
}

fn is_collectable(pod: &Pod) -> bool {
    pod.is_finished() && !pod.metadata.is_deleting()
}

/// Returns the finished pods beyond the threshold: the evicted ones first, and then the oldest. A threshold of zero
/// keeps all.
fn excess(mut pods: Vec<Arc<Pod>>, threshold: usize) -> Vec<Arc<Pod>> {
    if threshold == 0 || pods.len() <= threshold {
        return Vec::new();
    }
    pods.sort_by_cached_key(|pod| (pod.status.reason != "Evicted", creation_order(&pod.metadata)));
    pods.truncate(pods.len() - threshold);
    pods
}

pub(crate) async fn run(setup: &Setup) {
    let pods = &CachedClient::<Pod>::new(&setup.context);
    let clock = &setup.context.clock;
    let finished = &pods.index(FINISHED, |pod| is_collectable(pod).then(|| FINISHED.to_owned()).into_iter().collect());
    let unscheduled = setup.context.queue(NAME);
    let sweeps = setup.context.queue(NAME);
    let _subscription = pods.on_change({
        let unscheduled = unscheduled.clone();
        let sweeps = sweeps.clone();
        let clock = clock.clone();
        let finished = finished.clone();
        let threshold = setup.terminated_pod_gc_threshold;
        let are_too_many = move || threshold > 0 && finished.count(FINISHED) > threshold;
        move |before, after| match after {
            Some(pod) if is_unscheduled_and_terminating(pod) => unscheduled.add(pod.key()),
            Some(pod) if is_collectable(pod) && !before.is_some_and(|old| is_collectable(old)) && are_too_many() => {
                sweeps.add_at(ObjectKey::cluster(FINISHED), clock.now().plus_seconds(SWEEP_DELAY_SECONDS));
            }
            _ => {}
        }
    });
    let fail = |key: ObjectKey| async move {
        if let Some(pod) = pods.get(&key).filter(|pod| is_unscheduled_and_terminating(pod)) {
            let status = json!({"phase": "Failed", "observedGeneration": pod.metadata.generation});
            pods.merge_patch_status(&pod, json!({"status": status})).await?;
        }
        Ok(Requeue::OnChange)
    };
    let sweep = |_| async move {
        let excess = excess(finished.get(FINISHED), setup.terminated_pod_gc_threshold);
        let deletions: Vec<_> = excess.iter().map(|pod| delete(pods, pod)).collect();
        futures::stream::iter(deletions).buffer_unordered(WORKERS).try_collect().await.map(|()| Requeue::OnChange)
    };
    tokio::join!(unscheduled.run(WORKERS, fail), sweeps.run(1, sweep));
}

async fn delete(pods: &CachedClient<Pod>, pod: &Pod) -> Result<()> {
    let options =
        DeleteOptions { grace_period_seconds: Some(0), ..delete_options(&pod.metadata, Propagation::Background) };
    pods.delete_with(&pod.key(), options).await
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::{at, names, pod};

    #[test]
    fn evicted_pods_go_first_and_then_the_oldest() {
        let made = |name, time| pod(name).with(json!({"metadata": {"creationTimestamp": at(time)}}));
        let pods = [made("new", 9), made("old", 1), made("evicted", 5).with(json!({"status": {"reason": "Evicted"}}))];
        for (threshold, expected) in [(0, vec![]), (3, vec![]), (2, vec!["evicted"]), (1, vec!["evicted", "old"])] {
            assert_eq!(names(&excess(pods.clone().map(|pod| pod.build()).into(), threshold)), expected);
        }
    }
}
