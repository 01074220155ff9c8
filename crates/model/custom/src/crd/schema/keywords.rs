//! Validates which keywords a schema uses, and which it combines.

use std::collections::HashSet;

use coracle_kinds::{Cursor, ValueExt};

use super::rules::{self, Costs, Occurrence};
use super::{child_schemas, junctors, properties};
use crate::structural::{
    EMBEDDED_RESOURCE, LIST_MAP_KEYS, LIST_TYPE, MAP_TYPE, PRESERVE_UNKNOWN_FIELDS, RESOURCE_FIELDS, Structural,
    VALIDATIONS,
};

const TYPES: [&str; 6] = ["array", "boolean", "integer", "number", "object", "string"];

/// Reports the keywords that CRDs do not support at all.
pub(super) fn reject_unsupported(schema: Cursor) {
    for (keyword, value) in schema.value.map("") {
        match keyword {
            "id" | "$schema" | "$ref" | "additionalItems" | "patternProperties" | "definitions" | "dependencies" => {
                schema.field(keyword).forbidden(&format!("{keyword} is not supported"));
            }
            "items" if value.is_array() => {
                schema.field(keyword).forbidden("items must be a schema object and not an array")
            }
            PRESERVE_UNKNOWN_FIELDS if *value == false => schema.field(keyword).invalid("must be true or undefined"),
            _ => {}
        }
    }
    child_schemas(schema).chain(junctors(schema)).for_each(reject_unsupported);
}

/// Validates the keywords of every schema. CEL rules are compiled only if `node` is given, which requires a valid
/// structural schema.
pub(super) fn validate(root: Cursor, node: Option<&Structural>, costs: &mut Costs) {
    visit(root, node, Section::Root, Occurrence::ROOT, costs);
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Section {
    Root,
    Content,
    /// Inside the `apiVersion`, `kind` or `metadata` of the top-level object.
    OwnMetadata,
    EmbeddedMetadata,
}

/// Returns whether the schema is valid. A rule that fails to compile does not count, so the rules above it are still
/// compiled.
fn visit(
    schema: Cursor,
    node: Option<&Structural>,
    section: Section,
    occurrence: Occurrence,
    costs: &mut Costs,
) -> bool {
    let mut is_valid = schema.passes(|schema| validate_own_keywords(schema, section));
    let below = if section == Section::Root { Section::Content } else { section };
    for (name, property) in properties(schema) {
        let section = match section {
            Section::Root if RESOURCE_FIELDS.contains(&name) => Section::OwnMetadata,
            Section::Content if name == "metadata" && schema.has(EMBEDDED_RESOURCE) => Section::EmbeddedMetadata,
            _ => below,
        };
        is_valid &= visit(property, node.and_then(|node| node.properties.get(name)), section, occurrence, costs);
    }
    if let Some(items) = schema.field_if_set("items").filter(|items| items.value.is_object()) {
        let occurrence = occurrence.repeated(schema.value.at("maxItems"), schema.value.text(LIST_TYPE) == "map");
        is_valid &= visit(items, node.and_then(|node| node.items.as_deref()), below, occurrence, costs);
    }
    if let Some(values) = schema.field_if_set("additionalProperties").filter(|values| values.value.is_object()) {
        if section == Section::EmbeddedMetadata {
            let problem = "must not be set inside additionalProperties applying to object metadata";
            is_valid &= values.passes(|values| values.field("default").forbid_if_set(problem));
        }
        let occurrence = occurrence.repeated(schema.value.at("maxProperties"), true);
        is_valid &= visit(values, node.and_then(Structural::values), below, occurrence, costs);
    }
    for junctor in junctors(schema) {
        is_valid &= visit(junctor, None, below, occurrence, costs);
    }
    is_valid &= schema.passes(|schema| {
        schema.if_set(VALIDATIONS, |declared| declared.items().for_each(|rule| rules::validate_fields(rule, node)))
    });
    if let Some(node) = node.filter(|_| is_valid) {
        schema.if_set(VALIDATIONS, |declared| costs.compile(declared, node, occurrence));
    }
    is_valid
}

fn validate_own_keywords(schema: Cursor, section: Section) {
    let r#type = schema.value.text("type");
    if !r#type.is_empty() && !TYPES.contains(&r#type) {
        schema.field("type").unsupported(&TYPES);
        schema
            .field("type")
            .forbidden_if(r#type == "null", "type cannot be set to null, use nullable as an alternative");
    }
    schema.if_set("uniqueItems", |unique| {
        unique.forbidden("uniqueItems cannot be set to true: use x-kubernetes-list-type")
    });
    if let Some(additional) = schema.field_if_set("additionalProperties").filter(|additional| !additional.flag()) {
        additional.forbidden_if(schema.has("properties"), "additionalProperties and properties are mutual exclusive");
    }
    if section == Section::OwnMetadata {
        schema.field("default").forbid_if_set("must not be set in top-level apiVersion, kind or metadata");
    }
    if matches!(section, Section::OwnMetadata | Section::EmbeddedMetadata) {
        schema.field(EMBEDDED_RESOURCE).forbid_if_set("must not be used inside of resource meta");
    }
    if let Some(map_type) = schema.field_if_set(MAP_TYPE) {
        require_value(schema.field("type"), "object", MAP_TYPE);
        map_type.one_of(&["atomic", "granular"]);
    }
    if schema.has(LIST_MAP_KEYS) {
        require_value(schema.field(LIST_TYPE), "map", LIST_MAP_KEYS);
    }
    if let Some(list_type) = schema.field_if_set(LIST_TYPE) {
        require_value(schema.field("type"), "array", LIST_TYPE);
        list_type.one_of(&["atomic", "set", "map"]);
        let items = schema.field("items");
        match list_type.text() {
            "set" => validate_set_items(items),
            "map" => validate_map_list_items(items, schema.field(LIST_MAP_KEYS)),
            _ => return,
        }
        items.field("nullable").forbid_if_set("cannot be nullable when x-kubernetes-list-type is set or map");
    }
}

fn require_value(keyword: Cursor, wanted: &str, because: &str) {
    let problem = format!("must be {wanted} if {because} is specified");
    if keyword.is_set() { keyword.invalid_if(keyword.text() != wanted, &problem) } else { keyword.missing(&problem) }
}

fn validate_set_items(items: Cursor) {
    let problem = "must be atomic as item of a list with x-kubernetes-list-type=set";
    match items.value.text("type") {
        "array" => items.if_set(LIST_TYPE, |inner| inner.invalid_if(inner.text() != "atomic", problem)),
        "object" => items.field(MAP_TYPE).invalid_if(items.value.text(MAP_TYPE) != "atomic", problem),
        _ => {}
    }
}

fn validate_map_list_items<'a>(items: Cursor<'a>, keys: Cursor<'a>) {
    keys.missing_if(keys.is_empty(), "must not be empty if x-kubernetes-list-type is map");
    if !items.is_set() {
        return items.missing("must have a schema if x-kubernetes-list-type is map");
    } else if items.value.text("type") != "object" {
        return items.field("type").invalid("must be object if parent array's x-kubernetes-list-type is map");
    }
    let mut seen = HashSet::new();
    for name in keys.value.texts("") {
        let key = items.field("properties").key(name);
        keys.invalid_if(!key.is_set(), "entries must all be names of item properties");
        keys.invalid_if(!seen.insert(name), "must not contain duplicate entries");
        let scalar = !matches!(key.value.text("type"), "array" | "object");
        key.field("type").invalid_if(!scalar, "must be a scalar type if parent array's x-kubernetes-list-type is map");
        let always_there = key.has("default") || items.value.texts("required").any(|each| each == name);
        let problem =
            "this property is in x-kubernetes-list-map-keys, so it must have a default or be a required property";
        key.field("default").missing_if(key.is_set() && !always_there, problem);
        key.field("nullable").forbid_if_set("this property is in x-kubernetes-list-map-keys, so it cannot be nullable");
    }
}
