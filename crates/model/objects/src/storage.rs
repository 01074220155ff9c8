//! Persistent volumes, their claims and their classes.

use coracle_api::selector::LabelSelector;
use coracle_api::{ObjectKey, Quantity};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::pod::{NodeSelector, Resources};
use crate::{ObjectMeta, ObjectReference, Resource, ResourceList, resource};

/// On a claim, once it and its volume name each other.
pub const BIND_COMPLETED: &str = "pv.kubernetes.io/bind-completed";
/// On a claim or a volume whose partner the control plane chose.
pub const BOUND_BY_CONTROLLER: &str = "pv.kubernetes.io/bound-by-controller";
/// On a claim, the node for which the scheduler wants it provisioned.
pub const SELECTED_NODE: &str = "volume.kubernetes.io/selected-node";
/// The finalizers that keep a claim, a volume or an attributes class while it is in use.
pub const CLAIM_PROTECTION: &str = "kubernetes.io/pvc-protection";
pub const VOLUME_PROTECTION: &str = "kubernetes.io/pv-protection";
pub const ATTRIBUTES_PROTECTION: &str = "kubernetes.io/vac-protection";
/// On a claim or a volume, an older way to name its class, which wins over the field.
pub const BETA_CLASS: &str = "volume.beta.kubernetes.io/storage-class";

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PersistentVolumeClaim {
    pub metadata: ObjectMeta,
    pub spec: ClaimSpec,
    pub status: ClaimStatus,
}

resource!(PersistentVolumeClaim, "", "v1", "persistentvolumeclaims");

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

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ClaimStatus {
    pub phase: Phase,
    pub access_modes: Vec<String>,
    pub capacity: ResourceList,
    pub current_volume_attributes_class_name: String,
}

/// Of a claim or of a volume.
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

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize, Deserialize)]
pub enum VolumeMode {
    #[default]
    Filesystem,
    Block,
}

impl PersistentVolumeClaim {
    /// `None` if it leaves the class to the default, and empty if it wants a volume without one.
    pub fn class(&self) -> Option<&str> {
        self.metadata.annotations.get(BETA_CLASS).or(self.spec.storage_class_name.as_ref()).map(String::as_str)
    }

    pub fn size(&self) -> Quantity {
        self.spec.resources.requests.get("storage").copied().unwrap_or_default()
    }

    pub fn is_bound(&self) -> bool {
        !self.spec.volume_name.is_empty() && self.metadata.annotations.contains_key(BIND_COMPLETED)
    }

    pub fn selected_node(&self) -> Option<&str> {
        self.metadata.annotations.get(SELECTED_NODE).map(String::as_str)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PersistentVolume {
    pub metadata: ObjectMeta,
    pub spec: VolumeSpec,
    pub status: VolumeStatus,
}

resource!(PersistentVolume, "", "v1", "persistentvolumes");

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

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct HostPath {
    pub path: String,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct VolumeAffinity {
    pub required: Option<NodeSelector>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct VolumeStatus {
    pub phase: Phase,
}

impl PersistentVolume {
    pub fn class(&self) -> &str {
        self.metadata.annotations.get(BETA_CLASS).unwrap_or(&self.spec.storage_class_name)
    }

    pub fn size(&self) -> Quantity {
        self.spec.capacity.get("storage").copied().unwrap_or_default()
    }

    /// The claim that it is bound to or reserved for.
    pub fn claim(&self) -> Option<ObjectKey> {
        self.spec.claim_ref.as_ref().map(|claim| ObjectKey::new(&claim.namespace, &claim.name))
    }

    /// Whether it is bound to this very claim, or reserved for any claim of that name.
    pub fn is_for(&self, claim: &PersistentVolumeClaim) -> bool {
        let ObjectMeta { namespace, name, uid, .. } = &claim.metadata;
        (self.spec.claim_ref.as_ref())
            .is_some_and(|to| (&to.namespace, &to.name) == (namespace, name) && (to.uid.is_empty() || to.uid == *uid))
    }

    /// Whether its size and modes would do for the claim.
    pub fn can_hold(&self, claim: &PersistentVolumeClaim) -> bool {
        !self.metadata.is_deleting()
            && self.size() >= claim.size()
            && self.spec.volume_mode == claim.spec.volume_mode
            && self.spec.volume_attributes_class_name == claim.spec.volume_attributes_class_name
            && claim.spec.access_modes.iter().all(|mode| self.spec.access_modes.contains(mode))
    }

    /// Whether it is free, and all that the claim asks for.
    pub fn is_available_to(&self, claim: &PersistentVolumeClaim) -> bool {
        self.spec.claim_ref.is_none()
            && self.status.phase == Phase::Available
            && self.class() == claim.class().unwrap_or_default()
            && self.can_hold(claim)
            && claim.spec.selector.as_ref().is_none_or(|selector| selector.matches(&self.metadata.labels))
    }

    /// The merge patch that gives it to the claim.
    pub fn bind_patch(&self, claim: &PersistentVolumeClaim) -> Value {
        let mut patch = json!({"spec": {"claimRef": claim.reference()}});
        patch["spec"]["claimRef"]["resourceVersion"] = json!(claim.metadata.resource_version);
        if !self.is_for(claim) {
            patch["metadata"] = json!({"annotations": {BOUND_BY_CONTROLLER: "yes"}});
        }
        patch
    }
}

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

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct TopologyTerm {
    pub match_label_expressions: Vec<TopologyRequirement>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct TopologyRequirement {
    pub key: String,
    pub values: Vec<String>,
}

impl StorageClass {
    pub const DEFAULT_ANNOTATION: &str = "storageclass.kubernetes.io/is-default-class";

    /// The class for claims that name none: the newest of those marked as the default.
    pub fn default_among<'a>(classes: impl IntoIterator<Item = &'a Self>) -> Option<&'a Self> {
        let marks = [Self::DEFAULT_ANNOTATION, "storageclass.beta.kubernetes.io/is-default-class"];
        let is_marked = |class: &&Self| {
            marks.iter().any(|mark| class.metadata.annotations.get(*mark).is_some_and(|value| value == "true"))
        };
        let marked = classes.into_iter().filter(is_marked);
        marked.min_by_key(|class| (std::cmp::Reverse(class.metadata.creation_timestamp), &class.metadata.name))
    }

    pub fn waits_for_consumer(&self) -> bool {
        self.volume_binding_mode == "WaitForFirstConsumer"
    }

    pub fn provisions(&self) -> bool {
        self.provisioner != "kubernetes.io/no-provisioner"
    }
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct VolumeAttributesClass {
    pub metadata: ObjectMeta,
}

resource!(VolumeAttributesClass, "storage.k8s.io", "v1", "volumeattributesclasses");
