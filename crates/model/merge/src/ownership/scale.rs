//! Ownership of the replica count, carried between an object and its Scale.

use coracle_json::Value;

use super::ledger::{Entry, Ledger, managed_fields, remove_managed_fields};
use super::set::Set;

const SCALE_VERSION: &str = "autoscaling/v1";
const SCALE_REPLICAS: &str = "/spec/replicas";

/// Each version of a kind, with the JSON pointer to its replica count if it can be scaled.
pub type ReplicaPaths<'a> = [(String, Option<&'a str>)];

/// The `managedFields` of an object's Scale, or null if nobody owns the count.
pub fn scale_managed_fields(parent: &Value, paths: &ReplicaPaths) -> Value {
    let mut ledger = Ledger::from_stored(managed_fields(parent).cloned());
    ledger.entries.retain(|entry| count_in(paths, &entry.api_version).is_some_and(|count| owns(entry, &count)));
    for entry in &mut ledger.entries {
        entry.api_version = SCALE_VERSION.into();
        entry.fields = path(SCALE_REPLICAS).into();
    }
    ledger.into_json()
}

/// Gives the parent's count to those who own it in the Scale, and to nobody else. As in Kubernetes, a write
/// through the Scale gives no entry a new time, and drops the entries of versions that the kind does not have.
pub fn merge_scale_managed_fields(parent: &mut Value, scale: &Value, paths: &ReplicaPaths) {
    let mut owners = Ledger::from_stored(managed_fields(scale).cloned()).entries;
    owners.retain(|entry| owns(entry, &path(SCALE_REPLICAS)));
    let mut ledger = Ledger::from_stored(remove_managed_fields(parent));
    ledger.entries.retain(|entry| paths.iter().any(|(version, _)| *version == entry.api_version));
    for entry in &mut ledger.entries {
        let Some(count) = count_in(paths, &entry.api_version).filter(|count| owns(entry, count)) else { continue };
        match owners.iter().position(|owner| owner.identity() == entry.identity()) {
            Some(index) => drop(owners.swap_remove(index)),
            None => entry.fields.subtract(&count),
        }
    }
    // An updater's identity includes its version, so in the Scale it is another manager, and gets a second entry here.
    let version = parent["apiVersion"].as_str().unwrap_or_default();
    let count = count_in(paths, version).unwrap_or_default();
    for owner in owners {
        let time = ledger.take(&owner).and_then(|replaced| replaced.time);
        ledger.entries.push(Entry { api_version: version.into(), fields: count.clone().into(), time, ..owner });
    }
    ledger.write_to(parent);
}

fn count_in(paths: &ReplicaPaths, api_version: &str) -> Option<Set> {
    paths.iter().find(|(version, _)| version == api_version)?.1.map(path)
}

fn owns(entry: &Entry, path: &Set) -> bool {
    !entry.fields.intersection(path).is_empty()
}

fn path(pointer: &str) -> Set {
    Set::of_path(&pointer.split('/').skip(1).collect::<Vec<_>>())
}
