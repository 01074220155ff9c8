//! Creating and deleting an owner's pods, and which to delete first.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::sync::Arc;

use coracle_api::{Result, Time};
use coracle_objects::Pod;
use coracle_objects::pod::{ContainerStatus, Phase};
use futures::future::join_all;
use serde_json::Value;

use super::{Family, Owner};
use crate::objects::is_namespace_terminating;
use crate::readiness::ready_since;

/// The most pods that one pass creates or deletes, so that a huge owner does not starve the others.
pub(crate) const BURST: usize = 500;
const DELETION_COST: &str = "controller.kubernetes.io/pod-deletion-cost";

impl<O: Owner> Family<O, Pod> {
    /// Creates one pod, then two, then four, and stops after a failure: a bad template costs one request.
    pub(crate) async fn create_pods(&self, owner: &O, pods: &[Value]) -> Result<()> {
        let (mut left, mut size) = (pods, 1);
        while !left.is_empty() {
            let (batch, rest) = left.split_at(size.min(left.len()));
            let creations: Vec<_> = batch.iter().map(|pod| self.create_pod(owner, pod)).collect();
            match join_all(creations).await.into_iter().collect() {
                Err(error) if is_namespace_terminating(&error) => break,
                Err(error) => return Err(error),
                Ok(()) => (left, size) = (rest, size * 2),
            }
        }
        Ok(())
    }

    async fn create_pod(&self, owner: &O, pod: &Value) -> Result<()> {
        let created = self.children.create(&owner.meta().namespace, pod).await;
        match &created {
            Ok(pod) => {
                self.events.normal(owner.reference(), "SuccessfulCreate", format!("Created pod: {}", pod.metadata.name))
            }
            Err(error) if is_namespace_terminating(error) => {}
            Err(error) => self.events.warning(owner.reference(), "FailedCreate", format!("Error creating: {error}")),
        }
        created.map(drop)
    }

    pub(crate) async fn delete_pods(&self, owner: &O, pods: &[Arc<Pod>]) -> Result<()> {
        let deletions: Vec<_> = pods.iter().take(BURST).map(|pod| self.delete_pod(owner, pod)).collect();
        join_all(deletions).await.into_iter().collect()
    }

    async fn delete_pod(&self, owner: &O, pod: &Pod) -> Result<()> {
        let deleted = self.children.delete(pod).await;
        match &deleted {
            Ok(()) => {
                self.events.normal(owner.reference(), "SuccessfulDelete", format!("Deleted pod: {}", pod.metadata.name))
            }
            Err(error) => self.events.warning(owner.reference(), "FailedDelete", format!("Error deleting: {error}")),
        }
        deleted
    }
}

/// The `count` pods that will be missed least. A node is crowded by the pods in `related`.
pub(crate) fn surplus(pods: &[Arc<Pod>], count: usize, related: &[Arc<Pod>], now: Time) -> Vec<Arc<Pod>> {
    let mut crowds = HashMap::<&str, usize>::new();
    related
        .iter()
        .filter(|pod| pod.is_active())
        .filter_map(|pod| pod.node())
        .for_each(|node| *crowds.entry(node).or_default() += 1);
    // Ages count only by their order of magnitude, so that scaling down does not just undo the last scaling up.
    let magnitude = |since: Time| now.since(since).as_nanos().checked_ilog2();
    let restarts = |containers: &[ContainerStatus]| containers.iter().map(|each| each.restart_count).max().unwrap_or(0);
    let mut pods = pods.to_vec();
    pods.sort_by_cached_key(|pod| {
        (
            pod.node().is_some(),
            [Phase::Unknown, Phase::Running].iter().position(|phase| *phase == pod.status.phase),
            pod.is_ready(),
            pod.metadata.annotations.get(DELETION_COST).and_then(|cost| cost.parse::<i32>().ok()).unwrap_or(0),
            Reverse(crowds.get(pod.spec.node_name.as_str()).copied()),
            ready_since(pod).map(magnitude),
            Reverse((restarts(&pod.status.container_statuses), restarts(&pod.status.init_container_statuses))),
            magnitude(pod.metadata.creation_timestamp),
            pod.metadata.uid.clone(),
        )
    });
    pods.truncate(count);
    pods
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::fixture::{at, names, pod};

    #[test]
    fn the_pods_that_do_least_go_first() {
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
        assert_eq!(names(&surplus(&pods, 99, &pods, at(1000))), expected);
        assert_eq!(names(&surplus(&pods, 1, &pods, at(1000))), ["unbound"]);
    }
}
