//! Which manager owns which field, and server-side apply, which rests on that.

mod apply;
mod check;
mod combine;
mod compare;
mod conflict;
mod last_applied;
mod ledger;
mod owned;
mod scale;
mod set;
mod shape;
#[cfg(test)]
mod tests;

use coracle_api::Time;
use coracle_json::{Value, json};
use coracle_schema::{Schema, normalise};

pub use self::apply::apply;
use self::compare::{Changes, same_but_for_managers};
use self::ledger::{Entry, Ledger, Operation, managed_fields, remove_managed_fields};
pub use self::scale::{merge_scale_managed_fields, scale_managed_fields};

/// Who is writing, and by what route.
pub struct Manager<'a> {
    pub name: &'a str,
    pub api_version: &'a str,
    /// Empty for the object itself.
    pub subresource: &'a str,
    /// The paths that this route cannot change, and so cannot come to own.
    pub reset_fields: &'a [&'a [&'a str]],
    pub now: Time,
}

/// Sets the `managedFields` of `new` for a write that is not an apply: the manager takes what it changed.
pub fn track(schema: &Schema, old: Option<&Value>, new: &mut Value, manager: &Manager) {
    let stored = old.and_then(managed_fields);
    let mut ledger = match remove_managed_fields(new) {
        Some(given) if Some(&given) == stored => Ledger::from_stored(Some(given)),
        given => given
            .filter(|_| manager.subresource.is_empty())
            .and_then(Ledger::from_client)
            .unwrap_or_else(|| Ledger::from_stored(stored.cloned())),
    };
    match old {
        // Such an object stays untracked until its first apply.
        Some(_) if ledger.entries.is_empty() => {}
        Some(old) => record_update(&mut ledger, schema, old, new, manager),
        None => record_update(&mut ledger, schema, &blank(schema), new, manager),
    }
    ledger.write_to(new);
}

/// Whether the object's `managedFields` are absent or can be read.
pub fn has_sound_managed_fields(object: &Value) -> bool {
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

fn record_update(ledger: &mut Ledger, schema: &Schema, old: &Value, new: &Value, manager: &Manager) {
    let changes = Changes::between(schema, old, new, manager.reset_fields);
    ledger.release(&changes);
    if !changes.written.is_empty() {
        let entry = ledger.entry(Entry::of(manager, Operation::Update));
        entry.fields.add(changes.written);
        entry.time = Some(manager.now.to_string().into());
    }
    ledger.cap_updaters();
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
