//! The built-in types, generated from the field tables.

use coracle_api::{Gate, ResourceId, Version};
use coracle_json::Value;

use crate::model::{Field, Identity, List, Map, PatchRules, Scalar, Schema, StaticOrArc, Struct};

// For each version and then for their union, `INDEXES` has the position in `SCHEMAS` of each type in `NAMES`.
include!(concat!(env!("OUT_DIR"), "/builtin.rs"));

const ABSENT: u16 = u16::MAX;
const UNION: usize = Version::ALL.len();

fn find_at(index: usize, name: &str) -> Option<&'static Schema> {
    SCHEMAS.get(usize::from(INDEXES[index][NAMES.binary_search(&name).ok()?])).copied()
}

/// Looks up a type by its name in the field table, such as `api.core.v1.Pod`. It has the fields of all versions, so
/// use [`find_in`] to decode what a client sends.
pub fn find(name: &str) -> Option<&'static Schema> {
    find_at(UNION, name)
}

/// Looks up a type as it is in one version of Kubernetes.
pub fn find_in(version: Version, name: &str) -> Option<&'static Schema> {
    find_at(version as usize, name)
}

/// Finds the type of an object by its `apiVersion` and `kind`.
pub fn type_of(object: &Value) -> Option<&'static Schema> {
    find_kind(object["apiVersion"].as_str().unwrap_or_default(), object["kind"].as_str()?)
}

/// Finds the type of a kind. A type's package is named after the first label of its group. Status and the discovery
/// types have the `apiVersion` `v1`, or none, but are in the `meta` package.
pub fn find_kind(api_version: &str, kind: &str) -> Option<&'static Schema> {
    let (group, version) = ResourceId::split_api_version(api_version);
    let package = group.split('.').next().filter(|label| !label.is_empty()).unwrap_or("core");
    let ending = format!(".{package}.{version}.{kind}");
    find(&format!("api{ending}"))
        .or_else(|| all().find(|(name, _)| name.ends_with(&ending)).map(|(_, schema)| schema))
        .or_else(|| find(&format!("apimachinery.pkg.apis.meta.v1.{kind}")).filter(|_| group.is_empty()))
}

/// Iterates over the built-in types of all versions, ordered by name.
pub fn all() -> impl Iterator<Item = (&'static str, &'static Schema)> {
    NAMES.iter().zip(&INDEXES[UNION]).map(|(name, position)| (*name, SCHEMAS[usize::from(*position)]))
}

/// Returns the schema of `ObjectMeta`.
pub fn object_meta() -> &'static Schema {
    OBJECT_META
}

/// Returns the schema of `DeleteOptions`.
pub fn delete_options() -> &'static Schema {
    DELETE_OPTIONS
}
