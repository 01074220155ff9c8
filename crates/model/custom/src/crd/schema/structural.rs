//! Validates that a schema is structural, which means that it gives every value one type outside of the logical
//! junctors.

use coracle_json::{Value, json};
use coracle_kinds::{Cursor, ValueExt};

use super::{child_schemas, junctors, properties};
use crate::structural::{
    EMBEDDED_RESOURCE, INT_OR_STRING, LIST_MAP_KEYS, LIST_TYPE, MAP_TYPE, PRESERVE_UNKNOWN_FIELDS, VALIDATIONS,
};

const FORBIDDEN_IN_JUNCTORS: [&str; 13] = [
    "type",
    "additionalProperties",
    "default",
    "title",
    "description",
    "nullable",
    PRESERVE_UNKNOWN_FIELDS,
    EMBEDDED_RESOURCE,
    INT_OR_STRING,
    LIST_MAP_KEYS,
    LIST_TYPE,
    MAP_TYPE,
    VALIDATIONS,
];

pub(super) fn validate(root: Cursor) {
    visit(root);
    root.field("additionalProperties").forbid_if_set("must not be used at the root");
    let r#type = root.field("type");
    r#type.invalid_if(!matches!(r#type.text(), "" | "object"), "must be object at the root");
    if !root.has(EMBEDDED_RESOURCE) {
        validate_resource_fields(root);
    }
    let metadata = root.field("properties").key("metadata");
    let is_name = |(name, _): (&str, _)| matches!(name, "name" | "generateName");
    let has_other_keywords =
        metadata.value.map("").any(|(keyword, _)| !matches!(keyword, "type" | "default" | "properties"));
    let problem = "must not specify anything other than name and generateName, but metadata is implicitly specified";
    metadata.forbidden_if(has_other_keywords || !metadata.value.map("properties").all(is_name), problem);
    junctors(root).for_each(|junctor| validate_completeness(root, junctor));
}

fn visit(schema: Cursor) {
    let r#type = schema.field("type");
    if r#type.text() == "array" && !schema.has("items") {
        schema.field("items").missing("must be specified");
    }
    child_schemas(schema).for_each(visit);
    if schema.has(INT_OR_STRING) {
        for other in
            [PRESERVE_UNKNOWN_FIELDS, EMBEDDED_RESOURCE].into_iter().filter_map(|keyword| schema.field_if_set(keyword))
        {
            other.invalid("must be false if x-kubernetes-int-or-string is true");
        }
    }
    validate_value_constraints(schema, true);
    if schema.has(EMBEDDED_RESOURCE) {
        let problem = "must be object if x-kubernetes-embedded-resource is true";
        if r#type.is_empty() {
            r#type.missing(problem)
        } else {
            r#type.invalid_if(r#type.text() != "object", problem)
        }
        schema.field("additionalProperties").forbid_if_set("must not be used if x-kubernetes-embedded-resource is set");
        validate_resource_fields(schema);
        let problem =
            "must not be empty if x-kubernetes-embedded-resource is true without x-kubernetes-preserve-unknown-fields";
        schema
            .field("properties")
            .missing_if(!schema.has("properties") && !schema.has(PRESERVE_UNKNOWN_FIELDS), problem);
    } else if r#type.is_empty() && !schema.has(INT_OR_STRING) && !schema.has(PRESERVE_UNKNOWN_FIELDS) {
        r#type.missing("must not be empty for specified object fields");
    }
}

fn validate_resource_fields(schema: Cursor) {
    for (name, wanted) in [("apiVersion", "string"), ("kind", "string"), ("metadata", "object")] {
        let declared = schema.field("properties").key(name);
        declared
            .field("type")
            .invalid_if(declared.is_set() && declared.value.text("type") != wanted, &format!("must be {wanted}"));
    }
}

/// Validates the pattern and the junctors of a schema. A junctor may have a `type` only to spell out int-or-string, in
/// `anyOf` or in the first entry of `allOf`.
fn validate_value_constraints(schema: Cursor, outermost: bool) {
    if let Some(pattern) = schema.field_if_set("pattern")
        && let Err(problem) = coracle_cel::Pattern::new(pattern.text())
    {
        pattern.invalid(&format!("must be a valid regular expression, but isn't: {problem}"));
    }
    let spells_out = |schema: &Value| {
        outermost && schema.has("anyOf") && schema["anyOf"] == json!([{"type": "integer"}, {"type": "string"}])
    };
    for junctor in junctors(schema) {
        let is_within = |keyword| schema.value.list(keyword).iter().position(|each| std::ptr::eq(each, junctor.value));
        if is_within("allOf") == Some(0) && spells_out(junctor.value) {
            forbid_structure(junctor);
        } else if is_within("anyOf").is_none() || !spells_out(schema.value) {
            validate_nested(junctor);
        }
    }
}

fn validate_nested(schema: Cursor) {
    forbid_structure(schema);
    validate_value_constraints(schema, false);
}

fn forbid_structure(schema: Cursor) {
    for keyword in FORBIDDEN_IN_JUNCTORS.into_iter().filter_map(|keyword| schema.field_if_set(keyword)) {
        keyword.forbidden_if(*keyword.value != false, "must be empty to be structural");
    }
    schema.field("properties").key("metadata").forbid_if_set("must not be specified in a nested context");
    properties(schema).map(|(_, each)| each).chain(schema.field_if_set("items")).for_each(validate_nested);
}

/// Validates that every property and item that a junctor mentions is also declared outside of it.
fn validate_completeness<'a>(declared: Cursor<'a>, junctor: Cursor<'a>) {
    if !declared.is_set() {
        return declared.missing(&format!("because it is defined in {junctor}"));
    }
    junctors(junctor).for_each(|inner| validate_completeness(declared, inner));
    junctor.if_set("items", |items| validate_completeness(declared.field("items"), items));
    properties(junctor).for_each(|(name, each)| validate_completeness(declared.field("properties").key(name), each));
}
