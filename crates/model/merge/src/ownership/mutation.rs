//! Merges the apply configuration of an admission policy, which owns nothing and removes nothing.

use coracle_api::{Profile, Version};
use coracle_json::Value;
use coracle_schema::{Path, Schema};

use super::conformance::{Duplicates, check};
use super::merge_config::merge_config;
use super::type_ref::{Children, TypeRef};

/// Merges `applied` into `object` as a server-side apply would, but leaves `managedFields` alone. It refuses to set an
/// atomic list, map or struct, because that would remove what the object has there.
pub fn merge_without_ownership(
    schema: &Schema,
    object: &mut Value,
    applied: Value,
    profile: Profile,
) -> Result<(), String> {
    let root = TypeRef::root(schema);
    check(root, &applied, &Path::Root, Duplicates::Rejected)
        .map_err(|problem| format!("failed to convert patch object to typed object: {problem}"))?;
    let mut atomics = Vec::new();
    find_atomics(root, &applied, &Path::Root, &mut atomics);
    if !atomics.is_empty() {
        let paths = atomics.join(", ");
        return Err(format!("invalid ApplyConfiguration: may not mutate atomic arrays, maps or structs: {paths}"));
    }
    // Kubernetes 1.34 cannot merge into an object that repeats a key, such as the name of an environment variable.
    let duplicates = if profile.is_at_least(Version::V1_35) { Duplicates::Allowed } else { Duplicates::Rejected };
    check(root, object, &Path::Root, duplicates)
        .map_err(|problem| format!("failed to convert original object to typed object: {problem}"))?;
    merge_config(root, object, applied);
    Ok(())
}

/// Collects the paths of the atomic values. Like Kubernetes, it does not look into the entries of a map.
fn find_atomics(type_ref: TypeRef, value: &Value, path: &Path, found: &mut Vec<String>) {
    match type_ref.children(value) {
        Children::None => found.extend((value.is_object() || value.is_array()).then(|| format!(".{path}"))),
        Children::Fields => {
            for (name, value) in value.fields().filter(|(name, _)| type_ref.field(name).named) {
                find_atomics(type_ref.field(name), value, &Path::Field(path, name), found);
            }
        }
        Children::Items(list) => {
            for (index, item) in value.items().iter().enumerate() {
                find_atomics(type_ref.inner(&list.items), item, &Path::Index(path, index), found);
            }
        }
    }
}
