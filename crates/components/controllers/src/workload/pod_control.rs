//! Creates and deletes an owner's pods, and ranks pods for deletion.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::sync::Arc;

use coracle_api::{Result, Time};
use coracle_client::EventRecorder;
use coracle_objects::Pod;
use coracle_objects::pod::{ContainerStatus, Phase};
use futures::future::join_all;
use serde_json::Value;

use super::owner::AnyOwner;
use crate::availability::ready_since;
use crate::cached_client::CachedClient;
use crate::requests::is_namespace_terminating;

/// The most pods that one reconcile creates or deletes, so that a huge owner does not starve the others.
pub(crate) const BURST_REPLICAS: usize = 500;
const DELETION_COST: &str = "controller.kubernetes.io/pod-deletion-cost";

/// Creates and deletes the pods of one owner, and records an event on the owner for each.
#[derive(Clone, Copy)]
pub(crate) struct PodControl<'a> {
    owner: &'a dyn AnyOwner,
    client: &'a CachedClient<Pod>,
    events: &'a EventRecorder,
}

impl<'a> PodControl<'a> {
    pub(super) fn new(owner: &'a dyn AnyOwner, client: &'a CachedClient<Pod>, events: &'a EventRecorder) -> Self {
        Self { owner, client, events }
    }

    /// Creates pods with a slow start: one, then two, then four, and so on. It stops after a batch with a failure, so a
    /// template that the server rejects costs only one request.
    pub(crate) async fn create_pods(self, pods: &[Value]) -> Result<()> {
        let mut remaining = pods;
        let mut batch_size = 1;
        while !remaining.is_empty() {
            let (batch, rest) = remaining.split_at(batch_size.min(remaining.len()));
            let creations: Vec<_> = batch.iter().map(|pod| self.create_pod(pod)).collect();
            match join_all(creations).await.into_iter().collect() {
                Err(error) if is_namespace_terminating(&error) => break,
                Err(error) => return Err(error),
                Ok(()) => {}
            }
            remaining = rest;
            batch_size *= 2;
        }
        Ok(())
    }

    async fn create_pod(self, pod: &Value) -> Result<()> {
        let created = self.client.create(&self.owner.owner_metadata().namespace, pod).await;
        match &created {
            Ok(pod) => self.events.normal(
                self.owner.event_subject(),
                "SuccessfulCreate",
                format!("Created pod: {}", pod.key.name),
            ),
            Err(error) if is_namespace_terminating(error) => {}
            Err(error) => {
                self.events.warning(self.owner.event_subject(), "FailedCreate", format!("Error creating: {error}"))
            }
        }
        created.map(drop)
    }

    pub(crate) async fn delete_pods(self, pods: &[Arc<Pod>]) -> Result<()> {
        let deletions: Vec<_> = pods.iter().take(BURST_REPLICAS).map(|pod| self.delete_pod(pod)).collect();
        join_all(deletions).await.into_iter().collect()
    }

    async fn delete_pod(self, pod: &Pod) -> Result<()> {
        let deleted = self.client.delete(pod).await;
        match &deleted {
            Ok(()) => self.events.normal(
                self.owner.event_subject(),
                "SuccessfulDelete",
                format!("Deleted pod: {}", pod.metadata.name),
            ),
            Err(error) => {
                self.events.warning(self.owner.event_subject(), "FailedDelete", format!("Error deleting: {error}"))
            }
        }
        deleted
    }
}

/// Returns the `count` pods that should be deleted first. Among otherwise equal pods, it prefers those on the nodes
/// that have the most of the pods in `related`.
pub(crate) fn pods_to_delete<'a>(pods: &'a [Arc<Pod>], count: usize, related: &[Arc<Pod>], now: Time) -> Vec<Arc<Pod>> {
    let mut pods_per_node = HashMap::<&str, usize>::new();
    related
        .iter()
        .filter(|pod| pod.is_active())
        .filter_map(|pod| pod.node())
        .for_each(|node| *pods_per_node.entry(node).or_default() += 1);
    // Ages count only by their order of magnitude, so that scaling down does not just undo the last scaling up.
    let magnitude = |since: Time| now.since(since).as_nanos().checked_ilog2();
    let restarts = |containers: &[ContainerStatus]| containers.iter().map(|each| each.restart_count).max().unwrap_or(0);
    let rank = |pod: &'a Pod| {
        (
            pod.node().is_some(),
            [Phase::Unknown, Phase::Running].iter().position(|phase| *phase == pod.status.phase),
            pod.is_ready(),
            pod.metadata.annotations.get(DELETION_COST).and_then(|cost| cost.parse::<i32>().ok()).unwrap_or(0),
            Reverse(pods_per_node.get(pod.spec.node_name.as_str()).copied()),
            ready_since(pod).map(magnitude),
            Reverse((restarts(&pod.status.container_statuses), restarts(&pod.status.init_container_statuses))),
            magnitude(pod.metadata.creation_timestamp),
            &pod.metadata.uid,
        )
    };
    let mut ranked: Vec<_> = pods.iter().enumerate().map(|(position, pod)| (rank(pod), position)).collect();
    // A rollout may delete one pod at a time, so only those that go are sorted.
    if count < ranked.len() {
        ranked.select_nth_unstable(count);
        ranked.truncate(count);
    }
    ranked.sort_unstable();
    ranked.into_iter().map(|(_, position)| pods[position].clone()).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::fixtures::{at, names, pod};

    #[test]
    fn pods_are_deleted_in_the_order_that_kubernetes_uses() {
        let pods = [
            pod("precious").on("a").ready(0).with(json!({"metadata": {"annotations": {DELETION_COST: "5"}}})),
            pod("veteran").on("b").ready(0),
            pod("restarted").on("c").ready(0).with(json!({"status": {"containerStatuses": [{"restartCount": 3}]}})),
            pod("lately-ready").on("d").ready(990),
            pod("crowded").on("a").ready(0),
            pod("cheap").on("e").ready(0).with(json!({"metadata": {"annotations": {DELETION_COST: "-5"}}})),
            pod("unready").on("f").phase("Running"),
            pod("pending").on("g"),
            pod("unbound"),
        ]
        .map(|pod| pod.build());
        let mut expected = names(&pods);
        expected.reverse();
        assert_eq!(names(&pods_to_delete(&pods, 99, &pods, at(1000))), expected);
        assert_eq!(names(&pods_to_delete(&pods, 1, &pods, at(1000))), ["unbound"]);
    }
}
