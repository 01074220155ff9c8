//! The kinds ResourceClaim and ResourceClaimTemplate.

use std::collections::HashSet;

use coracle_api::{Gate, Version};
use coracle_json::Value;

use super::request_name::{request_names, validate_references};
use super::{claim_status, device, list, taint};
use crate::column::{AGE, NAME, joined, text};
use crate::row::{Row, SPEC_AND_METADATA, STATUS};
use crate::validation::syntax::{dns_label, dns_subdomain};
use crate::validation::{Cursor, metadata};
use crate::{ValueExt, Write};

pub(super) const ROW: Row = Row {
    name: "ResourceClaim",
    plural: "resourceclaims",
    subresources: &[STATUS],
    kept_on_status_update: SPEC_AND_METADATA,
    status_reset_fields: Some(&[&["spec"]]),
    returns_deleted: true,
    defaults: &[("ExactDeviceRequest", default_request), ("DeviceSubRequest", default_request)],
    prepare: |claim, write| {
        drop_disabled_fields(claim, write);
        claim_status::prepare(claim, write);
    },
    validate,
    validates_twice: true,
    adjust: Row::validate_once_since_1_35,
    validate_subresource: claim_status::validate,
    columns: &[NAME, text("State", "Whether it is allocated and in use.", state_column), AGE],
    ..Row::NAMESPACED
};

pub(super) const TEMPLATE: Row = Row {
    name: "ResourceClaimTemplate",
    plural: "resourceclaimtemplates",
    returns_deleted: true,
    prepare: drop_disabled_fields,
    validate,
    validates_twice: true,
    adjust: Row::validate_once_since_1_35,
    ..Row::NAMESPACED
};

fn is_template(object: &Value) -> bool {
    object.text("kind") == TEMPLATE.name
}

/// Returns the path of the DeviceClaim in a claim or a template.
pub(super) fn devices_path(object: &Value) -> &'static str {
    if is_template(object) { "spec.spec.devices" } else { "spec.devices" }
}

pub(super) fn default_request(request: &mut Value) {
    request.set_default("allocationMode", "ExactCount");
    if request.text("allocationMode") == "ExactCount" {
        request.set_default("count", 1);
    }
}

/// Returns whether a claim or a template has the one field of `DRAConsumableCapacity` that the table does not put behind
/// that gate. A stored object that has it keeps the gate's other fields too.
pub(crate) fn has_distinct_attribute(object: &Value) -> bool {
    [ROW.name, TEMPLATE.name].contains(&object.text("kind"))
        && object.at(devices_path(object)).list("constraints").iter().any(|each| each.has("distinctAttribute"))
}

/// Drops the fields that 1.34 stores although their gates are off, and that later releases do not.
fn drop_disabled_fields(object: &mut Value, write: Write) {
    if !write.profile.is_at_least(Version::V1_35) {
        return;
    }
    let path = devices_path(object);
    let old = write.old.map_or(&Value::Null, |old| old.at(path));
    let Some(devices) = object.at_mut(path) else { return };
    let tolerates = |request: &Value| {
        request.has("exactly.tolerations") || request.list("firstAvailable").iter().any(|each| each.has("tolerations"))
    };
    if !write.profile.has(Gate::DRADeviceTaints) && !old.list("requests").iter().any(tolerates) {
        for request in devices.list_mut("requests") {
            request.remove_field("exactly.tolerations");
            request.list_mut("firstAvailable").iter_mut().for_each(|each| each.drop_fields(&["tolerations"]));
        }
    }
    if !write.allows(Gate::DRAConsumableCapacity) && !write.old.is_some_and(has_distinct_attribute) {
        devices.list_mut("constraints").iter_mut().for_each(|each| each.drop_fields(&["distinctAttribute"]));
    }
}

fn validate(object: Cursor, write: Write) {
    // The spec cannot change, so from 1.35 an update does not validate it again.
    let checks_spec = write.old.is_none() || !write.profile.is_at_least(Version::V1_35);
    if checks_spec && is_template(object.value) {
        metadata::validate_claim_template(object.field("spec.metadata"));
    }
    if let Some(old) = write.old {
        object.check_immutable(old, &["spec"]);
    }
    if checks_spec {
        validate_devices(object.field(devices_path(object.value)));
    }
}

fn validate_devices(devices: Cursor) {
    validate_named_list(devices.field("requests"), 32, &validate_request);
    let known = request_names(devices.value);
    for constraint in list::items(devices.field("constraints"), 32) {
        validate_references(constraint.field("requests"), &known);
        match constraint.field_if_set("matchAttribute").or(constraint.field_if_set("distinctAttribute")) {
            Some(attribute) => {
                device::validate_property_name(attribute.text(), attribute);
                let is_reported = attribute.is_empty() && !devices.profile().is_at_least(Version::V1_35);
                attribute.invalid_if(!is_reported && !attribute.text().contains('/'), "must include a domain");
            }
            None if devices.profile().has(Gate::DRAConsumableCapacity) => {
                constraint.missing("one of `matchAttribute` and `distinctAttribute` is required");
            }
            None => constraint.field("matchAttribute").missing(""),
        }
    }
    for configuration in list::items(devices.field("config"), 32) {
        validate_references(configuration.field("requests"), &known);
        device::validate_configuration(configuration);
    }
}

/// Validates a list whose items have unique names, and runs `check` on each item.
pub(super) fn validate_named_list(list: Cursor, max: usize, check: &dyn Fn(Cursor)) {
    let mut names = HashSet::new();
    for item in list::items(list, max) {
        item.field("name").check_syntax(dns_label);
        check(item);
        list::unique(item, "name", &mut names);
    }
}

fn validate_request(request: Cursor) {
    let given = request.count(&["exactly", "firstAvailable"]);
    if given == 1 || !request.profile().is_at_least(Version::V1_35) {
        request.if_set("exactly", validate_device_request);
        request.if_set("firstAvailable", |choices| validate_named_list(choices, 8, &validate_device_request));
    }
    request.missing_if(given == 0, "one of `exactly` and `firstAvailable` is required");
    request.invalid_if(given == 2, "only one of `exactly` and `firstAvailable` may be given");
}

fn validate_device_request(request: Cursor) {
    request.field("deviceClassName").require_syntax(dns_subdomain);
    device::validate_selectors(request.field("selectors"));
    let mode = request.field("allocationMode");
    let count = request.field("count");
    match mode.text() {
        "All" => count.invalid_if(count.is_set(), "must not be specified when allocationMode is 'All'"),
        "ExactCount" => count.positive(),
        _ => mode.unsupported(&["All", "ExactCount"]),
    }
    request.items_at("tolerations").for_each(taint::validate_toleration);
}

fn state_column(claim: &Value) -> String {
    let states = [
        ("deleted", "metadata.deletionTimestamp"),
        ("allocated", "status.allocation"),
        ("reserved", "status.reservedFor"),
    ];
    joined(states.into_iter().filter(|(_, path)| claim.has(path)).map(|(state, _)| state), "pending")
}
