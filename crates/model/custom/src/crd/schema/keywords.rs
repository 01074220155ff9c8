//! Which keywords a schema may use, and which go together.

use std::collections::HashSet;

use coracle_kinds::{At, ValueExt};

use super::rules::{self, Costs, Place};
use super::{alternatives, parts, properties};
use crate::node::{EMBEDDED, LIST_KEYS, LIST_TYPE, MAP_TYPE, Node, PRESERVE, RESOURCE_FIELDS, RULES};

const TYPES: [&str; 6] = ["array", "boolean", "integer", "number", "object", "string"];

/// Reports what keeps a schema from being read at all.
pub(super) fn unsupported(schema: At) {
    for (keyword, value) in schema.value.map("") {
        match keyword {
            "id" | "$schema" | "$ref" | "additionalItems" | "patternProperties" | "definitions" | "dependencies" => {
                schema.field(keyword).forbidden(&format!("{keyword} is not supported"));
            }
            "items" if value.is_array() => {
                schema.field(keyword).forbidden("items must be a schema object and not an array")
            }
            PRESERVE if *value == false => schema.field(keyword).invalid("must be true or undefined"),
            _ => {}
        }
    }
    parts(schema).chain(alternatives(schema)).for_each(unsupported);
}

/// Rules are compiled only if there is a `node`, which takes a sound schema.
pub(super) fn validate(root: At, node: Option<&Node>, costs: &mut Costs) {
    visit(root, node, Within::Root, Place::ROOT, costs);
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Within {
    Root,
    Content,
    /// The `apiVersion`, `kind` or `metadata` of the object itself.
    OwnMetadata,
    EmbeddedMetadata,
}

/// Says whether the schema is sound. A rule that does not compile leaves it so, and the rules above it are compiled too.
fn visit(schema: At, node: Option<&Node>, within: Within, place: Place, costs: &mut Costs) -> bool {
    let mut sound = schema.passes(|schema| own_keywords(schema, within));
    let below = if within == Within::Root { Within::Content } else { within };
    for (name, property) in properties(schema) {
        let within = match within {
            Within::Root if RESOURCE_FIELDS.contains(&name) => Within::OwnMetadata,
            Within::Content if name == "metadata" && schema.has(EMBEDDED) => Within::EmbeddedMetadata,
            _ => below,
        };
        sound &= visit(property, node.and_then(|node| node.properties.get(name)), within, place, costs);
    }
    if let Some(items) = schema.given("items").filter(|items| items.value.is_object()) {
        let place = place.repeated(schema.value.at("maxItems"), schema.value.text(LIST_TYPE) == "map");
        sound &= visit(items, node.and_then(|node| node.items.as_deref()), below, place, costs);
    }
    if let Some(values) = schema.given("additionalProperties").filter(|values| values.value.is_object()) {
        if within == Within::EmbeddedMetadata {
            let problem = "must not be set inside additionalProperties applying to object metadata";
            sound &= values.passes(|values| values.field("default").absent(problem));
        }
        let place = place.repeated(schema.value.at("maxProperties"), true);
        sound &= visit(values, node.and_then(Node::values), below, place, costs);
    }
    for alternative in alternatives(schema) {
        sound &= visit(alternative, None, below, place, costs);
    }
    sound &= schema
        .passes(|schema| schema.when(RULES, |written| written.items().for_each(|rule| rules::wording(rule, node))));
    if let Some(node) = node.filter(|_| sound) {
        schema.when(RULES, |written| costs.compile(written, node, place));
    }
    sound
}

fn own_keywords(schema: At, within: Within) {
    let r#type = schema.value.text("type");
    if !r#type.is_empty() && !TYPES.contains(&r#type) {
        schema.field("type").unsupported(&TYPES);
        schema
            .field("type")
            .forbidden_if(r#type == "null", "type cannot be set to null, use nullable as an alternative");
    }
    schema.when("uniqueItems", |unique| {
        unique.forbidden("uniqueItems cannot be set to true: use x-kubernetes-list-type")
    });
    if let Some(additional) = schema.given("additionalProperties").filter(|additional| !additional.flag()) {
        additional.forbidden_if(schema.has("properties"), "additionalProperties and properties are mutual exclusive");
    }
    if within == Within::OwnMetadata {
        schema.field("default").absent("must not be set in top-level apiVersion, kind or metadata");
    }
    if matches!(within, Within::OwnMetadata | Within::EmbeddedMetadata) {
        schema.field(EMBEDDED).absent("must not be used inside of resource meta");
    }
    if let Some(map_type) = schema.given(MAP_TYPE) {
        must_be(schema.field("type"), "object", MAP_TYPE);
        map_type.one_of(&["atomic", "granular"]);
    }
    if schema.has(LIST_KEYS) {
        must_be(schema.field(LIST_TYPE), "map", LIST_KEYS);
    }
    if let Some(list_type) = schema.given(LIST_TYPE) {
        must_be(schema.field("type"), "array", LIST_TYPE);
        list_type.one_of(&["atomic", "set", "map"]);
        let items = schema.field("items");
        match list_type.text() {
            "set" => set_items(items),
            "map" => map_items(items, schema.field(LIST_KEYS)),
            _ => return,
        }
        items.field("nullable").absent("cannot be nullable when x-kubernetes-list-type is set or map");
    }
}

fn must_be(keyword: At, wanted: &str, because: &str) {
    let problem = format!("must be {wanted} if {because} is specified");
    if keyword.is_set() { keyword.invalid_if(keyword.text() != wanted, &problem) } else { keyword.missing(&problem) }
}

fn set_items(items: At) {
    let problem = "must be atomic as item of a list with x-kubernetes-list-type=set";
    match items.value.text("type") {
        "array" => items.when(LIST_TYPE, |inner| inner.invalid_if(inner.text() != "atomic", problem)),
        "object" => items.field(MAP_TYPE).invalid_if(items.value.text(MAP_TYPE) != "atomic", problem),
        _ => {}
    }
}

fn map_items<'a>(items: At<'a>, keys: At<'a>) {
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
        key.field("nullable").absent("this property is in x-kubernetes-list-map-keys, so it cannot be nullable");
    }
}
