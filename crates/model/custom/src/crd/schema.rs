//! Validates the OpenAPI schema of a CRD version.

mod defaults;
mod keywords;
mod rules;
mod structural;

use std::collections::BTreeSet;

use coracle_api::{Cause, Profile, Version};
use coracle_json::Value;
use coracle_kinds::{Cursor, ValueExt};

use crate::structural::{PRESERVE_UNKNOWN_FIELDS, Structural, VALIDATIONS};

/// The keywords that the root may have if the status subresource is enabled. Others would prevent validating `status`
/// on its own.
const ALLOWED_AT_ROOT_WITH_STATUS: [&str; 22] = [
    "description",
    "type",
    "format",
    "title",
    "maximum",
    "exclusiveMaximum",
    "minimum",
    "exclusiveMinimum",
    "maxLength",
    "minLength",
    "pattern",
    "maxItems",
    "minItems",
    "uniqueItems",
    "multipleOf",
    "required",
    "items",
    "properties",
    "externalDocs",
    "example",
    PRESERVE_UNKNOWN_FIELDS,
    VALIDATIONS,
];

pub(super) fn validate(root: Cursor, has_status: bool) {
    if has_status {
        if let Some(other) = root.field_if_set("type").filter(|given| given.text() != "object") {
            other.invalid(
                "only \"object\" is allowed as the type at the root of the schema if the status subresource is enabled",
            );
        } else if let Some((keyword, _)) =
            root.value.map("").find(|(keyword, _)| !ALLOWED_AT_ROOT_WITH_STATUS.contains(keyword))
        {
            root.report(Cause::invalid(
                root,
                keyword,
                "is not allowed at the root of the schema if the status subresource is enabled",
            ));
        }
    }
    root.field("nullable").forbid_if_set("nullable cannot be true at the root");
    let node = Structural::root(root.value);
    let supported = root.passes(keywords::reject_unsupported);
    let is_valid =
        supported && root.passes(structural::validate) && root.passes(|root| defaults::validate(root, &node));
    let mut costs = rules::Costs::default();
    keywords::validate(root, is_valid.then_some(&node), &mut costs);
    costs.check_total(root);
}

/// Iterates over the schemas of a value's children: its properties, items and map values.
fn child_schemas(schema: Cursor<'_>) -> impl Iterator<Item = Cursor<'_>> {
    let single = ["items", "additionalProperties"].into_iter().filter(move |keyword| schema.value[keyword].is_object());
    properties(schema).map(|(_, each)| each).chain(single.map(move |keyword| schema.field(keyword)))
}

fn properties(schema: Cursor<'_>) -> impl Iterator<Item = (&str, Cursor<'_>)> {
    schema.field_if_set("properties").into_iter().flat_map(Cursor::entries)
}

/// Iterates over the schemas under the logical junctors `allOf`, `anyOf`, `oneOf` and `not`.
fn junctors(schema: Cursor<'_>) -> impl Iterator<Item = Cursor<'_>> {
    ["allOf", "anyOf", "oneOf"]
        .into_iter()
        .filter_map(move |keyword| schema.field_if_set(keyword))
        .flat_map(Cursor::items)
        .chain(schema.field_if_set("not"))
}

pub(super) fn unrecognized_formats(crd: &Value, profile: Profile) -> BTreeSet<&str> {
    let mut pending: Vec<&Value> =
        crd.list("spec.versions").iter().map(|version| version.at("schema.openAPIV3Schema")).collect();
    let mut formats = BTreeSet::new();
    while let Some(schema) = pending.pop() {
        formats.extend(schema["format"].as_str().filter(|format| is_unrecognized(schema, format, profile)));
        let single = ["items", "additionalProperties"].into_iter().filter_map(|keyword| schema.get(keyword));
        pending.extend(schema.map("properties").map(|(_, each)| each).chain(single));
    }
    formats
}

/// Kubernetes warns only about the formats of strings until 1.36, and knows its own two name formats from 1.35 on.
fn is_unrecognized(schema: &Value, format: &str, profile: Profile) -> bool {
    let type_name = schema["type"].as_str().unwrap_or_default();
    match type_name {
        "string" if !profile.is_at_least(Version::V1_35) => coracle_cel::formats::check(format).is_none(),
        _ if type_name != "string" && !profile.is_at_least(Version::V1_36) => false,
        "string" | "" => coracle_cel::formats::check_for_defaults(format).is_none(),
        _ => crate::structural::numeric_format(type_name, format).is_none(),
    }
}
