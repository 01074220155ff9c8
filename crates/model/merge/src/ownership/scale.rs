//! Translates the ownership of the replica count between an object and its Scale.

use coracle_json::Value;

use super::field_set::FieldSet;
use super::managed_fields::{Entry, ManagedFields, managed_fields, remove_managed_fields};

const SCALE_VERSION: &str = "autoscaling/v1";
const SCALE_REPLICAS: &str = "/spec/replicas";

/// Each API version of a kind, with the JSON pointer to its replica count if that version can be scaled.
pub type ReplicaPaths<'a> = [(String, Option<&'a str>)];

/// Returns the `managedFields` of the object's Scale, or null if no manager owns the replica count.
pub fn scale_managed_fields(parent: &Value, paths: &ReplicaPaths) -> Value {
    let mut managed = ManagedFields::from_stored(managed_fields(parent).cloned());
    managed.entries.retain(|entry| count_in(paths, &entry.api_version).is_some_and(|count| owns(entry, &count)));
    for entry in &mut managed.entries {
        entry.api_version = SCALE_VERSION.into();
        entry.fields = path(SCALE_REPLICAS).into();
    }
    managed.into_json()
}

/// Makes the owners of the replica count in the Scale its only owners in the parent. As in Kubernetes, no entry gets a
/// new time, and entries for versions that the kind does not have are dropped.
pub fn merge_scale_managed_fields(parent: &mut Value, scale: &Value, paths: &ReplicaPaths) {
    let mut owners = ManagedFields::from_stored(managed_fields(scale).cloned()).entries;
    owners.retain(|entry| owns(entry, &path(SCALE_REPLICAS)));
    let mut managed = ManagedFields::from_stored(remove_managed_fields(parent));
    managed.entries.retain(|entry| paths.iter().any(|(version, _)| *version == entry.api_version));
    for entry in &mut managed.entries {
        let Some(count) = count_in(paths, &entry.api_version).filter(|count| owns(entry, count)) else { continue };
        match owners.iter().position(|owner| owner.identity() == entry.identity()) {
            Some(index) => drop(owners.swap_remove(index)),
            None => entry.fields.subtract(&count),
        }
    }
    // The identity of an `Update` entry includes its API version. So the Scale's entry did not match the parent's
    // above, and the manager gets a second entry here.
    let version = parent["apiVersion"].as_str().unwrap_or_default();
    let count = count_in(paths, version).unwrap_or_default();
    for owner in owners {
        let time = managed.take(&owner).and_then(|replaced| replaced.time);
        managed.entries.push(Entry { api_version: version.into(), fields: count.clone().into(), time, ..owner });
    }
    managed.write_to(parent);
}

fn count_in(paths: &ReplicaPaths, api_version: &str) -> Option<FieldSet> {
    paths.iter().find(|(version, _)| version == api_version)?.1.map(path)
}

fn owns(entry: &Entry, path: &FieldSet) -> bool {
    !entry.fields.intersection(path).is_empty()
}

fn path(pointer: &str) -> FieldSet {
    FieldSet::of_path(&pointer.split('/').skip(1).collect::<Vec<_>>())
}
