//! Converts a structural schema to the [`Schema`] model, which server-side apply reads.

use std::collections::BTreeMap;
use std::sync::Arc;

use coracle_schema::{
    Field, FieldIndex, Identity, List, Map, PatchRules, Scalar, Schema, StaticOrArc, Struct, builtin,
};

use crate::structural::{Additional, ListType, Structural};

pub(crate) fn model(root: &Structural) -> StaticOrArc<Schema> {
    convert(root, false)
}

/// Converts one node. Below `x-kubernetes-preserve-unknown-fields`, an apply may name any field, and pruning removes
/// unknown ones later.
fn convert(node: &Structural, preserving: bool) -> StaticOrArc<Schema> {
    let preserving = preserving || node.preserves_unknown;
    let inner = |node| convert(node, preserving);
    StaticOrArc::Shared(Arc::new(match (&*node.r#type, &node.items, node.values()) {
        _ if node.int_or_string => Schema::Any(None),
        ("boolean", ..) => Schema::Scalar(Scalar::Bool),
        ("integer", ..) => Schema::Scalar(Scalar::Int64),
        ("number", ..) => Schema::Scalar(Scalar::Double),
        // Apply accepts any scalar for a string that has a format. Validation rejects the wrong type afterwards.
        ("string", ..) if node.format.is_some() => Schema::Scalar(Scalar::IntOrString),
        ("string", ..) => Schema::Scalar(Scalar::String),
        ("array", Some(items), _) => Schema::List(List { items: inner(items), identity: identity(&node.list) }),
        ("object", _, Some(values)) => Schema::Map(Map { values: inner(values), atomic: node.atomic }),
        ("object", ..) => structure(node, preserving),
        _ if node.resource || !node.properties.is_empty() => structure(node, preserving),
        _ => Schema::Any(None),
    }))
}

fn identity(list: &ListType) -> Identity {
    match list {
        ListType::Atomic => Identity::Atomic,
        ListType::Set => Identity::Value,
        ListType::Map(keys) => Identity::Keys(StaticOrArc::Shared(keys.iter().map(|key| text(key)).collect())),
    }
}

fn structure(node: &Structural, preserving: bool) -> Schema {
    let mut schemas = BTreeMap::new();
    schemas.extend(node.properties.iter().map(|(name, each)| (&**name, convert(each, preserving))));
    if node.resource {
        let text = || StaticOrArc::Static(&Schema::Scalar(Scalar::String));
        schemas.extend([
            ("apiVersion", text()),
            ("kind", text()),
            ("metadata", StaticOrArc::Static(builtin::object_meta())),
        ]);
    }
    let fields = schemas.into_iter().map(|(name, schema)| Field {
        name: text(name),
        schema,
        protobuf: None,
        omit_empty: true,
        omit_zero: false,
        pointer: true,
        required: node.required.iter().any(|each| each == name),
        atomic: false,
        default_json: node
            .properties
            .get(name)
            .and_then(|each| each.default.as_ref())
            .map(|json| text(&json.to_string())),
        gates: &[],
        patch: PatchRules::default(),
    });
    let open = preserving
        || matches!(node.additional, Additional::Allowed(true))
        || (node.properties.is_empty() && !node.resource);
    Schema::Struct(Struct {
        name: None,
        fields: StaticOrArc::Shared(fields.collect()),
        inlined: &[],
        atomic: node.atomic,
        open,
        index: FieldIndex::new(),
    })
}

fn text(text: &str) -> StaticOrArc<str> {
    StaticOrArc::Shared(text.into())
}
