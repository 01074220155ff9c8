//! Adapts the schema of a custom resource for publishing in an OpenAPI document.

use coracle_api::Version;
use coracle_json::{Map, Value, json};

use crate::Dialect;

/// The keyword that lists the fields which a field selector may name. A kind and its list both have it.
pub const SELECTABLE_FIELDS: &str = "x-kubernetes-selectable-fields";

pub(crate) fn definition(schema: Option<Value>, metadata: &Value, dialect: Dialect, version: Version) -> Value {
    let Some(Value::Object(mut root)) = schema else { return json!({"type": "object"}) };
    if dialect == Dialect::V2 && keeps_unknown(&root) {
        root.retain(|keyword, _| keyword == "type" || keyword == SELECTABLE_FIELDS);
    } else {
        publish(&mut root, metadata, dialect, version);
        add_object_fields(&mut root, metadata);
    }
    root.into()
}

fn publish(node: &mut Map, metadata: &Value, dialect: Dialect, version: Version) {
    if version.minor() < Version::V1_36.minor() {
        node.remove("example");
        node.remove("externalDocs");
    }
    if dialect == Dialect::V2 {
        loosen_for_v2(node);
    } else if is_set(node, "x-kubernetes-int-or-string") {
        spell_out_int_or_string(node);
    }
    for (keyword, value) in node.iter_mut() {
        match (keyword.as_str(), value) {
            ("items" | "additionalProperties", Value::Object(child)) => publish(child, metadata, dialect, version),
            ("properties", Value::Object(children)) => {
                children
                    .values_mut()
                    .filter_map(Value::as_object_mut)
                    .for_each(|child| publish(child, metadata, dialect, version));
            }
            _ => {}
        }
    }
    // In OpenAPI v2, declaring any property would make kubectl reject all unknown ones.
    if is_set(node, "x-kubernetes-embedded-resource") && !(dialect == Dialect::V2 && keeps_unknown(node)) {
        add_object_fields(node, metadata);
        let required = node.slot("required");
        let missing =
            ["kind", "apiVersion"].map(Value::from).into_iter().filter(|name| !required.items().contains(name));
        *required = required.items().iter().cloned().chain(missing).collect();
    }
}

/// Declares `apiVersion`, `kind` and `metadata`, replacing whatever the schema says about them.
fn add_object_fields(node: &mut Map, metadata: &Value) {
    let properties = node.slot("properties");
    properties["apiVersion"] = json!({"type": "string"});
    properties["kind"] = json!({"type": "string"});
    properties["metadata"] = metadata.clone();
}

/// Adds an `anyOf` of integer and string, for clients that do not know `x-kubernetes-int-or-string`.
fn spell_out_int_or_string(node: &mut Map) {
    let either = json!([{"type": "integer"}, {"type": "string"}]);
    let all_of = node.get("allOf").map_or(&[][..], Value::items);
    match node.get("anyOf") {
        _ if all_of.first().is_some_and(|first| first["anyOf"] == either) => {}
        Some(any_of) if *any_of == either => {}
        Some(_) => {
            let all_of: Value = [json!({"anyOf": either})].into_iter().chain(all_of.iter().cloned()).collect();
            node.insert("allOf", all_of);
        }
        None => node.insert("anyOf", either),
    }
}

/// Drops the keywords that OpenAPI v2 lacks, and any others that would then make a client reject a valid object.
fn loosen_for_v2(node: &mut Map) {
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
        let named = |name: &Value| node.get("properties")?.get(name.as_str()?);
        let property = |name: &Value| named(name).or(node.get("additionalProperties"));
        required.retain(|name| !property(name).is_some_and(|property| property["nullable"] == true));
        node.extend((!required.is_empty()).then(|| ("required".to_owned(), required.into())));
    }
    for keyword in ["allOf", "anyOf", "oneOf", "not", "nullable", "default"] {
        node.remove(keyword);
    }
}

fn keeps_unknown(node: &Map) -> bool {
    is_set(node, "x-kubernetes-preserve-unknown-fields")
}

fn is_set(node: &Map, flag: &str) -> bool {
    node.get(flag) == Some(&Value::Bool(true))
}
