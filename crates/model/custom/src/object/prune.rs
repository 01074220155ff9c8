//! Prunes the fields that a schema does not declare, and fills in its defaults.

use coracle_json::Value;
use coracle_schema::{Path, TypeError, builtin};

use crate::structural::{Additional, RESOURCE_FIELDS, Structural};

#[derive(Default)]
pub(crate) struct Pruned {
    pub unknown: Vec<String>,
    /// The first `metadata`, `apiVersion` or `kind` that has the wrong type. Its value is left unchanged.
    pub malformed: Option<TypeError>,
}

pub(crate) fn prune(node: &Structural, value: &mut Value) -> Pruned {
    let mut pruned = Pruned::default();
    pruned.visit(Some(node), false, value, &Path::Root);
    pruned
}

/// Normalises only the metadata, for the result of an apply or of a webhook's patch. Kubernetes validates such an
/// object with its nulls and unknown fields, and prunes it only when it is stored.
pub fn normalise_unpruned(object: &mut Value) -> Result<(), TypeError> {
    let mut pruned = Pruned::default();
    if let Some(metadata) = object.get_mut("metadata") {
        pruned.coerce("metadata", metadata, &Path::Field(&Path::Root, "metadata"));
    }
    pruned.malformed.map_or(Ok(()), Err)
}

impl Pruned {
    /// Prunes one value. `preserving` is inherited by the items of a list and by the undeclared fields of an object.
    fn visit(&mut self, node: Option<&Structural>, preserving: bool, value: &mut Value, path: &Path) {
        let preserving = preserving || node.is_some_and(|node| node.preserves_unknown);
        match value {
            Value::Object(entries) => {
                entries.retain(|name, value| self.prune_field(node, preserving, name, value, &Path::Field(path, name)))
            }
            Value::Array(items) => {
                for (index, item) in items.iter_mut().enumerate() {
                    self.visit(
                        node.and_then(|node| node.items.as_deref()),
                        preserving,
                        item,
                        &Path::Index(path, index),
                    );
                }
            }
            _ => {}
        }
    }

    fn prune_field(
        &mut self,
        parent: Option<&Structural>,
        preserving: bool,
        name: &str,
        value: &mut Value,
        path: &Path,
    ) -> bool {
        if parent.is_some_and(|parent| parent.resource) && RESOURCE_FIELDS.contains(&name) {
            self.coerce(name, value, path);
            return true;
        }
        let member = parent.and_then(|parent| parent.member(name));
        let known =
            member.is_some() || parent.is_some_and(|parent| matches!(parent.additional, Additional::Allowed(_)));
        if !known && !preserving {
            self.unknown.push(path.to_string());
            return false;
        }
        self.visit(member, !known, value, path);
        !value.is_null() || member.is_none_or(|member| member.nullable || member.default.is_some())
    }

    fn coerce(&mut self, name: &str, value: &mut Value, path: &Path) {
        let problem = match name {
            "metadata" => match coracle_schema::normalise(builtin::object_meta(), value) {
                Ok(unknown) => return self.unknown.extend(unknown.iter().map(|field| format!("{path}.{field}"))),
                Err(error) => error.to_string(),
            },
            _ if value.is_string() => return,
            _ => "must be a string".to_owned(),
        };
        self.malformed.get_or_insert(TypeError { path: path.to_string(), problem });
    }
}

pub(crate) fn fill_defaults(node: &Structural, value: &mut Value) {
    if let Some(default) = node.default.as_ref().filter(|_| value.is_null() && !node.nullable) {
        *value = default.clone();
    }
    match (value, &node.items) {
        (Value::Object(entries), _) => {
            for (name, property) in &node.properties {
                if let Some(default) = property.default.as_ref().filter(|_| !entries.contains_key(name)) {
                    entries.insert(name.clone(), default.clone());
                }
            }
            for (name, value) in entries {
                node.member(name).into_iter().for_each(|member| fill_defaults(member, value));
            }
        }
        (Value::Array(items), Some(each)) => items.iter_mut().for_each(|item| fill_defaults(each, item)),
        _ => {}
    }
}
