//! Object metadata, references and conditions, which all kinds share.

use coracle_api::{Labels, ObjectKey, Revision, Time};
use serde::{Deserialize, Serialize};

/// The `metadata` of an object.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ObjectMeta {
    pub name: String,
    pub namespace: String,
    pub uid: String,
    pub resource_version: Revision,
    pub generation: i64,
    pub creation_timestamp: Time,
    /// The time at which the grace period ends, if the object is being deleted.
    pub deletion_timestamp: Option<Time>,
    pub deletion_grace_period_seconds: Option<i64>,
    pub labels: Labels,
    pub annotations: Labels,
    pub owner_references: Vec<OwnerReference>,
    pub finalizers: Vec<String>,
}

impl ObjectMeta {
    /// Returns the object's namespace and name.
    pub fn key(&self) -> ObjectKey {
        ObjectKey::new(&self.namespace, &self.name)
    }

    /// Returns whether the object has a deletion timestamp.
    pub fn is_deleting(&self) -> bool {
        self.deletion_timestamp.is_some()
    }

    /// Returns the owner reference that is marked as the controller.
    pub fn controller(&self) -> Option<&OwnerReference> {
        self.owner_references.iter().find(|owner| owner.controller == Some(true))
    }

    /// Returns whether the object has this finalizer.
    pub fn has_finalizer(&self, finalizer: &str) -> bool {
        self.finalizers.iter().any(|each| each == finalizer)
    }
}

/// A reference to an object whose deletion garbage-collects this one.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct OwnerReference {
    pub api_version: String,
    pub kind: String,
    pub name: String,
    pub uid: String,
    pub controller: Option<bool>,
    pub block_owner_deletion: Option<bool>,
}

/// A reference to any object, such as the subject of an event.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ObjectReference {
    pub api_version: String,
    pub kind: String,
    pub namespace: String,
    pub name: String,
    pub uid: String,
    /// A part of the object, such as `spec.containers{app}`.
    pub field_path: String,
}

impl ObjectReference {
    /// Builds a reference to the object that has this metadata.
    pub fn to(api_version: impl Into<String>, kind: impl Into<String>, meta: &ObjectMeta) -> Self {
        Self {
            api_version: api_version.into(),
            kind: kind.into(),
            namespace: meta.namespace.clone(),
            name: meta.name.clone(),
            uid: meta.uid.clone(),
            field_path: String::new(),
        }
    }
}

/// The status of a [`Condition`]. Any unrecognised value reads as `Unknown`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum ConditionStatus {
    True,
    False,
    #[default]
    #[serde(other)]
    Unknown,
}

impl From<bool> for ConditionStatus {
    fn from(is_true: bool) -> Self {
        if is_true { Self::True } else { Self::False }
    }
}

/// A status condition of any kind. Each kind has only some of the optional fields, so unset ones are not serialized.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Condition {
    pub r#type: String,
    pub status: ConditionStatus,
    pub reason: String,
    pub message: String,
    pub last_transition_time: Option<Time>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_heartbeat_time: Option<Time>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_update_time: Option<Time>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_probe_time: Option<Time>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub observed_generation: Option<i64>,
}

impl Condition {
    /// Builds a condition without timestamps.
    pub fn new(r#type: &str, status: impl Into<ConditionStatus>, reason: &str, message: impl Into<String>) -> Self {
        let r#type = r#type.to_owned();
        let reason = reason.to_owned();
        Self { r#type, status: status.into(), reason, message: message.into(), ..Self::default() }
    }

    /// Returns the condition of this type.
    pub fn find<'a>(conditions: &'a [Self], r#type: &str) -> Option<&'a Self> {
        conditions.iter().find(|each| each.r#type == r#type)
    }

    /// Returns whether the condition of this type is present and `True`.
    pub fn is_true(conditions: &[Self], r#type: &str) -> bool {
        Self::find(conditions, r#type).is_some_and(|each| each.status == ConditionStatus::True)
    }

    /// Sets `lastTransitionTime`. It keeps the time from `before` if the status has not changed, and uses `now`
    /// otherwise.
    pub fn with_transition_time(self, before: &[Self], now: Time) -> Self {
        let unchanged = Self::find(before, &self.r#type).filter(|old| old.status == self.status);
        Self { last_transition_time: unchanged.and_then(|old| old.last_transition_time).or(Some(now)), ..self }
    }
}
