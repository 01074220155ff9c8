//! The built-in types, generated from the field tables.

use crate::model::{Field, Identity, List, Map, PatchRules, Scalar, Schema, StaticOrArc, Struct};

include!(concat!(env!("OUT_DIR"), "/builtin.rs"));

/// Looks up a type by its name in the field table, such as `api.core.v1.Pod`.
pub fn find(name: &str) -> Option<&'static Schema> {
    TYPES.binary_search_by_key(&name, |(name, _)| name).ok().map(|index| TYPES[index].1)
}

/// Iterates over all built-in types, ordered by name.
pub fn all() -> impl Iterator<Item = (&'static str, &'static Schema)> {
    TYPES.iter().copied()
}

/// Returns the schema of `ObjectMeta`.
pub fn object_meta() -> &'static Schema {
    &APIMACHINERY_PKG_APIS_META_V1_OBJECTMETA
}

/// Returns the schema of `DeleteOptions`.
pub fn delete_options() -> &'static Schema {
    &APIMACHINERY_PKG_APIS_META_V1_DELETEOPTIONS
}
