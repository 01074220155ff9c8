//! A default must be a value that its own schema would keep and accept.

use coracle_api::Cause;
use coracle_kinds::At;
use coracle_schema::Path;
use serde_json::Value;

use super::properties;
use crate::node::Node;
use crate::object::{extensions, keywords, prune, rules};

pub(super) fn validate(schema: At, node: &Node) {
    visit(schema, node, false);
}

fn visit(schema: At, node: &Node, in_metadata: bool) {
    if let Some(default) = schema.given("default") {
        let place = default.to_string();
        let faults = faults(node, default.value, in_metadata, &Path::Field(&Path::Root, &place));
        faults.into_iter().for_each(|cause| default.report(cause));
    }
    if let Some(items) = &node.items {
        visit(schema.field("items"), items, in_metadata);
    }
    for ((name, property), inner) in properties(schema).zip(node.properties.values()) {
        visit(property, inner, in_metadata || (node.resource && name == "metadata"));
    }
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
        found = keywords::check(node, default, None, path);
    }
    // A default must stand both when an object is created and when it is written again unchanged.
    for old in [None, Some(default)] {
        if found.is_empty() {
            found = rules::judge(node, default, old, path).causes;
        }
    }
    faults.extend(found);
    faults
}
