//! The create-only kinds, such as TokenReview. The server answers a create and stores nothing.

use std::sync::Arc;

use coracle_api::{Cause, ResourceId, Time, Version};
use coracle_json::Value;
use coracle_kinds::{Column, Kind, Strategy, Write};
use coracle_schema::{StaticOrArc, builtin};

/// The group, the package in the field table, the kind, and whether it is namespaced.
const CREATE_ONLY_KINDS: [(&str, &str, &str, bool); 7] = [
    ("", "core", "Binding", true),
    ("authentication.k8s.io", "authentication", "SelfSubjectReview", false),
    ("authentication.k8s.io", "authentication", "TokenReview", false),
    ("authorization.k8s.io", "authorization", "LocalSubjectAccessReview", true),
    ("authorization.k8s.io", "authorization", "SelfSubjectAccessReview", false),
    ("authorization.k8s.io", "authorization", "SelfSubjectRulesReview", false),
    ("authorization.k8s.io", "authorization", "SubjectAccessReview", false),
];

/// A strategy that does nothing, because a create-only object is only decoded.
struct CreateOnlyStrategy;

impl Strategy for CreateOnlyStrategy {
    fn prepare(&self, _: &mut Value, _: Write) {}

    fn validate(&self, _: &Value, _: Write) -> Vec<Cause> {
        Vec::new()
    }

    fn columns(&self) -> Vec<Column> {
        Vec::new()
    }

    fn cells(&self, _: &Value, _: Time) -> Vec<Value> {
        Vec::new()
    }
}

pub(super) fn kinds(version: Version) -> impl Iterator<Item = Kind> {
    CREATE_ONLY_KINDS.into_iter().filter_map(move |(group, package, name, namespaced)| {
        let singular = name.to_lowercase();
        let resource = ResourceId::new(group, "v1", format!("{singular}s"));
        Some(Kind {
            stored_as: resource.clone(),
            resource,
            name: name.into(),
            list_name: "".into(),
            singular: singular.into(),
            short_names: Vec::new(),
            categories: Vec::new(),
            namespaced,
            schema: StaticOrArc::Static(builtin::find_in(version, &format!("api.{package}.v1.{name}"))?),
            subresources: Vec::new(),
            creates_on_update: false,
            update_needs_version: false,
            returns_deleted: false,
            deletes_collection: false,
            custom: false,
            strategy: Arc::new(CreateOnlyStrategy),
        })
    })
}
