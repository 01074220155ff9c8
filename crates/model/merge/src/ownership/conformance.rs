//! Checks that an object or an applied configuration conforms to its schema.

use std::collections::HashSet;

use coracle_json::Value;
use coracle_schema::{Identity, Path, Scalar, Schema};

use super::field_set::display_element;
use super::type_ref::{TypeRef, item_element};

/// Whether two items of a list may have the same key.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Duplicates {
    Allowed,
    Rejected,
}

/// Returns the first error, with its path.
pub(super) fn check(type_ref: TypeRef, value: &Value, path: &Path, duplicates: Duplicates) -> Result<(), String> {
    let expected = match (type_ref.schema, value) {
        (Schema::Any(_), _) | (_, Value::Null) => return Ok(()),
        (Schema::Struct(_) | Schema::Map(_), Value::Object(entries)) => {
            // Skip `managedFields`: the server has already written or decoded them, and they are often most of the
            // object.
            let mut checked = entries.iter().filter(|(name, _)| !(type_ref.is_metadata && *name == "managedFields"));
            return checked.try_for_each(|(name, current)| match Path::Field(path, name) {
                path if type_ref.declares(name) => check(type_ref.field(name), current, &path, duplicates),
                path => Err(format!(".{path}: field not declared in schema")),
            });
        }
        (Schema::List(list), Value::Array(items)) => {
            let mut seen = HashSet::new();
            for (index, item) in items.iter().enumerate() {
                check(type_ref.inner(&list.items), item, &Path::Index(path, index), duplicates)?;
                if !matches!(list.identity, Identity::Atomic) {
                    let element =
                        item_element(list, item).ok_or_else(|| format!(".{path}: element {index} has no key"))?;
                    if let Some(element) = seen.replace(element).filter(|_| duplicates == Duplicates::Rejected) {
                        return Err(format!(".{path}: duplicate entries for key {}", display_element(&element)));
                    }
                }
            }
            return Ok(());
        }
        (Schema::Struct(_) | Schema::Map(_), _) => "map",
        (Schema::List(_), _) => "list",
        (Schema::Scalar(scalar), _) => match scalar {
            Scalar::Bool if !value.is_boolean() => "boolean",
            Scalar::Int32 | Scalar::Int64 | Scalar::Double if !value.is_number() => "numeric (int or float)",
            Scalar::String | Scalar::Bytes if !value.is_string() => "string",
            _ if value.is_array() || value.is_object() => "a scalar",
            _ => return Ok(()),
        },
    };
    Err(format!(".{path}: expected {expected}, got {value}"))
}
