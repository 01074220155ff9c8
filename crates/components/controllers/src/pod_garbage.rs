//! Collects the pods that no node will: those deleted before they had one, and the oldest of too many finished ones.

use std::sync::Arc;

use coracle_api::{ObjectKey, Result};
use coracle_client::{DeleteOptions, Propagation, Requeue};
use coracle_objects::{Pod, View};
use futures::{StreamExt, TryStreamExt};
use serde_json::json;

use crate::family::age;
use crate::objects::{Objects, deletion};
use crate::{Setup, WORKERS};

const NAME: &str = "pod-garbage-collector-controller";
const FINISHED: &str = "finished";
/// Pods that finish within this time share one count.
const SWEEP_SECONDS: i64 = 20;

/// Only a finalizer can hold such a pod, and whoever set that is waiting for it to finish.
fn is_stranded(pod: &Pod) -> bool {
    pod.metadata.is_deleting() && pod.node().is_none() && !pod.is_finished()
}

fn is_remnant(pod: &Pod) -> bool {
    pod.is_finished() && !pod.metadata.is_deleting()
}

/// The finished pods beyond the threshold: the evicted ones first, then the oldest. Zero keeps all.
fn excess(mut pods: Vec<Arc<Pod>>, threshold: usize) -> Vec<Arc<Pod>> {
    if threshold == 0 || pods.len() <= threshold {
        return Vec::new();
    }
    pods.sort_by_cached_key(|pod| (pod.status.reason != "Evicted", age(&**pod)));
    pods.truncate(pods.len() - threshold);
    pods
}

pub(crate) async fn run(setup: &Setup) {
    let (pods, clock) = (&Objects::<Pod>::new(&setup.context), &setup.context.clock);
    let finished = &pods.index(FINISHED, |pod| is_remnant(pod).then(|| FINISHED.to_owned()).into_iter().collect());
    let (stranded, sweeps) = (setup.context.queue(NAME), setup.context.queue(NAME));
    let _changes = pods.on_change({
        let (stranded, sweeps, clock) = (stranded.clone(), sweeps.clone(), clock.clone());
        let (finished, threshold) = (finished.clone(), setup.config.terminated_pod_gc_threshold);
        let are_too_many = move || threshold > 0 && finished.count(FINISHED) > threshold;
        move |before, after| match after {
            Some(pod) if is_stranded(pod) => stranded.add(pod.key()),
            Some(pod) if is_remnant(pod) && !before.is_some_and(|old| is_remnant(old)) && are_too_many() => {
                sweeps.add_at(ObjectKey::cluster(FINISHED), clock.now().plus_seconds(SWEEP_SECONDS));
            }
            _ => {}
        }
    });
    let fail = |key: ObjectKey| async move {
        if let Some(pod) = pods.get(&key).filter(|pod| is_stranded(pod)) {
            let status = json!({"phase": "Failed", "observedGeneration": pod.metadata.generation});
            pods.amend_status(&pod, json!({"status": status})).await?;
        }
        Ok(Requeue::OnChange)
    };
    let sweep = |_| async move {
        let excess = excess(finished.get(FINISHED), setup.config.terminated_pod_gc_threshold);
        let deletions: Vec<_> = excess.iter().map(|pod| delete(pods, pod)).collect();
        futures::stream::iter(deletions).buffer_unordered(WORKERS).try_collect().await.map(|()| Requeue::OnChange)
    };
    tokio::join!(stranded.run(WORKERS, fail), sweeps.run(1, sweep));
}

async fn delete(pods: &Objects<Pod>, pod: &Pod) -> Result<()> {
    let options = DeleteOptions { grace_period_seconds: Some(0), ..deletion(&pod.metadata, Propagation::Background) };
    pods.delete_with(&pod.key(), options).await
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixture::{at, names, pod};

    #[test]
    fn evicted_pods_go_first_and_then_the_oldest() {
        let made = |name, time| pod(name).with(json!({"metadata": {"creationTimestamp": at(time)}}));
        let pods = [made("new", 9), made("old", 1), made("evicted", 5).with(json!({"status": {"reason": "Evicted"}}))];
        for (threshold, expected) in [(0, vec![]), (3, vec![]), (2, vec!["evicted"]), (1, vec!["evicted", "old"])] {
            assert_eq!(names(&excess(pods.clone().map(|pod| pod.build()).into(), threshold)), expected);
        }
    }
}
