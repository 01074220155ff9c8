//! Gives the objects of a kind the CEL type that Kubernetes derives from their OpenAPI schema.

use std::sync::Arc;

use coracle_api::{ObjectKey, Profile, Result};
use coracle_cel::Shape;
use coracle_client::Client;
use coracle_json::{Value, json};
use coracle_schema::{Scalar, Schema, builtin};

use crate::discovery::{DEFINITIONS, ServedKind};

/// The type of CustomResourceDefinition, which is not among the kinds of `coracle_kinds`.
const DEFINITION_TYPE: &str = "apiextensions-apiserver.pkg.apis.apiextensions.v1.CustomResourceDefinition";

/// Returns the type of a built-in or custom kind, or `None` for a kind whose schema is not known.
pub(super) async fn shape_of(client: &Client, profile: Profile, kind: &ServedKind) -> Result<Option<Arc<Shape>>> {
    let shape_of_built_in = |schema: &Schema| Shape::of(&openapi(schema, &mut Vec::new()), true);
    if kind.resource == DEFINITIONS {
        return Ok(builtin::find_in(profile.version(), DEFINITION_TYPE).and_then(shape_of_built_in));
    }
    if let Some(kind) = coracle_kinds::builtin(profile).iter().find(|each| each.resource == kind.resource) {
        return Ok(shape_of_built_in(&kind.schema));
    }
    let definition = match client.get(&DEFINITIONS, &ObjectKey::cluster(kind.resource.to_string())).await {
        Err(error) if error.is_not_found() => return Ok(None),
        found => Value::from(found?.value()?),
    };
    let mut versions = definition["spec"]["versions"].items().iter();
    let Some(version) = versions.find(|each| each["name"].as_str() == Some(&kind.resource.version)) else {
        return Ok(None);
    };
    let mut schema = version["schema"]["openAPIV3Schema"].clone();
    schema["x-kubernetes-embedded-resource"] = true.into();
    declare_metadata(&mut schema, &openapi(builtin::object_meta(), &mut Vec::new()));
    Ok(Shape::of(&schema, true))
}

/// Adds `apiVersion`, `kind` and `metadata` to each resource in a custom schema, as the published one has them.
fn declare_metadata(schema: &mut Value, metadata: &Value) {
    for (keyword, inner) in schema.fields_mut() {
        match &**keyword {
            "properties" => inner.fields_mut().for_each(|(_, property)| declare_metadata(property, metadata)),
            "items" | "additionalProperties" => declare_metadata(inner, metadata),
            _ => {}
        }
    }
    if schema["x-kubernetes-embedded-resource"] == true {
        schema["properties"]["apiVersion"] = json!({"type": "string"});
        schema["properties"]["kind"] = json!({"type": "string"});
        schema["properties"]["metadata"] = metadata.clone();
    }
}

/// Writes a built-in type as an OpenAPI schema without references. `outer` has the types that contain this one.
fn openapi(schema: &Schema, outer: &mut Vec<Option<&'static str>>) -> Value {
    let of_type = |name: &str| json!({"type": name});
    let formatted = |format: &str| json!({"type": "string", "format": format});
    match schema {
        Schema::Any(Some(name)) if !name.contains(".JSON") => of_type("object"),
        // These have no single type in OpenAPI. So Kubernetes warns of a field such as `resources.limits` as undefined.
        Schema::Any(_) | Schema::Scalar(Scalar::Quantity) => Value::Null,
        Schema::Scalar(Scalar::Bool) => of_type("boolean"),
        Schema::Scalar(Scalar::Int32 | Scalar::Int64) => of_type("integer"),
        Schema::Scalar(Scalar::Double) => of_type("number"),
        Schema::Scalar(Scalar::String) => of_type("string"),
        Schema::Scalar(Scalar::Bytes) => formatted("byte"),
        Schema::Scalar(Scalar::Time | Scalar::MicroTime) => formatted("date-time"),
        Schema::Scalar(Scalar::IntOrString) => json!({"x-kubernetes-int-or-string": true}),
        Schema::List(list) => json!({"type": "array", "items": openapi(&list.items, outer)}),
        Schema::Map(map) => match openapi(&map.values, outer) {
            Value::Null => Value::Null,
            values => json!({"type": "object", "additionalProperties": values}),
        },
        Schema::Struct(structure) => {
            let mut written = of_type("object");
            if !outer.contains(&structure.name) {
                outer.push(structure.name);
                for field in structure.fields.iter() {
                    written["properties"][&*field.name] = openapi(&field.schema, outer);
                }
                outer.pop();
            }
            written
        }
    }
}
