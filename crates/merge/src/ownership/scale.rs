//! Ownership of the replica count, carried between an object and its Scale.

use coracle_json::Value;

use super::ledger::{Entry, Ledger, managed_fields, remove_managed_fields};
use super::set::Set;

const SCALE_VERSION: &str = "autoscaling/v1";
const SCALE_REPLICAS: &str = "/spec/replicas";

/// The `managedFields` of an object's Scale, or null if nobody owns the count.
pub fn scale_managed_fields(parent: &Value, replicas_pointer: &str) -> Value {
    Ledger { entries: owners(parent, replicas_pointer, SCALE_VERSION, SCALE_REPLICAS) }.into_json()
}

/// Gives the parent's count to those who own it in the Scale, and to nobody else. As in Kubernetes, a write
/// through the Scale gives no entry a new time.
pub fn merge_scale_managed_fields(parent: &mut Value, scale: &Value, replicas_pointer: &str) {
    let replicas = path(replicas_pointer);
    let mut owners = owners(scale, SCALE_REPLICAS, parent["apiVersion"].as_str().unwrap_or_default(), replicas_pointer);
    let mut ledger = Ledger::from_stored(remove_managed_fields(parent));
    for entry in ledger.entries.iter_mut().filter(|entry| owns(entry, &replicas)) {
        let is_same = |owner: &Entry| {
            (&owner.manager, owner.operation, &owner.subresource)
                == (&entry.manager, entry.operation, &entry.subresource)
        };
        match owners.iter().position(is_same) {
            Some(index) => drop(owners.swap_remove(index)),
            None => entry.fields.subtract(&replicas),
        }
    }
    for owner in owners {
        ledger.entry(Entry { time: None, ..owner }).fields.add(replicas.clone());
    }
    ledger.write_to(parent);
}

/// The entries that own `pointer`, each rewritten to own just `new_pointer` in another version.
fn owners(object: &Value, pointer: &str, new_version: &str, new_pointer: &str) -> Vec<Entry> {
    let (owned, entries) = (path(pointer), Ledger::from_stored(managed_fields(object).cloned()).entries);
    let rewrite = |entry| Entry { api_version: new_version.into(), fields: path(new_pointer).into(), ..entry };
    entries.into_iter().filter(|entry| owns(entry, &owned)).map(rewrite).collect()
}

fn owns(entry: &Entry, path: &Set) -> bool {
    !entry.fields.intersection(path).is_empty()
}

fn path(pointer: &str) -> Set {
    Set::of_path(&pointer.split('/').skip(1).collect::<Vec<_>>())
}
