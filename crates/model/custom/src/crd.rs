//! The kind CustomResourceDefinition: its entry in the catalog and its strategy.

mod approval;
mod conditions;
mod conversion;
mod schema;
mod spec;
mod status;
mod version;

use std::sync::Arc;

use coracle_api::names::dns_subdomain;
use coracle_api::{Cause, Profile, ResourceId, Time, Version};

use coracle_json::{Value, json};
use coracle_kinds::{
    Column, Kind, Strategy, Subresource, ValueExt, Write, WriteTarget, causes_with, validate_metadata, with_path_checks,
};
use coracle_schema::{Schema, StaticOrArc, TypeError, builtin};

use self::approval::Approval;
pub use self::conditions::has_condition;
pub use self::conversion::has_invalid_ca_bundle;
pub use self::status::{begin_deletion, compute_status, finish_deletion};

/// The resource of CustomResourceDefinitions.
pub const DEFINITIONS: ResourceId = ResourceId::of("apiextensions.k8s.io", "v1", "customresourcedefinitions");

fn builtin_type(name: &str) -> &'static Schema {
    builtin::find(&format!("apiextensions-apiserver.pkg.apis.apiextensions.v1.{name}")).unwrap_or(&Schema::Any(None))
}

/// Returns the kind CustomResourceDefinition.
pub fn definition_kind(profile: Profile) -> Kind {
    let name = "apiextensions-apiserver.pkg.apis.apiextensions.v1.CustomResourceDefinition";
    let schema = builtin::find_in(profile.version(), name).unwrap_or(&Schema::Any(None));
    Kind {
        resource: DEFINITIONS,
        name: "CustomResourceDefinition".into(),
        list_name: "CustomResourceDefinitionList".into(),
        singular: "customresourcedefinition".into(),
        short_names: vec!["crd".into(), "crds".into()],
        categories: vec!["api-extensions".into()],
        namespaced: false,
        stored_as: DEFINITIONS,
        schema: StaticOrArc::Static(schema),
        subresources: vec![Subresource::Fields("status")],
        creates_on_update: false,
        update_needs_version: true,
        returns_deleted: false,
        deletes_collection: true,
        custom: false,
        strategy: with_path_checks(schema, Arc::new(CrdStrategy { profile })),
    }
}

struct CrdStrategy {
    profile: Profile,
}

/// Normalises the schemas under `items` and `additionalProperties`. Those fields are unions, which the field table
/// treats as free-form JSON, so ordinary normalisation skips them.
fn normalise_nested(schema: &mut Value, model: &Schema) -> Result<(), TypeError> {
    for (keyword, value) in schema.fields_mut() {
        match (keyword.as_str(), value) {
            ("items" | "additionalProperties", nested @ Value::Object(_)) => {
                coracle_schema::normalise(model, nested)?;
                normalise_nested(nested, model)?;
            }
            ("items", Value::Array(_)) | ("additionalProperties", Value::Bool(_)) => {}
            ("items" | "additionalProperties", _) => {
                return Err(TypeError { path: keyword.to_string(), problem: "expected a schema".to_owned() });
            }
            ("not", nested) => normalise_nested(nested, model)?,
            ("properties", Value::Object(all)) => {
                all.values_mut().try_for_each(|each| normalise_nested(each, model))?
            }
            ("allOf" | "anyOf" | "oneOf", Value::Array(all)) => {
                all.iter_mut().try_for_each(|each| normalise_nested(each, model))?
            }
            _ => {}
        }
    }
    Ok(())
}

fn record_storage_version(crd: &mut Value) {
    let storage =
        crd.list("spec.versions").iter().find(|version| version.flag("storage")).map(|version| version["name"].clone());
    if let Some(name) = storage.filter(|name| !crd.list("status.storedVersions").contains(name)) {
        crd.append("status.storedVersions", name);
    }
}

impl Strategy for CrdStrategy {
    fn normalise(&self, schema: &Schema, crd: &mut Value) -> Result<Vec<String>, TypeError> {
        let unknown = coracle_schema::normalise(schema, crd)?;
        if !crd.has("spec.conversion.webhook.clientConfig")
            && crd.list("spec.conversion.webhook.conversionReviewVersions").is_empty()
        {
            crd.remove_field("spec.conversion.webhook");
        }
        let mut schemas =
            crd.list_mut("spec.versions").iter_mut().filter_map(|version| version.at_mut("schema.openAPIV3Schema"));
        schemas.try_for_each(|schema| normalise_nested(schema, builtin_type("JSONSchemaProps"))).map(|()| unknown)
    }

    fn default(&self, _schema: &Schema, crd: &mut Value) {
        let kind = crd.text("spec.names.kind").to_owned();
        if !kind.is_empty() {
            crd.set_default("spec.names.singular", kind.to_lowercase());
            crd.set_default("spec.names.listKind", kind + "List");
        }
        crd.set_default("spec.conversion", json!({"strategy": "None"}));
        if let Some(service) = crd.at_mut("spec.conversion.webhook.clientConfig.service") {
            service.set_default("port", 443);
        }
        if crd.list("status.storedVersions").is_empty() {
            record_storage_version(crd);
        }
    }

    fn prepare(&self, crd: &mut Value, write: Write) {
        let initial = json!({"status": {"acceptedNames": {"plural": "", "kind": ""}, "conditions": null, "storedVersions": null}});
        let old = write.old.unwrap_or(&initial);
        if write.target == WriteTarget::STATUS {
            crd.restore("spec", old);
            if crd.list("status.storedVersions").is_empty() {
                record_storage_version(crd);
            }
            return;
        }
        crd.restore("status", old);
        record_storage_version(crd);
        if crd.differs("spec", old) {
            crd.put("metadata.generation", old.int("metadata.generation").saturating_add(1));
        }
    }

    fn reset_fields(&self, target: WriteTarget) -> &'static [&'static [&'static str]] {
        match target {
            WriteTarget::STATUS if self.profile.is_at_least(Version::V1_36) => &[&["spec"]],
            WriteTarget::STATUS => &[&["metadata"], &["spec"]],
            _ => &[&["status"]],
        }
    }

    fn validate(&self, crd: &Value, write: Write) -> Vec<Cause> {
        let mut errors = validate_metadata(crd, write, false, dns_subdomain);
        errors.extend(causes_with(write.profile, crd, |crd| {
            spec::validate_names(crd.field("status.acceptedNames"));
            if write.target == WriteTarget::Main {
                spec::validate(crd, write.old);
            }
        }));
        let approval =
            Approval::of(crd).filter(|now| write.old.is_none_or(|old| Approval::of(old).as_ref() != Some(now)));
        let place = format!("metadata.annotations[{}]", Approval::ANNOTATION);
        match approval {
            Some(Approval::Missing) => errors.push(Cause::required(place, Approval::REQUIRED_MESSAGE)),
            Some(Approval::Malformed) => {
                errors.push(Cause::invalid(
                    place,
                    &crd.at("metadata.annotations")[Approval::ANNOTATION],
                    Approval::REQUIRED_MESSAGE,
                ));
            }
            _ => {}
        }
        errors
    }

    fn warnings(&self, crd: &Value, write: Write) -> Vec<String> {
        if write.old.is_some_and(|old| !crd.differs("spec", old)) {
            return Vec::new();
        }
        let known = write.old.map(|old| schema::unrecognized_formats(old, self.profile)).unwrap_or_default();
        schema::unrecognized_formats(crd, self.profile)
            .difference(&known)
            .map(|format| format!("unrecognized format {format:?}"))
            .collect()
    }

    fn columns(&self) -> Vec<Column> {
        let column =
            |name: &'static str, r#type: &'static str, format: &'static str, description: &'static str| Column {
                name: name.into(),
                r#type: r#type.into(),
                format: format.into(),
                description: description.into(),
                priority: 0,
            };
        vec![
            column("Name", "string", "name", "The object's name."),
            column("Created At", "date", "", "When it was created."),
        ]
    }

    fn cells(&self, crd: &Value, _now: Time) -> Vec<Value> {
        vec![crd.at("metadata.name").clone(), crd.at("metadata.creationTimestamp").clone()]
    }
}
