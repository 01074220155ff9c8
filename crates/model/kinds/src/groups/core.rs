//! The core API group.

pub(crate) mod claim;
pub(crate) mod component_status;
mod config_map;
mod endpoints;
pub(crate) mod event;
mod limit_range;
mod namespace;
pub(crate) mod node;
pub(crate) mod pod;
mod pod_template;
mod quota;
mod replication_controller;
pub(crate) mod resources;
mod secret;
pub(crate) mod service;
pub(crate) mod volume;

use coracle_api::{Cause, Version};
use coracle_json::Value;

use crate::column::{AGE, NAME, count};
use crate::row::{Group, Row};
use crate::validation::{causes, warnings};
use crate::{Subresource, ValueExt};

pub(super) const GROUP: Group = Group {
    name: "",
    version: "v1",
    package: "api.core.v1",
    rows: &[
        config_map::ROW,
        endpoints::ROW,
        event::ROW,
        limit_range::ROW,
        namespace::ROW,
        node::ROW,
        claim::ROW,
        volume::ROW,
        pod::ROW,
        pod_template::ROW,
        replication_controller::ROW,
        quota::ROW,
        secret::ROW,
        SERVICE_ACCOUNT,
        service::ROW,
    ],
};

const SERVICE_ACCOUNT: Row = Row {
    name: "ServiceAccount",
    plural: "serviceaccounts",
    short_names: &["sa"],
    subresources: &[Subresource::Token],
    returns_deleted: true,
    prepare: |account, _| {
        for secret in account.list_mut("secrets") {
            *secret = coracle_json::json!({"name": secret.remove_field("name")});
        }
    },
    warn: |account, write| {
        const ENFORCE: &str = "kubernetes.io/enforce-mountable-secrets";
        if write.old.is_none_or(|old| old.at("metadata.annotations").get(ENFORCE).is_none()) {
            warnings::deprecated_annotation(account, ENFORCE, "separate namespaces");
        }
    },
    columns: &[NAME, count("Secrets", "How many secrets it lists.", "secrets").typed("string"), AGE],
    adjust: |row, profile| {
        if profile.is_at_least(Version::V1_35) {
            row.columns = &[NAME, AGE];
        }
    },
    ..Row::NAMESPACED
};

/// Validates the Binding that is posted to a pod's `binding` subresource.
pub fn validate_binding(binding: &Value) -> Vec<Cause> {
    causes(binding, |binding| {
        binding.field("target.kind").one_of_if_set(&["Node"]);
        binding.field("target.name").required();
    })
}
