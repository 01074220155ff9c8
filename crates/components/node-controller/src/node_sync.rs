//! Keeps each node's pod subnet, NoSchedule taints, beta labels and inventory annotation up to date.
//!
//! A new node needs several of these, so they are all made in one write.

use coracle_api::{ObjectKey, Result};
use coracle_client::{Patch, Requeue, WorkQueue};
use coracle_objects::{Node, Resource, View};
use serde_json::json;

use crate::cidr_allocator::CidrAllocator;
use crate::context::ControllerContext;
use crate::node_deletion::NodeDeletion;
use crate::taints;

/// This loop has more workers than the others, because thousands of nodes may register at once.
const WORKERS: usize = 64;

pub(crate) struct NodeSync<'a> {
    pub(crate) context: &'a ControllerContext,
    pub(crate) cidr_allocator: CidrAllocator,
    pub(crate) node_deletion: Option<&'a NodeDeletion<'a>>,
}

impl NodeSync<'_> {
    pub(crate) async fn run(&self, queue: &WorkQueue) {
        let _subscription = self.context.nodes.on_change({
            let queue = queue.clone();
            move |_, after| after.into_iter().for_each(|node| queue.add(node.key()))
        });
        queue.run(WORKERS, |key| self.reconcile(key)).await;
    }

    async fn reconcile(&self, key: ObjectKey) -> Result<Requeue> {
        let context = self.context;
        let Some(node) = context.nodes.get(&key) else { return Ok(Requeue::OnChange) };
        let mut changes = json!({});
        if let Some(subnets) = self.cidr_allocator.allocate(&node, context) {
            changes["spec"] = json!({"podCIDR": subnets.first(), "podCIDRs": subnets});
        }
        if let Some(taints) = taints::no_schedule_taints(&node, context.clock.now()) {
            changes["spec"]["taints"] = json!(taints);
        }
        for (label, value) in taints::outdated_beta_labels(&node) {
            changes["metadata"]["labels"][label] = value.into();
        }
        if let Some((annotation, value)) =
            self.node_deletion.and_then(|node_deletion| node_deletion.missing_annotation(&node))
        {
            changes["metadata"]["annotations"][annotation] = value.into();
        }
        if changes != json!({}) {
            let patch = Patch::merge(changes).if_revision(node.metadata.resource_version);
            context.nodes.wait_for_revision(context.client.patch(&Node::RESOURCE, &key, patch).await?.revision).await;
        }
        Ok(Requeue::OnChange)
    }
}
