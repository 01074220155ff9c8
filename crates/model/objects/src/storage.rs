//! The views of PersistentVolume, PersistentVolumeClaim and their classes, and the rules for matching volumes to
//! claims.

use coracle_api::selector::LabelSelector;
use coracle_api::{ObjectKey, Quantity};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::csi::VolumeId;
use crate::pod::{NodeSelector, Resources};
use crate::{ObjectMeta, ObjectReference, Resource, ResourceList, resource};

/// The annotation that a claim gets once it and its volume refer to each other.
pub const BIND_COMPLETED: &str = "pv.kubernetes.io/bind-completed";
/// The annotation on a claim or a volume whose binding the control plane chose, as opposed to the user.
pub const BOUND_BY_CONTROLLER: &str = "pv.kubernetes.io/bound-by-controller";
/// The annotation on a claim that names the node for which the scheduler wants it provisioned.
pub const SELECTED_NODE: &str = "volume.kubernetes.io/selected-node";
/// The finalizer that keeps a claim while a pod uses it.
pub const CLAIM_PROTECTION: &str = "kubernetes.io/pvc-protection";
/// The finalizer that keeps a volume while it is bound.
pub const VOLUME_PROTECTION: &str = "kubernetes.io/pv-protection";
/// The finalizer that keeps a VolumeAttributesClass while it is in use.
pub const ATTRIBUTES_PROTECTION: &str = "kubernetes.io/vac-protection";
/// The deprecated annotation for the storage class of a claim or a volume. It takes precedence over `storageClassName`.
pub const BETA_CLASS: &str = "volume.beta.kubernetes.io/storage-class";

/// A request for storage.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PersistentVolumeClaim {
    pub metadata: ObjectMeta,
    pub spec: ClaimSpec,
    pub status: ClaimStatus,
}

resource!(PersistentVolumeClaim, "", "v1", "persistentvolumeclaims");

/// The spec of a PersistentVolumeClaim.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ClaimSpec {
    pub access_modes: Vec<String>,
    pub resources: Resources,
    pub selector: Option<LabelSelector>,
    pub storage_class_name: Option<String>,
    pub volume_attributes_class_name: String,
    pub volume_mode: VolumeMode,
    pub volume_name: String,
}

/// The status of a PersistentVolumeClaim.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ClaimStatus {
    pub phase: Phase,
    pub access_modes: Vec<String>,
    pub capacity: ResourceList,
    pub current_volume_attributes_class_name: String,
}

/// The phase of a claim or of a volume.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize, Deserialize)]
pub enum Phase {
    Available,
    Bound,
    Released,
    Failed,
    Lost,
    #[default]
    #[serde(other)]
    Pending,
}

/// Whether a volume is mounted as a file system or attached as a block device.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize, Deserialize)]
pub enum VolumeMode {
    #[default]
    Filesystem,
    Block,
}

impl PersistentVolumeClaim {
    /// Returns the storage class. `None` asks for the default class, and the empty string for a volume without a class.
    pub fn class(&self) -> Option<&str> {
        self.metadata.annotations.get(BETA_CLASS).or(self.spec.storage_class_name.as_ref()).map(String::as_str)
    }

    /// Returns the requested storage.
    pub fn size(&self) -> Quantity {
        self.spec.resources.requests.get("storage").copied().unwrap_or_default()
    }

    /// Returns whether the claim names a volume and the binding is complete.
    pub fn is_bound(&self) -> bool {
        !self.spec.volume_name.is_empty() && self.metadata.annotations.contains_key(BIND_COMPLETED)
    }

    /// Returns the node for which the scheduler wants the claim provisioned.
    pub fn selected_node(&self) -> Option<&str> {
        self.metadata.annotations.get(SELECTED_NODE).map(String::as_str)
    }
}

/// A piece of storage that a claim can be bound to.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PersistentVolume {
    pub metadata: ObjectMeta,
    pub spec: VolumeSpec,
    pub status: VolumeStatus,
}

resource!(PersistentVolume, "", "v1", "persistentvolumes");

/// The spec of a PersistentVolume.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct VolumeSpec {
    pub access_modes: Vec<String>,
    pub capacity: ResourceList,
    pub claim_ref: Option<ObjectReference>,
    pub csi: Option<Value>,
    pub host_path: Option<HostPath>,
    pub node_affinity: VolumeAffinity,
    pub persistent_volume_reclaim_policy: String,
    pub storage_class_name: String,
    pub volume_attributes_class_name: String,
    pub volume_mode: VolumeMode,
}

/// A `HostPathVolumeSource`: a directory on the node.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct HostPath {
    pub path: String,
}

/// A `VolumeNodeAffinity`: the nodes that can reach a volume.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct VolumeAffinity {
    pub required: Option<NodeSelector>,
}

/// The status of a PersistentVolume.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct VolumeStatus {
    pub phase: Phase,
}

impl PersistentVolume {
    /// Returns the storage class, which is empty if the volume has none.
    pub fn class(&self) -> &str {
        self.metadata.annotations.get(BETA_CLASS).unwrap_or(&self.spec.storage_class_name)
    }

    /// Returns the storage capacity.
    pub fn size(&self) -> Quantity {
        self.spec.capacity.get("storage").copied().unwrap_or_default()
    }

    /// Returns the volume's driver and handle, if it is a CSI volume.
    pub fn csi_id(&self) -> Option<VolumeId<'_>> {
        let csi = self.spec.csi.as_ref()?;
        Some(VolumeId { driver: csi["driver"].as_str()?, handle: csi["volumeHandle"].as_str()? })
    }

    /// Returns the claim that the volume is bound to or reserved for.
    pub fn claim(&self) -> Option<ObjectKey> {
        self.spec.claim_ref.as_ref().map(|claim| ObjectKey::new(&claim.namespace, &claim.name))
    }

    /// Returns whether the volume is bound to this claim, or is reserved by name without a UID.
    pub fn is_for(&self, claim: &PersistentVolumeClaim) -> bool {
        let ObjectMeta { namespace, name, uid, .. } = &claim.metadata;
        (self.spec.claim_ref.as_ref())
            .is_some_and(|to| (&to.namespace, &to.name) == (namespace, name) && (to.uid.is_empty() || to.uid == *uid))
    }

    /// Returns whether the volume is not being deleted and has the size, modes and attributes class that the claim
    /// needs.
    pub fn can_hold(&self, claim: &PersistentVolumeClaim) -> bool {
        !self.metadata.is_deleting()
            && self.size() >= claim.size()
            && self.spec.volume_mode == claim.spec.volume_mode
            && self.spec.volume_attributes_class_name == claim.spec.volume_attributes_class_name
            && claim.spec.access_modes.iter().all(|mode| self.spec.access_modes.contains(mode))
    }

    /// Returns whether the volume is unbound and meets every requirement of the claim.
    pub fn is_available_to(&self, claim: &PersistentVolumeClaim) -> bool {
        self.spec.claim_ref.is_none()
            && self.status.phase == Phase::Available
            && self.class() == claim.class().unwrap_or_default()
            && self.can_hold(claim)
            && claim.spec.selector.as_ref().is_none_or(|selector| selector.matches(&self.metadata.labels))
    }

    /// Returns the merge patch that binds the volume to the claim.
    pub fn bind_patch(&self, claim: &PersistentVolumeClaim) -> Value {
        let mut patch = json!({"spec": {"claimRef": claim.reference()}});
        patch["spec"]["claimRef"]["resourceVersion"] = json!(claim.metadata.resource_version);
        if !self.is_for(claim) {
            patch["metadata"] = json!({"annotations": {BOUND_BY_CONTROLLER: "yes"}});
        }
        patch
    }
}

/// A type of storage, and how its volumes are provisioned and bound.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct StorageClass {
    pub metadata: ObjectMeta,
    pub provisioner: String,
    pub reclaim_policy: String,
    pub volume_binding_mode: String,
    pub allow_volume_expansion: bool,
    pub allowed_topologies: Vec<TopologyTerm>,
    pub mount_options: Vec<String>,
}

resource!(StorageClass, "storage.k8s.io", "v1", "storageclasses");

/// A `TopologySelectorTerm`.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct TopologyTerm {
    pub match_label_expressions: Vec<TopologyRequirement>,
}

/// A `TopologySelectorLabelRequirement`.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct TopologyRequirement {
    pub key: String,
    pub values: Vec<String>,
}

impl StorageClass {
    /// The annotation that marks a class as the default.
    pub const DEFAULT_ANNOTATION: &str = "storageclass.kubernetes.io/is-default-class";

    /// Returns the class for claims that name none, which is the newest of those marked as the default.
    pub fn default_among<'a>(classes: impl IntoIterator<Item = &'a Self>) -> Option<&'a Self> {
        let marks = [Self::DEFAULT_ANNOTATION, "storageclass.beta.kubernetes.io/is-default-class"];
        let is_marked = |class: &&Self| {
            marks.iter().any(|mark| class.metadata.annotations.get(*mark).is_some_and(|value| value == "true"))
        };
        let marked = classes.into_iter().filter(is_marked);
        marked.min_by_key(|class| (std::cmp::Reverse(class.metadata.creation_timestamp), &class.metadata.name))
    }

    /// Returns whether binding is delayed until a pod uses the claim.
    pub fn waits_for_consumer(&self) -> bool {
        self.volume_binding_mode == "WaitForFirstConsumer"
    }

    /// Returns whether the class has a provisioner that creates volumes.
    pub fn provisions(&self) -> bool {
        self.provisioner != "kubernetes.io/no-provisioner"
    }
}

/// A named set of mutable volume parameters. Components need only its metadata.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct VolumeAttributesClass {
    pub metadata: ObjectMeta,
}

resource!(VolumeAttributesClass, "storage.k8s.io", "v1", "volumeattributesclasses");
