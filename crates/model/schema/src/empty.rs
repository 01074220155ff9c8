//! Finds the lists and maps that a request sent as empty. Normalising removes them, but a few of Kubernetes' validation
//! rules treat an empty field differently from an absent one.

use coracle_json::Value;

use crate::{Path, Scalar, Schema};

/// Returns the paths of the lists that are `[]`, the maps that are `{}` and the byte fields that are `""`. Call it
/// before the object is normalised.
pub fn empty_fields(schema: &Schema, object: &Value) -> Vec<String> {
    let mut found = Vec::new();
    visit(schema, object, &Path::Root, &mut found);
    found
}

fn visit(schema: &Schema, value: &Value, path: &Path, found: &mut Vec<String>) {
    match (schema, value) {
        _ if value.is_as_stored() => {}
        (Schema::List(_), Value::Array(items)) if items.is_empty() => found.push(path.to_string()),
        (Schema::Map(_), Value::Object(entries)) if entries.is_empty() => found.push(path.to_string()),
        (Schema::Scalar(Scalar::Bytes), _) if *value == "" => found.push(path.to_string()),
        (Schema::List(list), Value::Array(items)) => {
            for (index, item) in items.iter().enumerate() {
                visit(&list.items, item, &Path::Index(path, index), found);
            }
        }
        (Schema::Struct(structure), _) => {
            for (name, child) in value.fields() {
                if (child.is_object() || child.is_array() || *child == "")
                    && let Some(field) = structure.field(name)
                {
                    visit(&field.schema, child, &Path::Field(path, name), found);
                }
            }
        }
        _ => {}
    }
}

#[cfg(test)]
mod tests {
    use coracle_json::json;

    use super::*;

    #[test]
    fn an_empty_struct_or_string_is_not_an_empty_field() {
        let container = json!({"name": "", "args": [], "resources": {"limits": {}}, "securityContext": {}});
        let spec = json!({"containers": [container], "volumes": null});
        let found = empty_fields(crate::builtin::find("api.core.v1.PodSpec").unwrap(), &spec);
        assert_eq!(found, ["containers[0].args", "containers[0].resources.limits"]);
    }
}
