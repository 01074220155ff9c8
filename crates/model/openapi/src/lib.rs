//! Builds the OpenAPI documents that describe the served kinds.
//!
//! The entry points are [`v2`], [`v2_protobuf`] and [`group_version_v3`]. The crate does no I/O, and leaves caching and
//! content negotiation to the API server.
//!
//! This crate is internal: see `docs/stability.md`.
#![doc(hidden)]

mod custom;
mod definitions;
mod descriptions;
mod enums;
mod gnostic;
mod paths;
#[cfg(test)]
mod tests;

use coracle_api::Version;
use coracle_json::{Map, Value, json};
use coracle_kinds::Kind;

pub use self::custom::SELECTABLE_FIELDS;
use self::definitions::Definitions;
pub use self::descriptions::add_descriptions;
pub use self::enums::add_enum_values;
pub use self::gnostic::v2_protobuf;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Dialect {
    V2,
    V3,
}

impl Dialect {
    fn reference(self, name: &str) -> Value {
        let section = if self == Self::V2 { "definitions" } else { "components/schemas" };
        json!({"$ref": format!("#/{section}/{name}")})
    }

    /// Prepares a schema for use as a property. OpenAPI v3 ignores the siblings of a `$ref`, so a reference is wrapped
    /// in `allOf`.
    fn property(self, schema: Value) -> Value {
        if self == Self::V3 && schema.get("$ref").is_some() { json!({"allOf": [schema]}) } else { schema }
    }
}

/// Builds the OpenAPI v3 document for the kinds of one group and version. `custom_schema` must return a custom kind's
/// `openAPIV3Schema`.
pub fn group_version_v3(version: Version, kinds: &[Kind], custom_schema: &dyn Fn(&Kind) -> Option<Value>) -> Value {
    let mut document = json!({"openapi": "3.0.0", "info": info(version)});
    (document["paths"], document["components"]["schemas"]) = describe(Dialect::V3, version, kinds, custom_schema);
    document
}

/// Builds the OpenAPI v2 document, which covers all kinds.
pub fn v2(version: Version, kinds: &[Kind], custom_schema: &dyn Fn(&Kind) -> Option<Value>) -> Value {
    let mut document = json!({"swagger": "2.0", "info": info(version)});
    (document["paths"], document["definitions"]) = describe(Dialect::V2, version, kinds, custom_schema);
    document
}

fn info(version: Version) -> Value {
    json!({"title": "Kubernetes", "version": version.release()})
}

fn describe(
    dialect: Dialect,
    version: Version,
    kinds: &[Kind],
    custom_schema: &dyn Fn(&Kind) -> Option<Value>,
) -> (Value, Value) {
    let mut paths = Map::new();
    let mut definitions = Definitions::new(dialect, version);
    for kind in kinds {
        let types = definitions.kind(kind, custom_schema);
        paths.extend(paths::of_kind(kind, &types, &mut definitions));
    }
    (paths.into(), definitions.finish())
}
