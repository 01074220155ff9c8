//! A default must be a value that its own schema would keep and accept.

use coracle_api::Cause;
use coracle_json::{Value, json};
use coracle_kinds::{At, ValueExt};
use coracle_schema::Path;

use super::properties;
use crate::node::{Node, RESOURCE_FIELDS};
use crate::object::{extensions, keywords, prune, rules};

pub(super) fn validate(schema: At, node: &Node) {
    visit(schema, node, None);
}

/// `in_resource` is the way here from a resource, if this is within its `apiVersion`, `kind` or `metadata`.
fn visit(schema: At, node: &Node, in_resource: Option<&str>) {
    if let Some(default) = schema.given("default") {
        let place = default.to_string();
        let mut found = in_resource.map(|way| resource_faults(way, default)).unwrap_or_default();
        if found.is_empty() {
            found = faults(node, default.value, in_resource.is_some(), &Path::Field(&Path::Root, &place));
        }
        found.into_iter().for_each(|cause| default.report(cause));
    }
    if let Some(items) = &node.items {
        visit(schema.field("items"), items, None);
    }
    for ((name, property), inner) in properties(schema).zip(node.properties.values()) {
        let begins = (node.resource && RESOURCE_FIELDS.contains(&name)).then(|| name.to_owned());
        visit(property, inner, in_resource.map(|way| format!("{way}.{name}")).or(begins).as_deref());
    }
}

fn resource_faults(way: &str, default: At) -> Vec<Cause> {
    let mut resource = json!({"apiVersion": "v1", "kind": "Any"});
    resource.put(way, default.value.clone());
    let first = extensions::resource(&resource, &Path::Root).into_iter().take(1);
    first
        .map(|fault| {
            Cause::invalid(default, default.value, &format!("must result in valid metadata: {}", fault.message))
        })
        .collect()
}

fn faults(node: &Node, default: &Value, in_metadata: bool, path: &Path) -> Vec<Cause> {
    let (pruned, mut faults) = (prune::prune(node, &mut default.clone()), Vec::new());
    if !in_metadata && pruned.unknown.iter().any(|field| !field.contains("metadata.")) {
        faults.push(Cause::invalid(path, default, "must not have unknown fields"));
    }
    let mut found: Vec<Cause> =
        pruned.malformed.iter().map(|error| Cause::invalid(path, default, &error.to_string())).collect();
    if found.is_empty() {
        found = if node.resource { extensions::resource(default, path) } else { Vec::new() };
        found.extend(extensions::embedded(node, default, path));
    }
    if found.is_empty() {
        found = keywords::check_default(node, default, path);
    }
    // A default must stand both when an object is created and when it is written again unchanged.
    for old in [Some(default), None] {
        if found.is_empty() {
            found = rules::judge(node, default, old, false, path).causes;
        }
    }
    faults.extend(found);
    faults
}
