//! Whether an object or an applied configuration fits its schema.

use std::collections::HashSet;

use coracle_json::Value;
use coracle_schema::{Identity, Path, Scalar, Schema};

use super::set::shown;
use super::shape::{Shape, item_step};

/// Whether two items of a list may have the same key.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Duplicates {
    Allowed,
    Refused,
}

/// Returns the first fault, with its path.
pub(super) fn check(shape: Shape, value: &Value, path: &Path, duplicates: Duplicates) -> Result<(), String> {
    let expected = match (shape.schema, value) {
        (Schema::Any(_), _) | (_, Value::Null) => return Ok(()),
        (Schema::Struct(_) | Schema::Map(_), Value::Object(entries)) => {
            // The server wrote or has read `managedFields`, which are often most of the object.
            let mut checked = entries.iter().filter(|(name, _)| !(shape.is_metadata && *name == "managedFields"));
            return checked.try_for_each(|(name, held)| match Path::Field(path, name) {
                path if shape.declares(name) => check(shape.field(name), held, &path, duplicates),
                path => Err(format!(".{path}: field not declared in schema")),
            });
        }
        (Schema::List(list), Value::Array(items)) => {
            let mut seen = HashSet::new();
            for (index, item) in items.iter().enumerate() {
                check(shape.inner(&list.items), item, &Path::Index(path, index), duplicates)?;
                if !matches!(list.identity, Identity::Atomic) {
                    let step = item_step(list, item).ok_or_else(|| format!(".{path}: element {index} has no key"))?;
                    if let Some(step) = seen.replace(step).filter(|_| duplicates == Duplicates::Refused) {
                        return Err(format!(".{path}: duplicate entries for key {}", shown(&step)));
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
