//! A structural schema gives every value one type, outside `allOf`, `anyOf`, `oneOf` and `not`.

use coracle_json::{Value, json};
use coracle_kinds::{At, ValueExt};

use super::{alternatives, parts, properties};
use crate::node::{EMBEDDED, INT_OR_STRING, LIST_KEYS, LIST_TYPE, MAP_TYPE, PRESERVE, RULES};

const ONLY_OUTSIDE_ALTERNATIVES: [&str; 13] = [
    "type",
    "additionalProperties",
    "default",
    "title",
    "description",
    "nullable",
    PRESERVE,
    EMBEDDED,
    INT_OR_STRING,
    LIST_KEYS,
    LIST_TYPE,
    MAP_TYPE,
    RULES,
];

pub(super) fn validate(root: At) {
    visit(root);
    root.field("additionalProperties").absent("must not be used at the root");
    let r#type = root.field("type");
    r#type.invalid_if(!matches!(r#type.text(), "" | "object"), "must be object at the root");
    if !root.has(EMBEDDED) {
        resource_fields(root);
    }
    let metadata = root.field("properties").key("metadata");
    let is_name = |(name, _): (&str, _)| matches!(name, "name" | "generateName");
    let says_more = metadata.value.map("").any(|(keyword, _)| !matches!(keyword, "type" | "default" | "properties"));
    let problem = "must not specify anything other than name and generateName, but metadata is implicitly specified";
    metadata.forbidden_if(says_more || !metadata.value.map("properties").all(is_name), problem);
    alternatives(root).for_each(|alternative| complete(root, alternative));
}

fn visit(schema: At) {
    let r#type = schema.field("type");
    if r#type.text() == "array" && !schema.has("items") {
        schema.field("items").missing("must be specified");
    }
    parts(schema).for_each(visit);
    if schema.has(INT_OR_STRING) {
        for other in [PRESERVE, EMBEDDED].into_iter().filter_map(|keyword| schema.given(keyword)) {
            other.invalid("must be false if x-kubernetes-int-or-string is true");
        }
    }
    constraints(schema, true);
    if schema.has(EMBEDDED) {
        let problem = "must be object if x-kubernetes-embedded-resource is true";
        if r#type.is_empty() {
            r#type.missing(problem)
        } else {
            r#type.invalid_if(r#type.text() != "object", problem)
        }
        schema.field("additionalProperties").absent("must not be used if x-kubernetes-embedded-resource is set");
        resource_fields(schema);
        let problem =
            "must not be empty if x-kubernetes-embedded-resource is true without x-kubernetes-preserve-unknown-fields";
        schema.field("properties").missing_if(!schema.has("properties") && !schema.has(PRESERVE), problem);
    } else if r#type.is_empty() && !schema.has(INT_OR_STRING) && !schema.has(PRESERVE) {
        r#type.missing("must not be empty for specified object fields");
    }
}

fn resource_fields(schema: At) {
    for (name, wanted) in [("apiVersion", "string"), ("kind", "string"), ("metadata", "object")] {
        let declared = schema.field("properties").key(name);
        declared
            .field("type")
            .invalid_if(declared.is_set() && declared.value.text("type") != wanted, &format!("must be {wanted}"));
    }
}

/// The one place for a type in an alternative is to spell out int-or-string, in `anyOf` or in the first of `allOf`.
fn constraints(schema: At, outermost: bool) {
    if let Some(pattern) = schema.given("pattern")
        && let Err(problem) = coracle_cel::Pattern::new(pattern.text())
    {
        pattern.invalid(&format!("must be a valid regular expression, but isn't: {problem}"));
    }
    let spells_out = |schema: &Value| {
        outermost && schema.has("anyOf") && schema["anyOf"] == json!([{"type": "integer"}, {"type": "string"}])
    };
    for alternative in alternatives(schema) {
        let is_within =
            |keyword| schema.value.list(keyword).iter().position(|each| std::ptr::eq(each, alternative.value));
        if is_within("allOf") == Some(0) && spells_out(alternative.value) {
            only_constrains(alternative);
        } else if is_within("anyOf").is_none() || !spells_out(schema.value) {
            nested(alternative);
        }
    }
}

fn nested(schema: At) {
    only_constrains(schema);
    constraints(schema, false);
}

fn only_constrains(schema: At) {
    for keyword in ONLY_OUTSIDE_ALTERNATIVES.into_iter().filter_map(|keyword| schema.given(keyword)) {
        keyword.forbidden_if(*keyword.value != false, "must be empty to be structural");
    }
    schema.field("properties").key("metadata").absent("must not be specified in a nested context");
    properties(schema).map(|(_, each)| each).chain(schema.given("items")).for_each(nested);
}

/// What an alternative speaks of must be declared outside it too.
fn complete<'a>(declared: At<'a>, alternative: At<'a>) {
    if !declared.is_set() {
        return declared.missing(&format!("because it is defined in {alternative}"));
    }
    alternatives(alternative).for_each(|inner| complete(declared, inner));
    alternative.when("items", |items| complete(declared.field("items"), items));
    properties(alternative).for_each(|(name, each)| complete(declared.field("properties").key(name), each));
}
