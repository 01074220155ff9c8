//! Describes a simulated node that a test adds.

use coracle_proto::v1::AddNodeRequest;

/// The description of a node, for [`Controls::add_node`](crate::Controls::add_node).
///
/// # Examples
///
/// ```
/// use coracle::{Cluster, NewNode};
///
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> coracle::Result<()> {
/// let cluster = Cluster::builder().nodes(0).start().await?;
/// cluster.add_node(NewNode::named("large").zone("zone-z").label("disk", "ssd").capacity("cpu", "16")).await?;
/// assert_eq!(cluster.get("node/large").await?["status"]["capacity"]["cpu"], "16");
/// # Ok(())
/// # }
/// ```
#[derive(Clone, Debug)]
#[must_use = "nothing happens until it is given to `add_node`"]
pub struct NewNode(pub(crate) AddNodeRequest);

impl NewNode {
    /// Describes a node that is in no zone, and has the same capacity as the nodes that the cluster started with.
    pub fn named(name: impl Into<String>) -> Self {
        Self(AddNodeRequest { name: name.into(), ..Default::default() })
    }

    /// Puts the node in a zone, which need not exist yet.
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

    /// Sets the node's capacity of one resource: `("cpu", "16")`, `("example.com/gpu", "2")`.
    pub fn capacity(mut self, resource: impl Into<String>, amount: impl Into<String>) -> Self {
        self.0.capacity.insert(resource.into(), amount.into());
        self
    }
}
