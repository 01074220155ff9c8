//! The views of the CSI objects that components read.

use coracle_api::Quantity;
use coracle_api::selector::LabelSelector;
use serde::Deserialize;

use crate::{ObjectMeta, resource};

/// The driver of the volumes that Coracle's own provisioner creates.
pub const SIMULATED_DRIVER: &str = "simulated.coracle.dev";

/// The identity of a CSI volume. Several PersistentVolumes can have the same one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct VolumeId<'a> {
    pub driver: &'a str,
    pub handle: &'a str,
}

impl<'a> VolumeId<'a> {
    const PREFIX: &'static str = "kubernetes.io/csi/";

    /// Returns the volume's name in a node's `volumesAttached` and `volumesInUse`.
    pub fn unique_name(self) -> String {
        format!("{}{}^{}", Self::PREFIX, self.driver, self.handle)
    }

    /// Parses a name that [`Self::unique_name`] returned. Returns `None` for a volume of another plugin.
    pub fn from_unique_name(name: &'a str) -> Option<Self> {
        let (driver, handle) = name.strip_prefix(Self::PREFIX)?.split_once('^')?;
        Some(Self { driver, handle })
    }

    /// Returns whether the volume must be attached to a node before it is mounted, given its CSIDriver if there is one.
    /// Kubernetes assumes that it must. The simulated driver is known to need no attaching.
    pub fn needs_attaching(self, driver: Option<&CSIDriver>) -> bool {
        driver.map_or(self.driver != SIMULATED_DRIVER, |driver| driver.spec.attach_required)
    }
}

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
    pub attach_required: bool,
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

/// A request that a CSI driver attach a volume to a node, and the driver's answer.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct VolumeAttachment {
    pub metadata: ObjectMeta,
    pub spec: VolumeAttachmentSpec,
    pub status: VolumeAttachmentStatus,
}

resource!(VolumeAttachment, "storage.k8s.io", "v1", "volumeattachments");

/// The spec of a VolumeAttachment.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct VolumeAttachmentSpec {
    pub attacher: String,
    pub node_name: String,
    pub source: VolumeAttachmentSource,
}

/// The volume that is to be attached.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct VolumeAttachmentSource {
    pub persistent_volume_name: String,
}

/// The status of a VolumeAttachment.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct VolumeAttachmentStatus {
    pub attached: bool,
    pub attach_error: Option<VolumeError>,
}

/// The reason that a driver gives for a failure.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct VolumeError {
    pub message: String,
}
