//! `metadata.managedFields`, read and written.

use std::collections::HashMap;

use coracle_json::{Map, Text, Value};

use super::Manager;
use super::owned::Owned;
use super::set::{Set, canonical_step};
use super::shape::{Shape, is_hollow};
use super::versions::Comparison;

const MAX_UPDATERS: usize = 10;
const OLDEST_UPDATERS: &str = "ancient-changes";

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) enum Operation {
    Apply,
    Update,
}

pub(super) struct Entry {
    pub(super) manager: Text,
    pub(super) operation: Operation,
    pub(super) api_version: Text,
    pub(super) subresource: Text,
    pub(super) time: Option<Text>,
    pub(super) fields: Owned,
}

impl Entry {
    pub(super) fn of(manager: &Manager, operation: Operation) -> Self {
        Self {
            manager: if manager.name.is_empty() { "unknown" } else { manager.name }.into(),
            operation,
            api_version: manager.api_version.into(),
            subresource: manager.subresource.into(),
            time: None,
            fields: Owned::default(),
        }
    }

    /// An applier has one entry whatever version it uses. An updater has one for each.
    pub(super) fn identity(&self) -> (&str, Operation, &str, &str) {
        let version = if self.operation == Operation::Update { &self.api_version } else { "" };
        (&self.manager, self.operation, version, &self.subresource)
    }

    fn from_json(entry: Value, read: fn(Value) -> Option<Owned>) -> Option<Self> {
        let operation = match (entry["operation"].as_str()?, entry["fieldsType"].as_str()?) {
            ("Apply", "FieldsV1") => Operation::Apply,
            ("Update", "FieldsV1") => Operation::Update,
            _ => return None,
        };
        let fields = entry.get("fieldsV1").map_or(Some(Owned::default()), |fields| read(fields.clone()))?;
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

    fn into_json(self) -> Value {
        let operation = if self.operation == Operation::Apply { "Apply" } else { "Update" };
        let mut entry = Map::from_iter([
            ("apiVersion", self.api_version.into()),
            ("fieldsType", "FieldsV1".into()),
            ("fieldsV1", self.fields.into_json()),
            ("manager", self.manager.into()),
            ("operation", operation.into()),
            ("subresource", self.subresource.into()),
            ("time", self.time.unwrap_or_default().into()),
        ]);
        entry.retain(|_, held| held != "");
        entry.into()
    }
}

pub(super) fn managed_fields(object: &Value) -> Option<&Value> {
    object.get("metadata")?.get("managedFields").filter(|list| !list.is_null())
}

pub(super) fn remove_managed_fields(object: &mut Value) -> Option<Value> {
    object.get_mut("metadata")?.as_object_mut()?.remove("managedFields")
}

fn keep_last_of_each_identity(entries: &mut Vec<Entry>) {
    entries.reverse();
    entries.sort_by(|one, other| one.identity().cmp(&other.identity()));
    entries.dedup_by(|one, other| one.identity() == other.identity());
}

#[derive(Default)]
pub(super) struct Ledger {
    pub(super) entries: Vec<Entry>,
    /// A client wrote these entries, so their paths may not fit the schema.
    pub(super) is_from_client: bool,
}

impl Ledger {
    pub(super) fn from_stored(list: Option<Value>) -> Self {
        let Some(Value::Array(list)) = list else { return Self::default() };
        let mut entries: Vec<Entry> =
            list.into_iter().filter_map(|entry| Entry::from_json(entry, Owned::stored)).collect();
        // A write through a Scale can leave a manager a second entry, which has no time.
        if entries.iter().any(|entry| entry.time.is_none()) {
            keep_last_of_each_identity(&mut entries);
        }
        Self { entries, is_from_client: false }
    }

    /// A list of one empty entry clears the record. None if the list is unsound, and so to be ignored.
    pub(super) fn from_client(list: Value) -> Option<Self> {
        let Value::Array(list) = list else { return None };
        if matches!(&list[..], [only] if is_hollow(only)) {
            return Some(Self::default());
        }
        let read = |fields: Value| Set::from_json(fields.as_object()?, canonical_step).map(Owned::from);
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

    /// The entry with the same identity, which is `fresh` if there was none.
    pub(super) fn entry(&mut self, fresh: Entry) -> &mut Entry {
        let entry = self.take(&fresh).unwrap_or(fresh);
        self.entries.push_mut(entry)
    }

    /// The other versions that entries are in, each once.
    pub(super) fn versions_besides(&self, own: &str) -> Vec<Text> {
        let others = self.entries.iter().map(|entry| &entry.api_version).filter(|version| *version != own);
        let mut versions: Vec<Text> = others.cloned().collect();
        versions.sort();
        versions.dedup();
        versions
    }

    pub(super) fn collapse_atomic(&mut self, api_version: &str, shape: Shape) {
        let in_version = self.entries.iter_mut().filter(|entry| entry.api_version == api_version);
        in_version.for_each(|entry| entry.fields.collapse_atomic(shape));
    }

    /// Takes the changed paths from their owners.
    pub(super) fn release(&mut self, comparison: &Comparison) {
        self.entries.retain_mut(|entry| {
            let changes = comparison.in_version(&entry.api_version);
            entry.fields.subtract(&changes.written);
            entry.fields.subtract(&changes.removed);
            !entry.fields.is_empty()
        });
    }

    /// Folds the oldest updaters together, version by version, until few enough are left.
    pub(super) fn cap_updaters(&mut self) {
        let updaters = self.entries.iter().filter(|entry| entry.operation == Operation::Update).count();
        let mut excess = updaters.saturating_sub(MAX_UPDATERS);
        if excess == 0 {
            return;
        }
        self.sort();
        self.entries.sort_by_key(|entry| entry.manager != OLDEST_UPDATERS);
        let mut oldest: HashMap<Text, Entry> = HashMap::new();
        for entry in std::mem::take(&mut self.entries) {
            if excess == 0 || entry.operation == Operation::Apply {
                self.entries.push(entry);
            } else if let Some(folded) = oldest.get_mut(&entry.api_version) {
                (folded.manager, folded.subresource) = (OLDEST_UPDATERS.into(), Text::default());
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
        self.entries.sort_by(|a, b| (a.operation, &a.time, a.identity()).cmp(&(b.operation, &b.time, b.identity())));
    }

    /// Null if nobody owns anything.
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
