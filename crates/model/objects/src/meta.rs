//! What objects of every kind have.

use coracle_api::{Labels, ObjectKey, Revision, Time};
use serde::{Deserialize, Serialize};

use crate::View;

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ObjectMeta {
    pub name: String,
    pub namespace: String,
    pub uid: String,
    pub resource_version: Revision,
    pub generation: i64,
    pub creation_timestamp: Time,
    /// When the grace period ends, for an object that is being deleted.
    pub deletion_timestamp: Option<Time>,
    pub deletion_grace_period_seconds: Option<i64>,
    pub labels: Labels,
    pub annotations: Labels,
    pub owner_references: Vec<OwnerReference>,
    pub finalizers: Vec<String>,
}

impl ObjectMeta {
    pub fn key(&self) -> ObjectKey {
        ObjectKey::new(&self.namespace, &self.name)
    }

    pub fn is_deleting(&self) -> bool {
        self.deletion_timestamp.is_some()
    }

    pub fn controller(&self) -> Option<&OwnerReference> {
        self.owner_references.iter().find(|owner| owner.controller == Some(true))
    }

    pub fn has_finalizer(&self, finalizer: &str) -> bool {
        self.finalizers.iter().any(|each| each == finalizer)
    }
}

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

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum ConditionStatus {
    True,
    False,
    #[default]
    #[serde(other)]
    Unknown,
}

impl From<bool> for ConditionStatus {
    fn from(holds: bool) -> Self {
        if holds { Self::True } else { Self::False }
    }
}

/// A condition of any kind. Each kind has only some of the optional fields, and unset ones are not written.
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
    pub fn new(r#type: &str, status: impl Into<ConditionStatus>, reason: &str, message: impl Into<String>) -> Self {
        let (r#type, reason) = (r#type.to_owned(), reason.to_owned());
        Self { r#type, status: status.into(), reason, message: message.into(), ..Self::default() }
    }

    pub fn find<'a>(conditions: &'a [Self], r#type: &str) -> Option<&'a Self> {
        conditions.iter().find(|each| each.r#type == r#type)
    }

    pub fn is_true(conditions: &[Self], r#type: &str) -> bool {
        Self::find(conditions, r#type).is_some_and(|each| each.status == ConditionStatus::True)
    }

    /// Sets the transition time: that of the same condition in `before` if its status was the same, or else `now`.
    pub fn with_transition_time(self, before: &[Self], now: Time) -> Self {
        let unchanged = Self::find(before, &self.r#type).filter(|old| old.status == self.status);
        Self { last_transition_time: unchanged.and_then(|old| old.last_transition_time).or(Some(now)), ..self }
    }
}

/// The metadata of an object of any kind.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PartialObjectMetadata {
    pub metadata: ObjectMeta,
}

impl View for PartialObjectMetadata {
    fn parse(json: &str) -> serde_json::Result<Self> {
        serde_json::from_str(json)
    }

    fn meta(&self) -> &ObjectMeta {
        &self.metadata
    }
}
