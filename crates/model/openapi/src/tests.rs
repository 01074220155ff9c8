//! Tests of whole OpenAPI documents, for one built-in kind and one custom kind.

use coracle_api::ResourceId;
use coracle_kinds::{Column, Strategy, Subresource, Write};
use coracle_schema::{StaticOrArc, builtin};

use super::*;

struct NoopStrategy;

impl Strategy for NoopStrategy {
    fn prepare(&self, _: &mut Value, _: Write) {}

    fn validate(&self, _: &Value, _: Write) -> Vec<coracle_api::Cause> {
        Vec::new()
    }

    fn columns(&self) -> Vec<Column> {
        Vec::new()
    }

    fn cells(&self, _: &Value, _: coracle_api::Time) -> Vec<Value> {
        Vec::new()
    }
}

fn kind(group: &'static str, name: &'static str, plural: &'static str) -> Kind {
    let resource = ResourceId { group: group.into(), version: "v1".into(), plural: plural.into() };
    let schema = builtin::find(&format!("api.{group}.v1.{name}"));
    Kind {
        stored_as: resource.clone(),
        resource,
        name: name.into(),
        list_name: format!("{name}List").into(),
        singular: name.to_lowercase().into(),
        short_names: Vec::new(),
        categories: Vec::new(),
        namespaced: true,
        schema: StaticOrArc::Static(schema.unwrap_or(&coracle_schema::Schema::Any(None))),
        subresources: vec![Subresource::Fields("status"), Subresource::Eviction],
        creates_on_update: false,
        update_needs_version: false,
        returns_deleted: false,
        deletes_collection: true,
        custom: schema.is_none(),
        strategy: std::sync::Arc::new(NoopStrategy),
    }
}

fn kinds() -> [Kind; 2] {
    [kind("apps", "Deployment", "deployments"), kind("example.com", "Widget", "widgets")]
}

fn widget_schema(_: &Kind) -> Option<Value> {
    Some(json!({"type": "object", "required": ["maybe", "size"], "properties": {
        "maybe": {"type": "string", "nullable": true},
        "size": {"type": "integer", "default": 1, "maximum": 9, "example": 3},
    }}))
}

#[test]
fn every_reference_leads_to_a_definition() {
    for document in
        [v2(Version::DEFAULT, &kinds(), &widget_schema), group_version_v3(Version::DEFAULT, &kinds(), &widget_schema)]
    {
        let text = document.to_string();
        let references: Vec<&str> =
            text.split(r##""$ref":"#"##).skip(1).filter_map(|rest| rest.split('"').next()).collect();
        assert!(references.len() > 100);
        for reference in references {
            assert!(document.pointer(reference).is_some_and(Value::is_object), "{reference}");
        }
    }
}

#[test]
fn kubectl_finds_what_it_needs_to_patch() {
    let document = group_version_v3(Version::DEFAULT, &kinds(), &widget_schema);
    for (api, plural, strategic) in [("apps", "deployments", true), ("example.com", "widgets", false)] {
        let patch = &document["paths"][&format!("/apis/{api}/v1/namespaces/{{namespace}}/{plural}/{{name}}")]["patch"];
        assert_eq!(patch["x-kubernetes-group-version-kind"]["group"], api);
        assert!(patch["parameters"].as_array().unwrap().iter().any(|each| each["name"] == "fieldValidation"));
        assert_eq!(patch["requestBody"]["content"]["application/strategic-merge-patch+json"].is_object(), strategic);
    }
    let volumes = &document["components"]["schemas"]["io.k8s.api.core.v1.PodSpec"]["properties"]["volumes"];
    assert_eq!(volumes["x-kubernetes-patch-strategy"], "merge,retainKeys");
    assert_eq!(volumes["x-kubernetes-patch-merge-key"], "name");
}

#[test]
fn version_2_lets_a_nullable_field_be_anything() {
    let widget = &v2(Version::DEFAULT, &kinds(), &widget_schema)["definitions"]["com.example.v1.Widget"];
    assert_eq!(widget["required"], json!(["size"]));
    assert_eq!(widget["properties"]["maybe"], json!({}));
    assert_eq!(widget["properties"]["kind"], json!({"type": "string"}));
}

#[test]
fn enums_and_examples_follow_the_version() {
    for (version, operators, example) in [
        (Version::V1_34, json!(["Equal", "Exists"]), Value::Null),
        (Version::V1_36, json!(["Equal", "Exists", "Gt", "Lt"]), json!(3)),
    ] {
        let mut document = group_version_v3(version, &kinds(), &widget_schema);
        add_enum_values(&mut document, version);
        let property = |name: &str, field: &str| document["components"]["schemas"][name]["properties"][field].clone();
        assert_eq!(property("io.k8s.api.core.v1.Toleration", "operator")["enum"], operators);
        let modes = property("io.k8s.api.core.v1.PersistentVolumeClaimSpec", "accessModes");
        assert_eq!(modes["items"]["enum"][0], "ReadOnlyMany");
        assert_eq!(property("com.example.v1.Widget", "size")["example"], example);
    }
}

#[test]
fn a_definition_is_encoded_under_gnostics_field_numbers() {
    let encoded = v2_protobuf(&json!({"definitions": {"A": {"type": "x", "x-b": 1}}}));
    let schema = b"\xb2\x01\x03\x0a\x01x\xfa\x01\x0a\x0a\x03x-b\x12\x03\x12\x011";
    assert_eq!(encoded, [&b"\x4a\x1a\x0a\x18\x0a\x01A\x12\x13"[..], schema].concat());
}
