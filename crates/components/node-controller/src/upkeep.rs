//! Keeps each node's subnet, taints, labels and inventory mark right, in one write: a new node needs several of them.

use coracle_api::{ObjectKey, Result};
use coracle_client::{Patch, Requeue, WorkQueue};
use coracle_objects::{Node, Resource, View};
use serde_json::json;

use crate::cluster::Cluster;
use crate::retirement::Retirement;
use crate::subnets::Allocator;
use crate::taints;

/// New nodes come by the thousand.
const WORKERS: usize = 64;

pub(crate) struct Upkeep<'a> {
    pub(crate) cluster: &'a Cluster,
    pub(crate) subnets: Allocator,
    pub(crate) retirement: Option<&'a Retirement<'a>>,
}

impl Upkeep<'_> {
    pub(crate) async fn run(&self, queue: &WorkQueue) {
        let _following = self.cluster.nodes.on_change({
            let queue = queue.clone();
            move |_, after| after.into_iter().for_each(|node| queue.add(node.key()))
        });
        queue.run(WORKERS, |key| self.reconcile(key)).await;
    }

    async fn reconcile(&self, key: ObjectKey) -> Result<Requeue> {
        let cluster = self.cluster;
        let Some(node) = cluster.nodes.get(&key) else { return Ok(Requeue::OnChange) };
        let mut changes = json!({});
        if let Some(subnet) = self.subnets.owed_to(&node, cluster) {
            changes["spec"] = json!({"podCIDR": subnet, "podCIDRs": [subnet]});
        }
        if let Some(taints) = taints::mirrored_taints(&node, cluster.clock.now()) {
            changes["spec"]["taints"] = json!(taints);
        }
        for (label, value) in taints::mirrored_labels(&node) {
            changes["metadata"]["labels"][label] = value.into();
        }
        if let Some((annotation, value)) = self.retirement.and_then(|retirement| retirement.mark_owed_to(&node)) {
            changes["metadata"]["annotations"][annotation] = value.into();
        }
        if changes != json!({}) {
            let patch = Patch::merge(changes).if_revision(node.metadata.resource_version);
            cluster.nodes.wait_for_revision(cluster.client.patch(&Node::RESOURCE, &key, patch).await?.revision).await;
        }
        Ok(Requeue::OnChange)
    }
}
