//! Tracks which manager owns which field, and implements server-side apply on top of that.

mod apply;
mod compare;
mod conflict;
mod conformance;
mod create;
mod field_set;
mod last_applied;
mod managed_fields;
mod merge_config;
mod mutation;
mod owned_fields;
mod prune;
mod scale;
#[cfg(test)]
mod tests;
mod type_ref;
mod versions;

use coracle_api::{Result, Time};
use coracle_json::{Value, format_text, json};
use coracle_schema::{Schema, normalise};

pub use self::apply::apply;
use self::compare::equal_ignoring_managed_fields;
use self::managed_fields::{Entry, ManagedFields, Operation, managed_fields, remove_managed_fields};
pub use self::mutation::merge_without_ownership;
pub use self::scale::{ReplicaPaths, merge_scale_managed_fields, scale_managed_fields};
use self::versions::Baseline;
pub use self::versions::{Converted, Converter, SingleVersionConverter};

/// The paths that the strategy resets on a write to this resource or subresource. A manager never gains ownership of
/// them.
pub type ResetFields = &'static [&'static [&'static str]];

/// The field manager that is making a write, and the details of that write.
pub struct Manager<'a> {
    pub name: &'a str,
    pub api_version: &'a str,
    /// The subresource that is written, or the empty string for the main resource.
    pub subresource: &'a str,
    pub reset_fields: ResetFields,
    /// Converts the object to the other versions of its kind, in which other managers may have written.
    pub converter: &'a dyn Converter,
    pub now: Time,
}

/// Updates the `managedFields` of `new` for a write that is not an apply. The manager takes ownership of the fields
/// that it changed.
///
/// As in Kubernetes, such a write never fails because of ownership. If the objects cannot be compared, for example
/// because an entry names a version that the CRD has dropped, the object loses its `managedFields`.
pub async fn track_update(schema: &Schema, old: Option<&Value>, new: &mut Value, manager: &Manager<'_>) {
    if old.is_none() && create::track(schema, new, manager) {
        return;
    }
    track_by_comparison(schema, old, new, manager).await;
}

async fn track_by_comparison(schema: &Schema, old: Option<&Value>, new: &mut Value, manager: &Manager<'_>) {
    let stored = old.and_then(managed_fields);
    let mut managed = match remove_managed_fields(new) {
        Some(given) if Some(&given) == stored => ManagedFields::from_stored(Some(given)),
        given => given
            .filter(|_| manager.subresource.is_empty())
            .and_then(ManagedFields::from_client)
            .unwrap_or_else(|| ManagedFields::from_stored(stored.cloned())),
    };
    let recorded = match old {
        // An existing object without entries stays untracked until its first apply.
        Some(_) if managed.entries.is_empty() => Ok(()),
        Some(old) => record_update(&mut managed, schema, old, new, manager).await,
        None => record_update(&mut managed, schema, &empty_object(schema), new, manager).await,
    };
    if recorded.is_ok() {
        managed.write_to(new);
    }
}

/// Returns whether the object's `managedFields` are absent or can be decoded.
pub fn has_valid_managed_fields(object: &Value) -> bool {
    managed_fields(object)
        .is_none_or(|list| ManagedFields::from_client(list.clone()).is_some_and(|read| !read.entries.is_empty()))
}

/// Restores the old `managedFields` if the write changes nothing but their timestamps, so that it becomes a no-op. Call
/// it at the end of a write, because defaulting and admission can undo what a manager seemed to change.
pub fn keep_times_if_unchanged(old: &Value, new: &mut Value) {
    let (Some(before), Some(after)) = (managed_fields(old), managed_fields(new)) else { return };
    let equal_ignoring_time = |one: &Value, other: &Value| {
        ["manager", "operation", "subresource", "apiVersion", "fieldsV1"].iter().all(|key| one[key] == other[key])
    };
    let (Some(old_entries), Some(new_entries)) = (before.as_array(), after.as_array()) else { return };
    if equal_ignoring_managed_fields(old, new, Value::eq)
        && old_entries.len() == new_entries.len()
        && new_entries.iter().all(|entry| old_entries.iter().any(|old| equal_ignoring_time(old, entry)))
    {
        new["metadata"]["managedFields"] = before.clone();
    }
}

async fn record_update(
    managed: &mut ManagedFields,
    schema: &Schema,
    old: &Value,
    new: &Value,
    manager: &Manager<'_>,
) -> Result<()> {
    let changes = Baseline::new(schema, old, managed, manager).await?.compare(new, managed).await?;
    managed.release(&changes);
    if !changes.own.written.is_empty() {
        let entry = managed.entry(Entry::of(manager, Operation::Update));
        entry.fields.add(changes.own.written);
        entry.time = Some(format_text!("{}", manager.now));
    }
    managed.cap_update_managers();
    Ok(())
}

/// Returns the object that a create is compared with. For a built-in kind it has the structs that are always present,
/// so nobody owns those.
fn empty_object(schema: &Schema) -> Value {
    let object = json!({"metadata": {}});
    if is_builtin(schema) { normalised(schema, object) } else { object }
}

fn is_builtin(schema: &Schema) -> bool {
    matches!(schema, Schema::Struct(structure) if structure.name.is_some())
}

fn normalised(schema: &Schema, mut object: Value) -> Value {
    // A type error is ignored here, because it is reported when the write itself is normalised.
    normalise(schema, &mut object).ok();
    object
}
