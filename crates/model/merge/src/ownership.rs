//! Which manager owns which field, and server-side apply, which rests on that.

mod apply;
mod check;
mod combine;
mod compare;
mod conflict;
mod last_applied;
mod ledger;
mod owned;
mod prune;
mod scale;
mod set;
mod shape;
#[cfg(test)]
mod tests;
mod versions;

use coracle_api::{Result, Time};
use coracle_json::{Value, json};
use coracle_schema::{Schema, normalise};

pub use self::apply::apply;
use self::compare::same_but_for_managers;
use self::ledger::{Entry, Ledger, Operation, managed_fields, remove_managed_fields};
pub use self::scale::{ReplicaPaths, merge_scale_managed_fields, scale_managed_fields};
use self::versions::Baseline;
pub use self::versions::{Converted, Converter, SingleVersionConverter};

/// The paths that a route cannot change, and that its writers therefore do not come to own.
pub type ResetFields = &'static [&'static [&'static str]];

/// Who is writing, and by what route.
pub struct Manager<'a> {
    pub name: &'a str,
    pub api_version: &'a str,
    /// Empty for the object itself.
    pub subresource: &'a str,
    pub reset_fields: ResetFields,
    /// Reaches the other versions of the kind, in which other managers may have written.
    pub converter: &'a dyn Converter,
    pub now: Time,
}

/// Sets the `managedFields` of `new` for a write that is not an apply: the manager takes what it changed.
///
/// As in Kubernetes, such a write never fails over ownership. If the objects cannot be compared, for example because
/// an entry names a version that the definition has lost, the object loses its `managedFields`.
pub async fn track_update(schema: &Schema, old: Option<&Value>, new: &mut Value, manager: &Manager<'_>) {
    let stored = old.and_then(managed_fields);
    let mut ledger = match remove_managed_fields(new) {
        Some(given) if Some(&given) == stored => Ledger::from_stored(Some(given)),
        given => given
            .filter(|_| manager.subresource.is_empty())
            .and_then(Ledger::from_client)
            .unwrap_or_else(|| Ledger::from_stored(stored.cloned())),
    };
    let recorded = match old {
        // Such an object stays untracked until its first apply.
        Some(_) if ledger.entries.is_empty() => Ok(()),
        Some(old) => record_update(&mut ledger, schema, old, new, manager).await,
        None => record_update(&mut ledger, schema, &blank(schema), new, manager).await,
    };
    if recorded.is_ok() {
        ledger.write_to(new);
    }
}

/// Whether the object's `managedFields` are absent or can be read.
pub fn has_valid_managed_fields(object: &Value) -> bool {
    managed_fields(object)
        .is_none_or(|list| Ledger::from_client(list.clone()).is_some_and(|read| !read.entries.is_empty()))
}

/// Puts back the old `managedFields` if their times are all that the write changes. This is for the end of a
/// write, since defaults and admission can undo what a manager seemed to change.
pub fn keep_times_if_unchanged(old: &Value, new: &mut Value) {
    let (Some(before), Some(after)) = (managed_fields(old), managed_fields(new)) else { return };
    let same_but_for_time = |one: &Value, other: &Value| {
        ["manager", "operation", "subresource", "apiVersion", "fieldsV1"].iter().all(|key| one[key] == other[key])
    };
    let (Some(old_entries), Some(new_entries)) = (before.as_array(), after.as_array()) else { return };
    if same_but_for_managers(old, new, Value::eq)
        && old_entries.len() == new_entries.len()
        && new_entries.iter().all(|entry| old_entries.iter().any(|old| same_but_for_time(old, entry)))
    {
        new["metadata"]["managedFields"] = before.clone();
    }
}

async fn record_update(
    ledger: &mut Ledger,
    schema: &Schema,
    old: &Value,
    new: &Value,
    manager: &Manager<'_>,
) -> Result<()> {
    let changes = Baseline::new(schema, old, ledger, manager).await?.compare(new, ledger).await?;
    ledger.release(&changes);
    if !changes.own.written.is_empty() {
        let entry = ledger.entry(Entry::of(manager, Operation::Update));
        entry.fields.add(changes.own.written);
        entry.time = Some(manager.now.to_string().into());
    }
    ledger.cap_updaters();
    Ok(())
}

/// What a create starts from. Nobody owns the structs that a built-in kind always has.
fn blank(schema: &Schema) -> Value {
    let object = json!({"metadata": {}});
    if is_builtin(schema) { normalised(schema, object) } else { object }
}

fn is_builtin(schema: &Schema) -> bool {
    matches!(schema, Schema::Struct(structure) if structure.name.is_some())
}

fn normalised(schema: &Schema, mut object: Value) -> Value {
    // A fault is reported when the write itself is normalised.
    normalise(schema, &mut object).ok();
    object
}
