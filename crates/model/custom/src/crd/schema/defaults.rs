//! Validates the defaults in a schema. A default must survive pruning and pass validation against its own schema.

use coracle_api::{Cause, Profile};
use coracle_json::{Value, json};
use coracle_kinds::{Cursor, ValueExt};
use coracle_schema::Path;

use super::properties;
use crate::object::{extensions, keywords, prune, rules};
use crate::structural::{RESOURCE_FIELDS, Structural};

pub(super) fn validate(schema: Cursor, node: &Structural) {
    visit(schema, node, None);
}

/// Validates the defaults at and below `schema`. Inside the `apiVersion`, `kind` or `metadata` of a resource,
/// `in_resource` is the dotted path from that resource.
fn visit(schema: Cursor, node: &Structural, in_resource: Option<&str>) {
    if let Some(default) = schema.field_if_set("default") {
        let place = default.to_string();
        let mut found =
            in_resource.map(|field_path| validate_as_resource_field(field_path, default)).unwrap_or_default();
        if found.is_empty() {
            found =
                errors(node, default.value, in_resource.is_some(), &Path::Field(&Path::Root, &place), schema.profile());
        }
        found.into_iter().for_each(|cause| default.report(cause));
    }
    if let Some(items) = &node.items {
        visit(schema.field("items"), items, None);
    }
    for ((name, property), inner) in properties(schema).zip(node.properties.values()) {
        let begins = (node.resource && RESOURCE_FIELDS.contains(&name)).then(|| name.to_owned());
        visit(property, inner, in_resource.map(|field_path| format!("{field_path}.{name}")).or(begins).as_deref());
    }
}

fn validate_as_resource_field(field_path: &str, default: Cursor) -> Vec<Cause> {
    let mut resource = json!({"apiVersion": "v1", "kind": "Any"});
    resource.put(field_path, default.value.clone());
    let first = extensions::validate_resource(&resource, &Path::Root).into_iter().take(1);
    first
        .map(|error| {
            Cause::invalid(default, default.value, &format!("must result in valid metadata: {}", error.message))
        })
        .collect()
}

fn errors(node: &Structural, default: &Value, in_metadata: bool, path: &Path, profile: Profile) -> Vec<Cause> {
    let pruned = prune::prune(node, &mut default.clone());
    let mut errors = Vec::new();
    if !in_metadata && pruned.unknown.iter().any(|field| !field.contains("metadata.")) {
        errors.push(Cause::invalid(path, default, "must not have unknown fields"));
    }
    let mut found: Vec<Cause> =
        pruned.malformed.iter().map(|error| Cause::invalid(path, default, &error.to_string())).collect();
    if found.is_empty() {
        found = if node.resource { extensions::validate_resource(default, path) } else { Vec::new() };
        found.extend(extensions::validate_embedded_resources(node, default, path));
    }
    if found.is_empty() {
        found = keywords::check_default(node, default, path, profile);
    }
    // A default must pass the CEL rules both on a create and on an update that leaves it unchanged.
    for old in [Some(default), None] {
        if found.is_empty() {
            found = rules::evaluate_rules(node, default, old, false, path, profile).causes;
        }
    }
    errors.extend(found);
    errors
}
