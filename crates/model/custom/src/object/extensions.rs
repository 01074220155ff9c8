//! Validates the Kubernetes extensions to OpenAPI: the uniqueness of list items, and embedded resources.

use std::collections::HashMap;

use coracle_api::names::{dns_1035_label, path_segment};
use coracle_api::{Cause, Time};
use coracle_json::{Value, json};
use coracle_kinds::{ValueExt, Write, WriteTarget, validate_metadata};
use coracle_schema::Path;

use crate::structural::{ListType, Structural};

/// Calls `visit` for every descendant of `value` that the schema declares.
fn descend(node: &Structural, value: &Value, path: &Path, visit: &mut dyn FnMut(&Structural, &Value, &Path)) {
    let mut enter = |node, value, path: Path| {
        visit(node, value, &path);
        descend(node, value, &path, visit);
    };
    for (name, value) in value.map("") {
        if let Some(member) = node.member(name) {
            enter(member, value, node.child_path(path, name));
        }
    }
    if let Some(each) = &node.items {
        value.list("").iter().enumerate().for_each(|(index, item)| enter(each, item, Path::Index(path, index)));
    }
}

pub(super) fn validate_list_uniqueness(root: &Structural, object: &Value) -> Vec<Cause> {
    let mut causes = Vec::new();
    descend(root, object, &Path::Root, &mut |node, value, path| {
        let items = value.list("").iter().enumerate();
        let mut non_objects = items.clone().filter(|(_, item)| !item.is_object() && !item.is_null());
        if let (ListType::Map(_), Some((index, item))) = (&node.list, non_objects.next()) {
            return causes.push(Cause::invalid(
                Path::Index(path, index),
                item,
                "must be an object for an array of list-type map",
            ));
        }
        let mut seen = HashMap::<String, usize>::new();
        for (index, identity) in items.map_while(|(index, item)| Some((index, node.identity(item)?))) {
            let count = seen.entry(identity.to_string()).or_default();
            *count += 1;
            causes.extend((*count == 2).then(|| Cause::duplicate(Path::Index(path, index), identity)));
        }
    });
    causes
}

pub(crate) fn validate_embedded_resources(root: &Structural, value: &Value, path: &Path) -> Vec<Cause> {
    let mut causes = Vec::new();
    descend(root, value, path, &mut |node, value, path| {
        if node.resource && value.is_object() {
            causes.extend(validate_resource(value, path));
        }
    });
    causes
}

pub(crate) fn validate_resource(object: &Value, path: &Path) -> Vec<Cause> {
    let mut causes = Vec::new();
    for name in ["apiVersion", "kind"] {
        let problem = match (name, object.text(name)) {
            _ if !object.has(name) => {
                causes.push(Cause::required(name, ""));
                continue;
            }
            (_, "") => "must not be empty".to_owned(),
            ("kind", kind) => dns_1035_label(&kind.to_lowercase()).join(", "),
            (_, version) if version.matches('/').count() > 1 => {
                "must be a version, or a group and a version".to_owned()
            }
            _ => continue,
        };
        causes.extend((!problem.is_empty()).then(|| Cause::invalid(name, object.at(name), &problem)));
    }
    let mut named = json!({"metadata": object.at("metadata")});
    named.set_default("metadata.name", "unnamed");
    let write = Write::new(None, WriteTarget::Main, Time::default());
    causes.extend(validate_metadata(&named, write, named.has("metadata.namespace"), path_segment));
    causes.into_iter().map(|cause| Cause { field: format!("{path}.{}", cause.field), ..cause }).collect()
}
