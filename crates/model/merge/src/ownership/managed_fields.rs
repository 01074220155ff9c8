//! Decodes, edits and encodes `metadata.managedFields`.

use std::cmp::Ordering;
use std::collections::HashMap;

use coracle_json::{Map, Text, Value};

use super::Manager;
use super::field_set::{FieldSet, canonical_element};
use super::owned_fields::OwnedFields;
use super::type_ref::{TypeRef, is_null_or_empty};
use super::versions::Comparison;

const MAX_UPDATE_MANAGERS: usize = 10;
const ANCIENT_CHANGES_MANAGER: &str = "ancient-changes";

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) enum Operation {
    Apply,
    Update,
}

/// One `ManagedFieldsEntry`.
pub(super) struct Entry {
    pub(super) manager: Text,
    pub(super) operation: Operation,
    pub(super) api_version: Text,
    pub(super) subresource: Text,
    pub(super) time: Option<Text>,
    pub(super) fields: OwnedFields,
}

impl Entry {
    pub(super) fn of(manager: &Manager, operation: Operation) -> Self {
        Self {
            manager: if manager.name.is_empty() { "unknown" } else { manager.name }.into(),
            operation,
            api_version: manager.api_version.into(),
            subresource: manager.subresource.into(),
            time: None,
            fields: OwnedFields::default(),
        }
    }

    /// Returns what distinguishes this entry from the others. A manager has one `Apply` entry for all API versions, but
    /// one `Update` entry for each.
    pub(super) fn identity(&self) -> (&str, Operation, &str, &str) {
        let version = if self.operation == Operation::Update { &self.api_version } else { "" };
        (&self.manager, self.operation, version, &self.subresource)
    }

    fn from_json(entry: Value, read: fn(Value) -> Option<OwnedFields>) -> Option<Self> {
        let operation = match (entry["operation"].as_str()?, entry["fieldsType"].as_str()?) {
            ("Apply", "FieldsV1") => Operation::Apply,
            ("Update", "FieldsV1") => Operation::Update,
            _ => return None,
        };
        let fields = entry.get("fieldsV1").map_or(Some(OwnedFields::default()), |fields| read(fields.clone()))?;
        let text = |key: &str| entry[key].as_str().map(Text::new);
        Some(Self {
            operation,
            manager: text("manager").unwrap_or_default(),
            api_version: text("apiVersion").filter(|version| !version.is_empty())?,
            subresource: text("subresource").unwrap_or_default(),
            time: text("time"),
            fields,
        })
    }

    pub(super) fn into_json(self) -> Value {
        let operation = if self.operation == Operation::Apply { "Apply" } else { "Update" };
        let mut entry = Map::with_capacity(7);
        for (name, value) in [
            ("apiVersion", self.api_version.into()),
            ("fieldsType", "FieldsV1".into()),
            ("fieldsV1", self.fields.into_json()),
            ("manager", self.manager.into()),
            ("operation", operation.into()),
            ("subresource", self.subresource.into()),
            ("time", self.time.unwrap_or_default().into()),
        ] {
            if value != "" {
                entry.insert(name, value);
            }
        }
        entry.into()
    }
}

pub(super) fn managed_fields(object: &Value) -> Option<&Value> {
    object.get("metadata")?.get("managedFields").filter(|list| !list.is_null())
}

pub(super) fn remove_managed_fields(object: &mut Value) -> Option<Value> {
    object.get_mut("metadata")?.as_object_mut()?.remove("managedFields")
}

/// Sorts stably. The order is a function pointer so that the sorting algorithm is compiled once for all callers.
fn sort_entries(entries: &mut [Entry], order: fn(&Entry, &Entry) -> Ordering) {
    entries.sort_by(order);
}

fn keep_last_of_each_identity(entries: &mut Vec<Entry>) {
    entries.reverse();
    sort_entries(entries, |one, other| one.identity().cmp(&other.identity()));
    entries.dedup_by(|one, other| one.identity() == other.identity());
}

/// The decoded `managedFields` of an object.
#[derive(Default)]
pub(super) struct ManagedFields {
    pub(super) entries: Vec<Entry>,
    /// Whether a client sent these entries, in which case their paths may not fit the schema.
    pub(super) is_from_client: bool,
}

impl ManagedFields {
    pub(super) fn from_stored(list: Option<Value>) -> Self {
        let Some(Value::Array(list)) = list else { return Self::default() };
        let mut entries: Vec<Entry> =
            list.into_iter().filter_map(|entry| Entry::from_json(entry, OwnedFields::stored)).collect();
        // A write to the scale subresource can give a manager a second entry, which has no time.
        if entries.iter().any(|entry| entry.time.is_none()) {
            keep_last_of_each_identity(&mut entries);
        }
        Self { entries, is_from_client: false }
    }

    /// Decodes entries that a client sent. A list with one empty entry clears them. Returns `None` if the list is
    /// invalid, in which case the caller ignores it.
    pub(super) fn from_client(list: Value) -> Option<Self> {
        let Value::Array(list) = list else { return None };
        if matches!(&list[..], [only] if is_null_or_empty(only)) {
            return Some(Self::default());
        }
        let read = |fields: Value| FieldSet::from_json(fields.as_object()?, canonical_element).map(OwnedFields::from);
        let mut entries: Vec<Entry> =
            list.into_iter().map(|entry| Entry::from_json(entry, read)).collect::<Option<_>>()?;
        keep_last_of_each_identity(&mut entries);
        Some(Self { entries, is_from_client: true })
    }

    /// Removes and returns the entry with the same identity.
    pub(super) fn take(&mut self, like: &Entry) -> Option<Entry> {
        let index = self.entries.iter().position(|entry| entry.identity() == like.identity())?;
        Some(self.entries.remove(index))
    }

    /// Returns the entry with the same identity as `fresh`, after adding `fresh` if there was none.
    pub(super) fn entry(&mut self, fresh: Entry) -> &mut Entry {
        let entry = self.take(&fresh).unwrap_or(fresh);
        self.entries.push_mut(entry)
    }

    /// Returns the distinct API versions of the entries, other than `own`.
    pub(super) fn versions_besides(&self, own: &str) -> Vec<Text> {
        let others = self.entries.iter().map(|entry| &entry.api_version).filter(|version| *version != own);
        let mut versions: Vec<Text> = others.cloned().collect();
        versions.sort();
        versions.dedup();
        versions
    }

    pub(super) fn collapse_atomic(&mut self, api_version: &str, type_ref: TypeRef) {
        let in_version = self.entries.iter_mut().filter(|entry| entry.api_version == api_version);
        in_version.for_each(|entry| entry.fields.collapse_atomic(type_ref));
    }

    /// Removes the changed fields from their current owners.
    pub(super) fn release(&mut self, comparison: &Comparison) {
        self.entries.retain_mut(|entry| {
            let changes = comparison.in_version(&entry.api_version);
            entry.fields.subtract(&changes.written);
            entry.fields.subtract(&changes.removed);
            !entry.fields.is_empty()
        });
    }

    /// Merges the oldest `Update` entries of each API version into one, until at most [`MAX_UPDATE_MANAGERS`] are left.
    pub(super) fn cap_update_managers(&mut self) {
        let updaters = self.entries.iter().filter(|entry| entry.operation == Operation::Update).count();
        let mut excess = updaters.saturating_sub(MAX_UPDATE_MANAGERS);
        if excess == 0 {
            return;
        }
        self.sort();
        sort_entries(&mut self.entries, |a, b| {
            (a.manager != ANCIENT_CHANGES_MANAGER).cmp(&(b.manager != ANCIENT_CHANGES_MANAGER))
        });
        let mut oldest: HashMap<Text, Entry> = HashMap::new();
        for entry in std::mem::take(&mut self.entries) {
            if excess == 0 || entry.operation == Operation::Apply {
                self.entries.push(entry);
            } else if let Some(folded) = oldest.get_mut(&entry.api_version) {
                folded.manager = ANCIENT_CHANGES_MANAGER.into();
                folded.subresource = Text::default();
                folded.time = entry.time;
                folded.fields.add(entry.fields.to_set());
                excess -= 1;
            } else {
                oldest.insert(entry.api_version.clone(), entry);
            }
        }
        self.entries.extend(oldest.into_values());
    }

    fn sort(&mut self) {
        sort_entries(&mut self.entries, |a, b| {
            (a.operation, &a.time, a.identity()).cmp(&(b.operation, &b.time, b.identity()))
        });
    }

    /// Encodes the entries. The result is null if no manager owns anything.
    pub(super) fn into_json(mut self) -> Value {
        self.entries.retain(|entry| !entry.fields.is_empty());
        self.sort();
        if self.entries.is_empty() { Value::Null } else { self.entries.into_iter().map(Entry::into_json).collect() }
    }

    pub(super) fn write_to(self, object: &mut Value) {
        match self.into_json() {
            Value::Null => drop(remove_managed_fields(object)),
            list if object.is_object() && object.get("metadata").is_none_or(Value::is_object) => {
                object["metadata"]["managedFields"] = list;
            }
            _ => {}
        }
    }
}
