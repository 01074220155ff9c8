//! Adding simulated nodes, and making them fail.

use coracle_proto::v1::change_nodes_request::Target;
use coracle_proto::v1::{AddNodeRequest, ChangeNodesRequest, NodeChange};

use crate::{Controls, Result};

/// The description of a node, for [`Controls::add_node`].
#[derive(Clone, Debug)]
#[must_use = "nothing happens until it is given to `add_node`"]
pub struct NewNode(AddNodeRequest);

impl NewNode {
    /// A node with the capacity of those that the cluster started with, in no zone.
    pub fn named(name: impl Into<String>) -> Self {
        Self(AddNodeRequest { name: name.into(), ..Default::default() })
    }

    /// Puts it in a zone, which need not exist yet.
    pub fn zone(mut self, zone: impl Into<String>) -> Self {
        self.0.zone = zone.into();
        self
    }

    /// Adds a label.
    pub fn label(mut self, key: impl Into<String>, value: impl Into<String>) -> Self {
        self.0.labels.insert(key.into(), value.into());
        self
    }

    /// Adds a taint, written as for kubectl: `dedicated=db:NoSchedule`.
    pub fn taint(mut self, taint: impl Into<String>) -> Self {
        self.0.taints.push(taint.into());
        self
    }

    /// Sets how much it has of a resource: `("cpu", "16")`, `("example.com/gpu", "2")`.
    pub fn capacity(mut self, resource: impl Into<String>, amount: impl Into<String>) -> Self {
        self.0.capacity.insert(resource.into(), amount.into());
        self
    }
}

impl Controls {
    /// Starts a simulated machine, and returns once its node can take pods.
    pub async fn add_node(&self, node: NewNode) -> Result<()> {
        self.cluster_control().add_node(node.0).await?;
        Ok(())
    }

    /// Cuts a node's power. Nothing shows until the grace period has passed: see [`advance`](Self::advance).
    pub async fn stop_node(&self, name: &str) -> Result<()> {
        self.change_nodes(Target::Node(name.to_owned()), NodeChange::Stop).await
    }

    /// Does [`stop_node`](Self::stop_node) to every node of a zone at once.
    pub async fn stop_zone(&self, zone: &str) -> Result<()> {
        self.change_nodes(Target::Zone(zone.to_owned()), NodeChange::Stop).await
    }

    /// Cuts a node off. Its containers run on, but its calls fail and its watches stall.
    pub async fn partition_node(&self, name: &str) -> Result<()> {
        self.change_nodes(Target::Node(name.to_owned()), NodeChange::Partition).await
    }

    /// Does [`partition_node`](Self::partition_node) to every node of a zone at once.
    pub async fn partition_zone(&self, zone: &str) -> Result<()> {
        self.change_nodes(Target::Zone(zone.to_owned()), NodeChange::Partition).await
    }

    /// Brings back a stopped or partitioned node. The containers of one that was stopped have exited with 255.
    pub async fn restore_node(&self, name: &str) -> Result<()> {
        self.change_nodes(Target::Node(name.to_owned()), NodeChange::Restore).await
    }

    /// Does [`restore_node`](Self::restore_node) to every node of a zone at once.
    pub async fn restore_zone(&self, zone: &str) -> Result<()> {
        self.change_nodes(Target::Zone(zone.to_owned()), NodeChange::Restore).await
    }

    /// Stops a node for good and takes it off the inventory, so that it is deleted once it has been declared lost.
    pub async fn remove_node(&self, name: &str) -> Result<()> {
        self.change_nodes(Target::Node(name.to_owned()), NodeChange::Remove).await
    }

    /// Does [`remove_node`](Self::remove_node) to every node of a zone at once.
    pub async fn remove_zone(&self, zone: &str) -> Result<()> {
        self.change_nodes(Target::Zone(zone.to_owned()), NodeChange::Remove).await
    }

    async fn change_nodes(&self, target: Target, change: NodeChange) -> Result<()> {
        self.cluster_control().change_nodes(ChangeNodesRequest { target: Some(target), change: change.into() }).await?;
        Ok(())
    }
}
