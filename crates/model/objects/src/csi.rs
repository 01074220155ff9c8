//! What CSI drivers tell the scheduler.

use coracle_api::Quantity;
use coracle_api::selector::LabelSelector;
use serde::Deserialize;

use crate::{ObjectMeta, resource};

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct CSINode {
    pub metadata: ObjectMeta,
    pub spec: CSINodeSpec,
}

resource!(CSINode, "storage.k8s.io", "v1", "csinodes");

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct CSINodeSpec {
    /// Null for a node without drivers.
    pub drivers: Option<Vec<CSINodeDriver>>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct CSINodeDriver {
    pub name: String,
    pub allocatable: VolumeNodeResources,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct VolumeNodeResources {
    /// How many of the driver's volumes the node can use. `None` for no limit.
    pub count: Option<usize>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct CSIDriver {
    pub metadata: ObjectMeta,
    pub spec: CSIDriverSpec,
}

resource!(CSIDriver, "storage.k8s.io", "v1", "csidrivers");

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct CSIDriverSpec {
    /// The driver provisions only where a [`CSIStorageCapacity`] shows room.
    pub storage_capacity: bool,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct CSIStorageCapacity {
    pub metadata: ObjectMeta,
    pub storage_class_name: String,
    /// `None` if no node can reach the storage.
    pub node_topology: Option<LabelSelector>,
    pub capacity: Option<Quantity>,
    pub maximum_volume_size: Option<Quantity>,
}

resource!(CSIStorageCapacity, "storage.k8s.io", "v1", "csistoragecapacities");
