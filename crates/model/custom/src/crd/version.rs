//! The rules for each of a definition's versions.

use std::collections::HashSet;

use coracle_api::names::dns_1035_label;
use coracle_json::Value;
use coracle_kinds::{At, ValueExt};

use super::schema;
use super::spec::well_formed;
use crate::node::Node;

const MAX_SELECTABLE_FIELDS: usize = 8;

pub(super) fn validate_all(spec: At) {
    let versions: Vec<At> = spec.each("versions").collect();
    for version in &versions {
        well_formed(version.field("name"), dns_1035_label);
        let schema = version.field("schema.openAPIV3Schema");
        schema.missing_if(!schema.is_set(), "");
        if let Some(warning) = version.given("deprecationWarning") {
            deprecation_warning(warning, version.value.flag("deprecated"));
        }
    }
    // What all versions have alike is reported once, under the name that it had when definitions had one version.
    let places = |field, shared| match versions.split_first() {
        Some((first, others)) if others.iter().all(|other| !other.value.differs(field, first.value)) => {
            vec![(&versions[..], first.field(field).rooted(shared))]
        }
        _ => versions.chunks(1).map(|one| (one, one[0].field(field))).collect(),
    };
    for (owners, given) in places("schema", "spec.validation") {
        let has_status = owners.iter().any(|version| version.has("subresources.status"));
        given.when("openAPIV3Schema", |root| schema::validate(root, has_status));
    }
    for (_, subresources) in places("subresources", "spec.subresources") {
        subresources.when("scale", scale);
    }
    for (_, columns) in places("additionalPrinterColumns", "spec.additionalPrinterColumns") {
        columns.items().for_each(column);
    }
    for (owners, fields) in places("selectableFields", "spec.selectableFields") {
        if let Some(owner) = owners.first().filter(|_| !fields.is_empty()) {
            match owner.value.at("schema.openAPIV3Schema") {
                Value::Null => fields.invalid("may only be set when the version has a schema"),
                schema => selectable_fields(fields, &Node::root(schema)),
            }
        }
    }
}

fn deprecation_warning(warning: At, deprecated: bool) {
    if !deprecated {
        return warning.invalid("can only be set for deprecated versions");
    }
    warning.invalid_if(warning.len() > 256, "must be <= 256 characters long");
    warning.invalid_if(warning.is_empty(), "must not be an empty string");
    warning.invalid_if(warning.text().contains(char::is_control), "must only contain printable UTF-8 characters");
}

fn scale(scale: At) {
    let under = |path: At, roots: &[&str]| {
        let problem = format!("should be a json path under {}", roots.join(" or "));
        path.invalid_if(!roots.iter().any(|root| path.text().starts_with(&format!("{root}."))), &problem);
    };
    scale.field("specReplicasPath").required().into_iter().for_each(|path| under(path, &[".spec"]));
    scale.field("statusReplicasPath").required().into_iter().for_each(|path| under(path, &[".status"]));
    scale.field("labelSelectorPath").nonempty().into_iter().for_each(|path| under(path, &[".spec", ".status"]));
}

fn column(column: At) {
    let among = |given: Option<At>, allowed: &[&str]| {
        let stray = given.filter(|given| !allowed.contains(&given.text()));
        stray.into_iter().for_each(|stray| stray.invalid(&format!("must be one of {}", allowed.join(","))));
    };
    column.requires(&["name"]);
    among(column.field("type").required(), &["boolean", "date", "integer", "number", "string"]);
    among(column.given("format"), &["byte", "date", "date-time", "double", "float", "int32", "int64", "password"]);
    if let Some(path) = column.field_as("jsonPath", "JSONPath").required() {
        path.invalid_if(!path.text().starts_with('.'), "must be a simple json path starting with .");
    }
}

fn selectable_fields(fields: At, root: &Node) {
    let mut seen = HashSet::new();
    for path in fields.items().filter_map(|field| field.field("jsonPath").required()) {
        match root.follow(path.text(), false) {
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
