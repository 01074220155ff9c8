//! The views of ReplicaSet, ReplicationController and StatefulSet. Their pod templates stay JSON, so that no field is
//! lost when a pod is created from one.

use coracle_api::selector::LabelSelector;
use coracle_api::{IntOrString, Labels};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{Condition, ObjectMeta, resource};

/// A set of identical pods that is kept at a given size.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ReplicaSet {
    pub metadata: ObjectMeta,
    pub spec: ReplicaSpec<LabelSelector>,
    pub status: ReplicaStatus,
}

resource!(ReplicaSet, "apps", "v1", "replicasets");

/// The predecessor of ReplicaSet, whose selector is a map of labels.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ReplicationController {
    pub metadata: ObjectMeta,
    pub spec: ReplicaSpec<Labels>,
    pub status: ReplicaStatus,
}

resource!(ReplicationController, "", "v1", "replicationcontrollers");

/// The spec of a ReplicaSet or a ReplicationController, which differ only in the type of their selector.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ReplicaSpec<Selector: Default> {
    pub replicas: i32,
    pub min_ready_seconds: i32,
    pub selector: Selector,
    pub template: Value,
}

/// The status of a ReplicaSet or a ReplicationController.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ReplicaStatus {
    pub observed_generation: i64,
    pub replicas: i32,
    pub fully_labeled_replicas: i32,
    pub ready_replicas: i32,
    pub available_replicas: i32,
    /// Only a ReplicaSet has this, and only while its feature gate is on.
    pub terminating_replicas: Option<i32>,
    pub conditions: Vec<Condition>,
}

/// A set of pods that have stable names and their own claims.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct StatefulSet {
    pub metadata: ObjectMeta,
    pub spec: StatefulSetSpec,
    pub status: StatefulSetStatus,
}

resource!(StatefulSet, "apps", "v1", "statefulsets");

/// The spec of a StatefulSet.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct StatefulSetSpec {
    pub replicas: i32,
    pub min_ready_seconds: i32,
    pub selector: LabelSelector,
    pub template: Value,
    pub service_name: String,
    pub volume_claim_templates: Vec<Value>,
    pub pod_management_policy: String,
    pub update_strategy: UpdateStrategy,
    pub revision_history_limit: Option<i32>,
    pub persistent_volume_claim_retention_policy: ClaimRetention,
    pub ordinals: Ordinals,
}

/// How a Deployment, a StatefulSet or a DaemonSet replaces its pods. Each kind has only some of the fields.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct UpdateStrategy {
    pub r#type: UpdateStrategyType,
    pub rolling_update: RollingUpdate,
}

/// The `type` of an [`UpdateStrategy`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
pub enum UpdateStrategyType {
    #[default]
    RollingUpdate,
    Recreate,
    OnDelete,
}

/// The parameters of a rolling update.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct RollingUpdate {
    pub max_surge: IntOrString,
    pub max_unavailable: IntOrString,
    pub partition: Option<i32>,
}

/// A StatefulSet's `persistentVolumeClaimRetentionPolicy`. Each field is `Retain` or `Delete`.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ClaimRetention {
    pub when_deleted: String,
    pub when_scaled: String,
}

/// The number of a StatefulSet's first pod.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Ordinals {
    pub start: i32,
}

/// The status of a StatefulSet.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct StatefulSetStatus {
    pub observed_generation: i64,
    pub replicas: i32,
    pub ready_replicas: i32,
    pub available_replicas: i32,
    pub current_replicas: i32,
    pub updated_replicas: i32,
    pub current_revision: String,
    pub update_revision: String,
    pub collision_count: Option<i32>,
}
