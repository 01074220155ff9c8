//! Validates the entries of a CRD's `spec.versions`.

use std::collections::HashSet;

use coracle_api::names::dns_1035_label;
use coracle_json::Value;
use coracle_kinds::{Cursor, ValueExt};

use super::schema;
use super::spec::validate_name_syntax;
use crate::structural::Structural;

const MAX_SELECTABLE_FIELDS: usize = 8;

pub(super) fn validate_all(spec: Cursor) {
    let versions: Vec<Cursor> = spec.items_at("versions").collect();
    for version in &versions {
        validate_name_syntax(version.field("name"), dns_1035_label);
        let schema = version.field("schema.openAPIV3Schema");
        schema.missing_if(!schema.is_set(), "");
        if let Some(warning) = version.field_if_set("deprecationWarning") {
            validate_deprecation_warning(warning, version.value.flag("deprecated"));
        }
    }
    // If a field is the same in all versions, Kubernetes reports its errors once, under the top-level path that it had
    // in `v1beta1`.
    let distinct_fields = |field, shared| match versions.split_first() {
        Some((first, others)) if others.iter().all(|other| !other.value.differs(field, first.value)) => {
            vec![(&versions[..], first.field(field).with_root_path(shared))]
        }
        _ => versions.chunks(1).map(|one| (one, one[0].field(field))).collect(),
    };
    for (owners, given) in distinct_fields("schema", "spec.validation") {
        let has_status = owners.iter().any(|version| version.has("subresources.status"));
        given.if_set("openAPIV3Schema", |root| schema::validate(root, has_status));
    }
    for (_, subresources) in distinct_fields("subresources", "spec.subresources") {
        subresources.if_set("scale", validate_scale);
    }
    for (_, columns) in distinct_fields("additionalPrinterColumns", "spec.additionalPrinterColumns") {
        columns.items().for_each(validate_column);
    }
    for (owners, fields) in distinct_fields("selectableFields", "spec.selectableFields") {
        if let Some(owner) = owners.first().filter(|_| !fields.is_empty()) {
            match owner.value.at("schema.openAPIV3Schema") {
                Value::Null => fields.invalid("may only be set when the version has a schema"),
                schema => validate_selectable_fields(fields, &Structural::root(schema)),
            }
        }
    }
}

fn validate_deprecation_warning(warning: Cursor, deprecated: bool) {
    if !deprecated {
        return warning.invalid("can only be set for deprecated versions");
    }
    warning.invalid_if(warning.len() > 256, "must be <= 256 characters long");
    warning.invalid_if(warning.is_empty(), "must not be an empty string");
    warning.invalid_if(warning.text().contains(char::is_control), "must only contain printable UTF-8 characters");
}

fn validate_scale(scale: Cursor) {
    let under = |path: Cursor, roots: &[&str]| {
        let problem = format!("should be a json path under {}", roots.join(" or "));
        path.invalid_if(!roots.iter().any(|root| path.text().starts_with(&format!("{root}."))), &problem);
    };
    scale.field("specReplicasPath").required().into_iter().for_each(|path| under(path, &[".spec"]));
    scale.field("statusReplicasPath").required().into_iter().for_each(|path| under(path, &[".status"]));
    scale.field("labelSelectorPath").nonempty().into_iter().for_each(|path| under(path, &[".spec", ".status"]));
}

fn validate_column(column: Cursor) {
    let check_one_of = |given: Option<Cursor>, allowed: &[&str]| {
        let unsupported = given.filter(|given| !allowed.contains(&given.text()));
        unsupported
            .into_iter()
            .for_each(|unsupported| unsupported.invalid(&format!("must be one of {}", allowed.join(","))));
    };
    column.require_fields(&["name"]);
    check_one_of(column.field("type").required(), &["boolean", "date", "integer", "number", "string"]);
    check_one_of(
        column.field_if_set("format"),
        &["byte", "date", "date-time", "double", "float", "int32", "int64", "password"],
    );
    if let Some(path) = column.field_as("jsonPath", "JSONPath").required() {
        path.invalid_if(!path.text().starts_with('.'), "must be a simple json path starting with .");
    }
}

fn validate_selectable_fields(fields: Cursor, root: &Structural) {
    let mut seen = HashSet::new();
    for path in fields.items().filter_map(|field| field.field("jsonPath").required()) {
        match root.resolve_path(path.text(), false) {
            Err(problem) => path.invalid(&format!("is an invalid path: {problem}")),
            Ok((node, steps)) => {
                path.invalid_if(
                    steps.first().is_some_and(|(name, _)| name == "metadata"),
                    "must not point to fields in metadata",
                );
                let scalar = matches!(&*node.r#type, "string" | "boolean" | "integer");
                path.invalid_if(!scalar, "must point to a field of type string, boolean or integer");
                path.unique(&mut seen);
            }
        }
    }
    if seen.len() > MAX_SELECTABLE_FIELDS {
        fields.max_items(MAX_SELECTABLE_FIELDS);
    }
}
