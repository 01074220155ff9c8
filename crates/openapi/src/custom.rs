//! A custom kind's own schema, made fit to publish.

use coracle_json::{Map, Value, json};

use crate::Dialect;

type Object = Map;

pub(crate) fn definition(schema: Option<Value>, metadata: &Value, dialect: Dialect) -> Value {
    let Some(Value::Object(mut root)) = schema else { return json!({"type": "object"}) };
    if dialect == Dialect::V2 && keeps_unknown(&root) {
        return json!({"type": "object"});
    }
    publish(&mut root, metadata, dialect);
    add_object_fields(&mut root, metadata);
    root.into()
}

fn publish(node: &mut Object, metadata: &Value, dialect: Dialect) {
    if is_set(node, "x-kubernetes-embedded-resource") {
        add_object_fields(node, metadata);
    }
    if dialect == Dialect::V2 {
        loosen_for_v2(node);
    } else if is_set(node, "x-kubernetes-int-or-string") {
        node.fill("anyOf", || json!([{"type": "integer"}, {"type": "string"}]));
    }
    for (keyword, held) in node {
        match (keyword.as_str(), held) {
            ("items" | "additionalProperties", Value::Object(child)) => publish(child, metadata, dialect),
            ("properties", Value::Object(children)) => {
                children
                    .values_mut()
                    .filter_map(Value::as_object_mut)
                    .for_each(|child| publish(child, metadata, dialect));
            }
            _ => {}
        }
    }
}

fn add_object_fields(node: &mut Object, metadata: &Value) {
    node.fill("properties", || json!({}));
    if let Some(Value::Object(properties)) = node.get_mut("properties") {
        for name in ["apiVersion", "kind"] {
            properties.fill(name, || json!({"type": "string"}));
        }
        properties.insert("metadata".to_owned(), metadata.clone());
    }
}

/// Drops what version 2 cannot say, and whatever would then make a client refuse a valid object.
fn loosen_for_v2(node: &mut Object) {
    let nullable = is_set(node, "nullable");
    if nullable || keeps_unknown(node) {
        node.remove("items");
        node.remove("properties");
    }
    let kind = node.get("type").and_then(Value::as_str);
    if nullable
        || (kind == Some("array") && !node.contains_key("items"))
        || (kind == Some("object") && keeps_unknown(node))
    {
        node.remove("type");
    }
    if let Some(Value::Array(mut required)) = node.remove("required") {
        let property = |name: &Value| node.get("properties")?.get(name.as_str()?)?.as_object();
        required.retain(|name| !property(name).is_some_and(|property| is_set(property, "nullable")));
        node.extend((!required.is_empty()).then(|| ("required".to_owned(), required.into())));
    }
    for keyword in ["allOf", "anyOf", "oneOf", "not", "nullable", "default"] {
        node.remove(keyword);
    }
}

fn keeps_unknown(node: &Object) -> bool {
    is_set(node, "x-kubernetes-preserve-unknown-fields")
}

fn is_set(node: &Object, flag: &str) -> bool {
    node.get(flag) == Some(&Value::Bool(true))
}
