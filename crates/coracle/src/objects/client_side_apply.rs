//! Applies an object as `kubectl apply` does without `--server-side`.
//!
//! Server-side apply refuses a list in which two items have one key, such as a repeated `env` name, or in which an item
//! has none. Kubernetes stores such an object, and many charts render one.

use coracle_proto::v1::PatchType;
use serde_json::Value;

use super::fields::items;
use super::reference::resource_of;
use super::writer::Writer;
use crate::connection::FIELD_MANAGER;
use crate::error::Result;

/// The annotation that holds the last manifest, from which the next apply learns which fields to remove.
const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";

/// Whether server-side apply has failed for a reason that an ordinary write does not have.
pub(super) fn can_mend(status: &tonic::Status) -> bool {
    status.message().starts_with("failed to create typed patch object")
        && ["duplicate entries", "has no key"].iter().any(|cause| status.message().contains(cause))
}

/// Whether [`apply`] has written this object before.
pub(super) fn has_applied(object: &Value) -> bool {
    let is_own_update = |entry: &Value| entry["manager"] == FIELD_MANAGER && entry["operation"] == "Update";
    object["metadata"]["annotations"][LAST_APPLIED].is_string()
        && items(&object["metadata"]["managedFields"]).iter().any(is_own_update)
}

pub(super) async fn apply(writer: &Writer<'_>, manifest: &Value) -> Result<()> {
    let mut object = manifest.clone();
    let mut annotations = object["metadata"]["annotations"].as_object().cloned().unwrap_or_default();
    annotations.remove(LAST_APPLIED);
    object["metadata"]["annotations"] = annotations.into();
    if !writer.key.namespace.is_empty() {
        object["metadata"]["namespace"] = writer.key.namespace.as_str().into();
    }
    let recorded = object.to_string();
    object["metadata"]["annotations"][LAST_APPLIED] = recorded.into();

    let live = match writer.connection.client().get(&resource_of(writer.kind), &writer.key).await {
        Err(status) if status.is_not_found() => return Ok(writer.create(&object).await?),
        live => live?.value()?,
    };
    let previous = previous_manifest(&live);
    mark_removed_fields(&mut object, &previous);
    // The patch replaces whole lists. A pod would refuse to lose what admission has added to its containers.
    if object["kind"] == "Pod" && manifest["spec"] == previous["spec"] {
        object["spec"] = serde_json::Map::new().into();
    }
    writer.patch(PatchType::Merge, &object).await?;
    Ok(())
}

/// Returns the manifest that was last applied. After a server-side apply, only the names of its fields are known.
fn previous_manifest(live: &Value) -> Value {
    if let Some(recorded) = live["metadata"]["annotations"][LAST_APPLIED].as_str() {
        return serde_json::from_str(recorded).unwrap_or_default();
    }
    let is_own_apply = |entry: &&Value| entry["manager"] == FIELD_MANAGER && entry["operation"] == "Apply";
    let entry = items(&live["metadata"]["managedFields"]).iter().find(is_own_apply);
    entry.map(|entry| owned_fields(&entry["fieldsV1"])).unwrap_or_default()
}

/// Turns a set of `managedFields` into nested objects. It leaves out the items of lists, which a patch replaces whole.
fn owned_fields(set: &Value) -> Value {
    let members = set.as_object().into_iter().flatten();
    members.filter_map(|(key, inner)| Some((key.strip_prefix("f:")?, owned_fields(inner)))).collect()
}

/// Makes `patch` remove each field that only the previous manifest has.
fn mark_removed_fields(patch: &mut Value, previous: &Value) {
    let (Some(fields), Some(previous)) = (patch.as_object_mut(), previous.as_object()) else { return };
    for (name, old) in previous {
        mark_removed_fields(fields.entry(name).or_insert(Value::Null), old);
    }
}
