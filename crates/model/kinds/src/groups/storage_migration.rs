//! The API group `storagemigration.k8s.io`, whose only kind is StorageVersionMigration.

use coracle_api::Gate;
use coracle_json::Value;

use crate::column::{field, text};
use crate::row::{Group, Row, SPEC_AND_ALL_METADATA, SPEC_AND_METADATA, STATUS};
use crate::validation::Cursor;
use crate::validation::labels::validate_conditions;
use crate::validation::syntax::{dns_1035_label, dns_subdomain};
use crate::{ValueExt, Write};

pub(super) const V1BETA1: Group = Group {
    name: "storagemigration.k8s.io",
    version: "v1beta1",
    package: "api.storagemigration.v1beta1",
    rows: &[MIGRATION],
};

const STATES: [&str; 3] = ["Succeeded", "Failed", "Running"];

const MIGRATION: Row = Row {
    name: "StorageVersionMigration",
    plural: "storageversionmigrations",
    gates: &[Gate::StorageVersionMigrator],
    deprecated_in: Some(38),
    subresources: &[STATUS],
    kept_on_status_update: SPEC_AND_METADATA,
    status_reset_fields: Some(SPEC_AND_ALL_METADATA),
    update_needs_version: true,
    validate,
    validate_subresource: validate_status,
    columns: &[
        field("Name", "The object's name.", "metadata.name"),
        text("Resource", "The resource that is migrated.", |migration| {
            let [resource, group] = ["resource", "group"].map(|part| migration.at("spec.resource").text(part));
            if group.is_empty() { resource.to_owned() } else { format!("{resource}.{group}") }
        }),
        text("Status", "How far it has come.", |migration| {
            STATES.into_iter().find(|state| is_true(migration, state)).unwrap_or("Unknown").to_owned()
        }),
    ],
    ..Row::CLUSTER
};

fn is_true(migration: &Value, r#type: &str) -> bool {
    let condition = migration.list("status.conditions").iter().find(|condition| condition.text("type") == r#type);
    condition.is_some_and(|condition| condition.text("status") == "True")
}

fn validate(migration: Cursor, write: Write) {
    let resource = migration.field("spec.resource");
    resource.field("resource").require_syntax(dns_1035_label);
    resource.field("group").check_syntax_if_set(dns_subdomain);
    if let Some(old) = write.old {
        migration.check_immutable(old, &["spec"]);
    }
}

fn validate_status(migration: Cursor, old: &Value, _: &str) {
    migration.if_set("status.resourceVersion", |version| {
        let is_number = version.text().bytes().all(|digit| digit.is_ascii_digit()) && !version.text().starts_with('0');
        version.invalid_if(!is_number, "must be a positive whole number");
    });
    if old.has("status.resourceVersion") {
        migration.check_immutable(old, &["status.resourceVersion"]);
    }
    let conditions = migration.field("status.conditions");
    validate_conditions(conditions);
    for [one, other] in [["Succeeded", "Failed"], ["Succeeded", "Running"], ["Failed", "Running"]] {
        let are_both = is_true(migration.value, one) && is_true(migration.value, other);
        conditions.invalid_if(are_both, &format!("{one} and {other} cannot both be true"));
    }
    for end in ["Succeeded", "Failed"] {
        let is_undone = is_true(old, end) && !is_true(migration.value, end);
        conditions.invalid_if(is_undone, &format!("{end} must stay true"));
    }
}
