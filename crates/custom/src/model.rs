//! A custom kind in the schema model, which is what server-side apply reads.

use std::collections::BTreeMap;
use std::sync::Arc;

use coracle_schema::{Field, Held, Identity, List, Map, PatchRules, Scalar, Schema, Struct, builtin};

use crate::node::{Additional, ListType, Node};

pub(crate) fn model(node: &Node) -> Held<Schema> {
    Held::Shared(Arc::new(match (&*node.r#type, &node.items, node.values()) {
        _ if node.int_or_string => Schema::Scalar(Scalar::IntOrString),
        ("boolean", ..) => Schema::Scalar(Scalar::Bool),
        ("integer", ..) => Schema::Scalar(Scalar::Int64),
        ("number", ..) => Schema::Scalar(Scalar::Double),
        ("string", ..) => Schema::Scalar(Scalar::String),
        ("array", Some(items), _) => Schema::List(List { items: model(items), identity: identity(&node.list) }),
        ("object", _, Some(values)) => Schema::Map(Map { values: model(values), atomic: node.atomic }),
        ("object", ..) => structure(node),
        _ if node.resource || !node.properties.is_empty() => structure(node),
        _ => Schema::Any(None),
    }))
}

fn identity(list: &ListType) -> Identity {
    match list {
        ListType::Atomic => Identity::Atomic,
        ListType::Set => Identity::Value,
        ListType::Map(keys) => Identity::Keys(Held::Shared(keys.iter().map(|key| text(key)).collect())),
    }
}

fn structure(node: &Node) -> Schema {
    let mut schemas: BTreeMap<&str, _> = node.properties.iter().map(|(name, each)| (&**name, model(each))).collect();
    if node.resource {
        let text = || Held::Static(&Schema::Scalar(Scalar::String));
        schemas.extend([("apiVersion", text()), ("kind", text()), ("metadata", Held::Static(builtin::object_meta()))]);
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
        patch: PatchRules::default(),
    });
    let open = node.preserves_unknown
        || matches!(node.additional, Additional::Allowed(true))
        || (node.properties.is_empty() && !node.resource);
    Schema::Struct(Struct {
        name: None,
        fields: Held::Shared(fields.collect()),
        inlined: &[],
        atomic: node.atomic,
        open,
    })
}

fn text(text: &str) -> Held<str> {
    Held::Shared(text.into())
}
