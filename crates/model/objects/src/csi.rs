//! The views of the CSI objects that the scheduler reads.

use coracle_api::Quantity;
use coracle_api::selector::LabelSelector;
use serde::Deserialize;

use crate::{ObjectMeta, resource};

/// The CSI drivers that are installed on the node of the same name.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct CSINode {
    pub metadata: ObjectMeta,
    pub spec: CSINodeSpec,
}

resource!(CSINode, "storage.k8s.io", "v1", "csinodes");

/// The spec of a CSINode.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct CSINodeSpec {
    /// The server writes null for a node without drivers.
    pub drivers: Option<Vec<CSINodeDriver>>,
}

/// One driver on a node.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct CSINodeDriver {
    pub name: String,
    pub allocatable: VolumeNodeResources,
}

/// The limits of a driver on a node.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct VolumeNodeResources {
    /// The number of the driver's volumes that the node can attach, or `None` if there is no limit.
    pub count: Option<usize>,
}

/// The cluster-wide settings of a CSI driver.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct CSIDriver {
    pub metadata: ObjectMeta,
    pub spec: CSIDriverSpec,
}

resource!(CSIDriver, "storage.k8s.io", "v1", "csidrivers");

/// The spec of a CSIDriver.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct CSIDriverSpec {
    /// Whether the driver can provision only where a [`CSIStorageCapacity`] shows enough space.
    pub storage_capacity: bool,
}

/// The free space that a storage class has for a set of nodes.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct CSIStorageCapacity {
    pub metadata: ObjectMeta,
    pub storage_class_name: String,
    /// The nodes that can reach the storage, or `None` if no node can.
    pub node_topology: Option<LabelSelector>,
    pub capacity: Option<Quantity>,
    pub maximum_volume_size: Option<Quantity>,
}

resource!(CSIStorageCapacity, "storage.k8s.io", "v1", "csistoragecapacities");
