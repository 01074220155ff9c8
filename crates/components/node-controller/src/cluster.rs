//! The caches and writes that the controller's parts share.

use std::sync::Arc;

use coracle_api::{Clock, ObjectKey, Result};
use coracle_client::{Client, Context, DeleteOptions, EventRecorder, Index, Informer, Patch, WorkQueue};
use coracle_objects::pod::Phase;
use coracle_objects::{Condition, ConditionStatus, Node, Pod, Resource, View};
use serde_json::{Value, json};

use crate::meters::Meters;

/// How many writes each part has under way at once.
pub(crate) const WORKERS: usize = 16;

pub(crate) struct Cluster {
    pub(crate) client: Client,
    pub(crate) clock: Clock,
    pub(crate) meters: Arc<Meters>,
    pub(crate) recorder: EventRecorder,
    /// Events of evictions and of subnets have the sources that Kubernetes gives them.
    pub(crate) evictions: EventRecorder,
    pub(crate) allocations: EventRecorder,
    pub(crate) nodes: Informer<Node>,
    pub(crate) pods: Informer<Pod>,
    pub(crate) pods_by_node: Index<Pod>,
}

/// The status of a node's Ready condition, if it has ever had one.
pub(crate) fn readiness(node: &Node) -> Option<ConditionStatus> {
    Condition::find(&node.status.conditions, "Ready").map(|ready| ready.status)
}

impl Cluster {
    pub(crate) async fn synced(context: Context) -> Self {
        let (nodes, pods) = (context.informers.of::<Node>(), context.informers.of::<Pod>());
        let pods_by_node = pods.index("node", |pod| pod.node().map(str::to_owned).into_iter().collect());
        tokio::join!(nodes.wait_for_sync(), pods.wait_for_sync());
        let [recorder, evictions, allocations] = ["node-controller", "taint-eviction-controller", "cidrAllocator"]
            .map(|source| context.recorder(source, ""));
        Self {
            meters: context.client.metrics().of(),
            client: context.client,
            clock: context.clock,
            recorder,
            evictions,
            allocations,
            nodes,
            pods,
            pods_by_node,
        }
    }

    pub(crate) fn queue(&self, name: &'static str) -> WorkQueue {
        WorkQueue::new(name, &self.clock).with_metrics(self.client.metrics())
    }

    pub(crate) fn node_of(&self, pod: &Pod) -> Option<Arc<Node>> {
        self.nodes.get(&ObjectKey::cluster(pod.node()?))
    }

    /// A handler that queues the pods of each node that changes in a way that `matters`.
    pub(crate) fn queue_pods(
        &self,
        queue: &WorkQueue,
        matters: fn(Option<&Node>, Option<&Node>) -> bool,
    ) -> impl Fn(Option<&Arc<Node>>, Option<&Arc<Node>>) + Send + use<> {
        let (queue, pods) = (queue.clone(), self.pods_by_node.clone());
        move |before, after| {
            if let Some(node) = after.or(before)
                && matters(before.map(Arc::as_ref), after.map(Arc::as_ref))
            {
                pods.get(&node.metadata.name).iter().for_each(|pod| queue.add(pod.key()));
            }
        }
    }

    /// Patches the node unless it has changed since it was read, as a write of the whole list of taints must.
    pub(crate) async fn patch_node(&self, node: &Node, patch: Patch) -> Result<()> {
        let patch = patch.if_revision(node.metadata.resource_version);
        self.client.patch(&Node::RESOURCE, &node.key(), patch).await.map(drop)
    }

    pub(crate) async fn patch_pod_status(&self, pod: &Pod, status: Value) -> Result<()> {
        let patch = Patch::strategic(json!({"status": status})).to_status().if_uid(&pod.metadata.uid);
        self.client.patch(&Pod::RESOURCE, &pod.key(), patch).await.map(drop)
    }

    /// The condition that tells a pod's owner that the pod's end is not its own fault.
    pub(crate) fn disruption(&self, pod: &Pod, reason: &str, message: &str) -> Condition {
        let condition = Condition::new("DisruptionTarget", true, reason, message);
        Condition { observed_generation: Some(pod.metadata.generation), ..condition }
            .with_transition_time(&pod.status.conditions, self.clock.now())
    }

    /// Deletes a pod for which no agent will ever answer.
    pub(crate) async fn discard(&self, pod: &Pod, conditions: &[Condition]) -> Result<()> {
        if !pod.is_finished() {
            self.patch_pod_status(pod, json!({"phase": Phase::Failed, "conditions": conditions})).await?;
        }
        self.delete_pod(pod, Some(0)).await
    }

    pub(crate) async fn delete_pod(&self, pod: &Pod, grace_period_seconds: Option<i64>) -> Result<()> {
        let options = DeleteOptions { grace_period_seconds, if_uid: pod.metadata.uid.clone(), ..Default::default() };
        self.client.delete(&Pod::RESOURCE, &pod.key(), options).await.map(drop)
    }
}
