//! The caches, recorders and writes that the controller's loops share.

use std::sync::Arc;

use coracle_api::{Clock, ObjectKey, Result};
use coracle_client::{Client, Context, DeleteOptions, EventRecorder, Index, Informer, Patch, WorkQueue};
use coracle_objects::pod::Phase;
use coracle_objects::{Condition, ConditionStatus, Node, Pod, Resource, View};
use serde_json::{Value, json};

use crate::metrics::NodeMetrics;

/// How many keys each loop reconciles at once.
pub(crate) const WORKERS: usize = 16;

pub(crate) struct ControllerContext {
    pub(crate) client: Client,
    pub(crate) clock: Clock,
    pub(crate) metrics: Arc<NodeMetrics>,
    pub(crate) recorder: EventRecorder,
    /// Kubernetes runs eviction and subnet allocation as other controllers, so their events name other sources.
    pub(crate) eviction_recorder: EventRecorder,
    pub(crate) cidr_recorder: EventRecorder,
    pub(crate) nodes: Informer<Node>,
    pub(crate) pods: Informer<Pod>,
    pub(crate) pods_by_node: Index<Pod>,
}

/// Returns the status of a node's Ready condition, or `None` if the node has never reported one.
pub(crate) fn ready_status(node: &Node) -> Option<ConditionStatus> {
    Condition::find(&node.status.conditions, "Ready").map(|ready| ready.status)
}

impl ControllerContext {
    /// Starts the informers, and waits until they have synced.
    pub(crate) async fn start(context: Context) -> Self {
        let nodes = context.informers.of::<Node>();
        let pods = context.informers.of::<Pod>();
        let pods_by_node = pods.index("node", |pod| pod.node().map(str::to_owned).into_iter().collect());
        tokio::join!(nodes.wait_for_sync(), pods.wait_for_sync());
        let [recorder, eviction_recorder, cidr_recorder] =
            ["node-controller", "taint-eviction-controller", "cidrAllocator"]
                .map(|source| context.recorder(source, ""));
        Self {
            metrics: context.client.metrics().of(),
            client: context.client,
            clock: context.clock,
            recorder,
            eviction_recorder,
            cidr_recorder,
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

    /// Returns a handler for node changes. When `is_relevant` accepts a change, it queues the pods of that node.
    pub(crate) fn enqueue_pods_of_node(
        &self,
        queue: &WorkQueue,
        is_relevant: fn(Option<&Node>, Option<&Node>) -> bool,
    ) -> impl Fn(Option<&Arc<Node>>, Option<&Arc<Node>>) + Send + use<> {
        let queue = queue.clone();
        let pods = self.pods_by_node.clone();
        move |before, after| {
            if let Some(node) = after.or(before)
                && is_relevant(before.map(Arc::as_ref), after.map(Arc::as_ref))
            {
                pods.get(&node.metadata.name).iter().for_each(|pod| queue.add(pod.key()));
            }
        }
    }

    /// Patches a node unless it has changed since it was read. A patch replaces the whole list of taints, so it could
    /// otherwise drop a taint that someone has just added.
    pub(crate) async fn patch_node(&self, node: &Node, patch: Patch) -> Result<()> {
        let patch = patch.if_revision(node.metadata.resource_version);
        self.client.patch(&Node::RESOURCE, &node.key(), patch).await.map(drop)
    }

    pub(crate) async fn patch_pod_status(&self, pod: &Pod, status: Value) -> Result<()> {
        let patch = Patch::strategic(json!({"status": status})).to_status().if_uid(&pod.metadata.uid);
        self.client.patch(&Pod::RESOURCE, &pod.key(), patch).await.map(drop)
    }

    /// Builds the `DisruptionTarget` condition, which tells a pod's owner that the pod did not fail by itself.
    pub(crate) fn disruption_condition(&self, pod: &Pod, reason: &str, message: &str) -> Condition {
        let condition = Condition::new("DisruptionTarget", true, reason, message);
        Condition { observed_generation: Some(pod.metadata.generation), ..condition }
            .with_transition_time(&pod.status.conditions, self.clock.now())
    }

    /// Marks a pod as failed and deletes it without a grace period, because no agent will ever confirm that it stopped.
    pub(crate) async fn force_delete_pod(&self, pod: &Pod, conditions: &[Condition]) -> Result<()> {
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
