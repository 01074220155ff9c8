//! Server-side apply.

use std::borrow::Cow;

use coracle_api::{Result, Status};
use coracle_json::Value;
use coracle_schema::{Path, Schema};

use super::compare::{equal_ignoring_managed_fields, semantically_equal, to_field_set};
use super::conflict::check_conflicts;
use super::conformance::{Duplicates, check};
use super::managed_fields::{Entry, ManagedFields, Operation, managed_fields, remove_managed_fields};
use super::merge_config::merge_config;
use super::prune::prune;
use super::type_ref::TypeRef;
use super::versions::{Baseline, Converted, typed_object_error};
use super::{Manager, empty_object, is_builtin, last_applied, normalised, record_update};

/// The manager that is given the existing fields of an untracked object when it is first applied to.
const BEFORE_FIRST_APPLY: &str = "before-first-apply";

/// Merges a manager's applied configuration into the live object, or creates the object if `live` is `None`. The result
/// has its `managedFields`, but still needs normalising and defaulting.
pub async fn apply(
    schema: &Schema,
    live: Option<&Value>,
    applied: Value,
    manager: &Manager<'_>,
    force: bool,
) -> Result<Value> {
    validate_config(schema, live, &applied, manager)?;
    let type_ref = TypeRef::root(schema);
    let old = &*live.map_or_else(|| Cow::Owned(empty_object(schema)), Cow::Borrowed);
    let mut new = old.clone();
    let mut managed = ManagedFields::from_stored(remove_managed_fields(&mut new));
    if managed.entries.is_empty() && live.is_some() {
        let first = Manager { name: BEFORE_FIRST_APPLY, ..*manager };
        record_update(&mut managed, schema, &empty_object(schema), old, &first).await?;
    }
    let baseline = Baseline::new(schema, old, &mut managed, manager).await?;
    let by_kubectl = manager.name == last_applied::KUBECTL;
    let to_record = (by_kubectl && last_applied::annotation(old).is_some()).then(|| applied.clone());

    let mut applied_fields = to_field_set(type_ref, &applied);
    applied_fields.remove_reset_fields(manager.reset_fields);
    let mut entry =
        Entry { fields: applied_fields.clone().into_ownable().into(), ..Entry::of(manager, Operation::Apply) };
    let previous = managed.take(&entry);
    let is_same_field_set =
        previous.as_ref().is_some_and(|last| last.api_version == entry.api_version && last.fields == entry.fields);
    merge_config(type_ref, &mut new, applied);
    if let Some(previous) = previous.as_ref().filter(|_| !is_same_field_set) {
        let merged = Converted::own(new, schema, manager);
        new = Box::pin(prune(merged, applied_fields, previous, &managed, manager.converter)).await?;
    }

    let changes = baseline.compare(&new, &managed).await?;
    if !force && !managed.entries.is_empty() {
        let exempt = if by_kubectl { last_applied::unchanged_fields(schema, old) } else { Default::default() };
        check_conflicts(&managed, &changes, &exempt)?;
    }
    managed.release(&changes);

    entry.time = match equal_ignoring_managed_fields(old, &new, semantically_equal)
        || (is_same_field_set && equal_after_normalising(schema, old, &new))
    {
        true => previous.and_then(|previous| previous.time),
        false => Some(manager.now.to_string().into()),
    };
    managed.entries.push(entry);
    managed.write_to(&mut new);
    if let Some(applied) = to_record {
        last_applied::record(&mut new, applied);
    }
    Ok(new)
}

fn validate_config(schema: &Schema, live: Option<&Value>, applied: &Value, manager: &Manager) -> Result<()> {
    let version = &applied["apiVersion"];
    let kind = &applied["kind"];
    let kind_fits = kind.is_string() && live.and_then(|live| live.get("kind")).is_none_or(|live| live == kind);
    if version != manager.api_version || !kind_fits {
        let expected = manager.api_version;
        return Err(Status::bad_request(format_args!(
            "invalid object type: apiVersion {version} and kind {kind} are not those of this {expected} resource"
        )));
    }
    if managed_fields(applied).is_some() {
        return Err(Status::bad_request("metadata.managedFields must be nil"));
    }
    check(TypeRef::root(schema), applied, &Path::Root, Duplicates::Rejected).map_err(typed_object_error("patch"))
}

fn equal_after_normalising(schema: &Schema, old: &Value, new: &Value) -> bool {
    is_builtin(schema) && equal_ignoring_managed_fields(old, &normalised(schema, new.clone()), semantically_equal)
}
