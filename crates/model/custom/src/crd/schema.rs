//! The rules for a version's OpenAPI schema.

mod defaults;
mod keywords;
mod rules;
mod structural;

use std::collections::BTreeSet;

use coracle_api::Cause;
use coracle_json::Value;
use coracle_kinds::{At, ValueExt};

use crate::node::{Node, PRESERVE, RULES};

/// With these alone at the root, the schema of `status` can be checked apart from the rest.
const BESIDE_STATUS: [&str; 22] = [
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
    PRESERVE,
    RULES,
];

pub(super) fn validate(root: At, has_status: bool) {
    if has_status {
        if let Some(other) = root.given("type").filter(|given| given.text() != "object") {
            other.invalid(
                "only \"object\" is allowed as the type at the root of the schema if the status subresource is enabled",
            );
        } else if let Some((keyword, _)) = root.value.map("").find(|(keyword, _)| !BESIDE_STATUS.contains(keyword)) {
            root.report(Cause::invalid(
                root,
                keyword,
                "is not allowed at the root of the schema if the status subresource is enabled",
            ));
        }
    }
    root.field("nullable").absent("nullable cannot be true at the root");
    let node = Node::root(root.value);
    let supported = root.passes(keywords::unsupported);
    let sound = supported && root.passes(structural::validate) && root.passes(|root| defaults::validate(root, &node));
    let mut costs = rules::Costs::default();
    keywords::validate(root, sound.then_some(&node), &mut costs);
    costs.check_total(root);
}

/// The fields, items and map values that a schema describes.
fn parts(schema: At<'_>) -> impl Iterator<Item = At<'_>> {
    let single = ["items", "additionalProperties"].into_iter().filter(move |keyword| schema.value[keyword].is_object());
    properties(schema).map(|(_, each)| each).chain(single.map(move |keyword| schema.field(keyword)))
}

fn properties(schema: At<'_>) -> impl Iterator<Item = (&str, At<'_>)> {
    schema.given("properties").into_iter().flat_map(At::entries)
}

/// The schemas that say more about the same value.
fn alternatives(schema: At<'_>) -> impl Iterator<Item = At<'_>> {
    ["allOf", "anyOf", "oneOf"]
        .into_iter()
        .filter_map(move |keyword| schema.given(keyword))
        .flat_map(At::items)
        .chain(schema.given("not"))
}

pub(super) fn unrecognized_formats(crd: &Value) -> BTreeSet<&str> {
    let mut pending: Vec<&Value> =
        crd.list("spec.versions").iter().map(|version| version.at("schema.openAPIV3Schema")).collect();
    let mut formats = BTreeSet::new();
    while let Some(schema) = pending.pop() {
        let format = schema["format"].as_str().filter(|_| schema["type"] == "string");
        formats.extend(format.filter(|format| coracle_cel::formats::check(format).is_none()));
        let single = ["items", "additionalProperties"].into_iter().filter_map(|keyword| schema.get(keyword));
        pending.extend(schema.map("properties").map(|(_, each)| each).chain(single));
    }
    formats
}
