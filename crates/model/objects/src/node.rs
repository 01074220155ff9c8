//! The view of Node, and the well-known node labels and taints.

use coracle_api::Time;
use serde::{Deserialize, Serialize};

use crate::{Condition, ObjectMeta, ResourceList, resource};

/// The label that holds a node's host name.
pub const HOSTNAME_LABEL: &str = "kubernetes.io/hostname";
/// The label that holds a node's zone.
pub const ZONE_LABEL: &str = "topology.kubernetes.io/zone";
/// The label that holds a node's region.
pub const REGION_LABEL: &str = "topology.kubernetes.io/region";
/// The deprecated form of [`ZONE_LABEL`].
pub const BETA_ZONE_LABEL: &str = "failure-domain.beta.kubernetes.io/zone";
/// The deprecated form of [`REGION_LABEL`].
pub const BETA_REGION_LABEL: &str = "failure-domain.beta.kubernetes.io/region";

/// Marks a Node that an agent created. The capacity of such a Node is the agent's to set.
pub const REGISTERED_BY_ANNOTATION: &str = "coracle.dev/registered-by";
/// Marks a Node whose volumes the attach/detach controller attaches.
pub const MANAGED_ATTACH_ANNOTATION: &str = "volumes.kubernetes.io/controller-managed-attach-detach";

/// The taint of a node whose `Ready` condition is `False`.
pub const NOT_READY_TAINT: &str = "node.kubernetes.io/not-ready";
/// The taint of a node whose `Ready` condition is `Unknown`.
pub const UNREACHABLE_TAINT: &str = "node.kubernetes.io/unreachable";
/// The taint of a cordoned node.
pub const UNSCHEDULABLE_TAINT: &str = "node.kubernetes.io/unschedulable";

/// A machine that runs pods.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Node {
    pub metadata: ObjectMeta,
    pub spec: NodeSpec,
    pub status: NodeStatus,
}

resource!(Node, "", "v1", "nodes");

impl Node {
    /// Returns whether the `Ready` condition is `True`.
    pub fn is_ready(&self) -> bool {
        Condition::is_true(&self.status.conditions, "Ready")
    }

    /// Returns whether the attach/detach controller attaches the node's volumes.
    pub fn has_managed_attachments(&self) -> bool {
        self.metadata.annotations.contains_key(MANAGED_ATTACH_ANNOTATION)
    }

    /// Returns whether the volume of this unique name is in `status.volumesAttached`.
    pub fn has_attached(&self, volume: &str) -> bool {
        self.status.volumes_attached.iter().any(|attached| attached.name == volume)
    }

    /// Returns whether the volume of this unique name is in `status.volumesInUse`.
    pub fn has_in_use(&self, volume: &str) -> bool {
        self.status.volumes_in_use.iter().any(|name| name == volume)
    }
}

/// The spec of a Node.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct NodeSpec {
    #[serde(rename = "podCIDR")]
    pub pod_cidr: String,
    /// The subnet of each IP family. The first is `pod_cidr`.
    #[serde(rename = "podCIDRs")]
    pub pod_cidrs: Vec<String>,
    #[serde(rename = "providerID")]
    pub provider_id: String,
    pub unschedulable: bool,
    pub taints: Vec<Taint>,
}

/// A mark on a node that repels the pods which do not tolerate it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Taint {
    pub key: String,
    pub value: String,
    pub effect: Effect,
    pub time_added: Option<Time>,
}

/// The effect of a taint on pods that do not tolerate it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Effect {
    #[default]
    NoSchedule,
    PreferNoSchedule,
    NoExecute,
}

/// The status of a Node.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct NodeStatus {
    pub capacity: ResourceList,
    pub allocatable: ResourceList,
    pub conditions: Vec<Condition>,
    pub addresses: Vec<NodeAddress>,
    pub volumes_attached: Vec<AttachedVolume>,
    pub volumes_in_use: Vec<String>,
    pub declared_features: Vec<String>,
}

/// A volume that is attached to a node.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct AttachedVolume {
    pub name: String,
    pub device_path: String,
}

/// One address of a node, such as its `InternalIP`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct NodeAddress {
    pub r#type: String,
    pub address: String,
}
